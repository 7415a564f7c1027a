"""Which of an experiment's runs a report or a listing covers, and where each stands."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gpq.engine._errors import InputError
from gpq.service._records import RunRow, StoredRun
from gpq.service._text import unknown
from gpq.service.splits._table import read_split

RunLoader = Callable[[int], StoredRun]


def with_folds(rows: Sequence[RunRow], load_run: RunLoader) -> Sequence[RunRow]:
    """The store numbers a method's splits in one sequence. Users know them by repeat and fold."""
    last = {row.dataset: row for row in rows if row.repeat}
    splits = {name: read_split(load_run(row.id).spec.split) for name, row in last.items()}
    folded = {name: own for name, own in splits.items() if own.position(0)[1] is not None}

    def placed(row: RunRow) -> RunRow:
        repeat, fold = folded[row.dataset].position(row.repeat)
        return replace(row, repeat=repeat, fold=fold)

    return [placed(row) if row.dataset in folded else row for row in rows]


def select_runs(
    rows: Sequence[RunRow], datasets: Sequence[str], methods: Sequence[str]
) -> Sequence[RunRow]:
    """The rows of these datasets and methods, or of all. A sweep's name stands for its methods."""
    for field, wanted in ("dataset", datasets), ("method", methods):
        names = dict.fromkeys(getattr(row, field) for row in rows) if wanted else {}
        kept: set[str] = set()
        for name in wanted:
            swept = [other for other in names if other.startswith(f"{name} (")]
            if not (matches := [name] if name in names else swept):
                raise InputError(f"--{field}: {unknown(field, name, names)}")
            kept.update(matches)
        rows = [row for row in rows if getattr(row, field) in kept] if wanted else rows
    return rows
