"""Distances between two patients' anatomies, and treatment plans."""
