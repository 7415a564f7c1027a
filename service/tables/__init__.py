"""Bytes → a table. It knows nothing of models."""
