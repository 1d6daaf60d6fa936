"""Ops on the pair representation."""
