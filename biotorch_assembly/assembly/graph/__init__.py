"""From bound steps to nodes, and their sizes."""
