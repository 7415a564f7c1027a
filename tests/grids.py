"""Grids of one dataset, for tests that go in as a user does."""

from pathlib import Path


def write_grid(dataset, method='algorithm = "lr"', top="repeats = 1"):
    path = Path("g.toml")
    path.write_text(f"{top}\n[[datasets]]\n{dataset}\n[[methods]]\n{method}\n", "utf-8")
    return path
