"""Ops on atoms."""
