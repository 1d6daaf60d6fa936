"""A module per command that has arguments of its own."""
