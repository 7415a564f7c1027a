"""Differential equations from time courses. `_task.py` lists the steps that it brings."""
