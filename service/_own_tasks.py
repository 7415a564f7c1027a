"""Tasks whose model gives no prediction for a row by itself, so that they are no `Outcome`.

Such a task has a folder that brings each step from the table to the report, and a row here.
"""

import pkgutil
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpq.service._records import Json, StoredRun

if TYPE_CHECKING:
    from gpq.service._splits import Split
    from gpq.service.grid._loading import Loaded
    from gpq.service.grid._methods import Method
    from gpq.service.grid._specification import DatasetEntry, Grid
    from gpq.service.reports._analysis import UnscoredPart
    from gpq.service.reports._document import Block
    from gpq.service.store._store import Store
    from gpq.service.study._dataset import Dataset
    from gpq.service.study._encoding import Encoding
    from gpq.service.tables._reader import Reading

Rows = Sequence[Sequence[object]]  # the header comes first

# By name, so that a folder is imported only for its own runs.
OWN_TASKS = {"dynamics": "gpq.service.dynamics._task:DYNAMICS"}


@dataclass(frozen=True, kw_only=True)
class OwnTask:
    """Its snapshots are those of a `Dataset`, and its stored model has an "encoding"."""

    load: Callable[["DatasetEntry", Path, Collection[str]], "Loaded"]
    # Adds any `test` file, and gives the splits. There is no grid for `gpq fit` of a table.
    plan: Callable[
        ["Loaded", "Grid | None", Sequence["Method"], Path], tuple["Loaded", Sequence["Split"]]
    ]
    starter: Callable[["Dataset"], tuple[str, str]]  # for `gpq init`: the validation, the methods
    report: "UnscoredPart"
    run_blocks: Callable[["Store", StoredRun, bool], Iterable["Block"]]  # exact, if the flag is set
    run_record: Callable[[StoredRun], Json]  # further keys for `gpq show --format json`
    model: Callable[["Store", StoredRun], Any]  # what `load_model` gives
    predict: Callable[["Store", StoredRun, Path, "Reading"], Rows]
    predictions: Callable[["Store", StoredRun], Rows]  # for the rows of the run's dataset
    exports: dict[str, Callable[[StoredRun], str]]  # by format
    check_model: Callable[[Json], "Encoding"]  # raises if an imported model is damaged
    row_values: Collection[str]  # the keys of a stored model that `export --no-data` removes


def own_task(kind: str | None) -> OwnTask | None:
    return pkgutil.resolve_name(OWN_TASKS[kind]) if kind in OWN_TASKS else None


def task_of_run(run: StoredRun) -> OwnTask | None:
    """None also for a run that has no result, of which every task says the same."""
    return own_task(run.spec.kind) if run.result else None
