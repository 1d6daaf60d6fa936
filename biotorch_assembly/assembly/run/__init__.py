"""From a graph to its results."""
