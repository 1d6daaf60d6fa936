"""Masks, indices and the clearing of padding, as nodes of the graph."""
