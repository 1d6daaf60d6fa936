"""Ops for a pair, an MSA or a single alike."""
