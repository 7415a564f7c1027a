"""`init`, and the settings by which every command reads a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpq.service._records import Json
from gpq.service.datasets._reader import Reading as Reading


@dataclass(frozen=True, kw_only=True)
class Starter:
    grid: str
    notes: Sequence[str]


def init(file: Path, dataset_keys: Json, *, output: Path) -> Starter:
    """A commented grid for the table, with paths as seen from `output`."""
    from gpq.service.grid._starter import starter_grid

    grid, notes = starter_grid({"path": str(file), **dataset_keys}, output)
    return Starter(grid=grid, notes=notes)
