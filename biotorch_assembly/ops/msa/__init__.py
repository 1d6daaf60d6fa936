"""Ops that read an MSA."""
