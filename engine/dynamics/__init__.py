"""Differential equations from time courses."""
