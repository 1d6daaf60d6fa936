"""From a config to its rounds and the source of each parameter."""
