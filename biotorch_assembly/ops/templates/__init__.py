"""Ops that read templates."""
