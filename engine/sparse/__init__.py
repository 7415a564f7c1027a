"""Sparse models: penalties, the proximal solver, the lasso and pattern search."""
