"""The public functions. Heavy imports wait until a function needs them."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from gpq.engine._errors import InputError

from .commands._computing import compute
from .commands._submitting import notes_on
from .commands._watcher import Watcher
from .store._database import Location
from .store._store import Store
from .store._submissions import record_plan
from .workers._broker import broker_of

if TYPE_CHECKING:
    import pandas as pd

    from .jobs._restoring import Model


class _Warner(Watcher):
    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)


def submit(
    grid: str | os.PathLike[str],
    *,
    db: Location = None,
    broker: str | None = None,
    workers: int | None = None,
) -> str:
    """Check a grid file, store it, and compute its missing runs. Returns the experiment's name.

    `db` is a file's path or a URL, by default `GPQ_DATABASE_URL` or `gpq.db`. `workers` is the
    number of processes, by default one for each core. With a `broker`, by default
    `GPQ_BROKER_URL`, the fleet computes the runs and this call waits for it. Runs that fail give a
    warning, and `load_runs` has their causes. After an interrupt, calling again resumes. If the
    grid's runs have changed, a warning gives the name that keeps the earlier version.
    """
    from .grid._plan import plan_grid

    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}.")
    fleet = broker_of(broker)
    with Store(db) as store:
        plan = plan_grid(Path(grid))
        for note in plan.notes:
            warnings.warn(note, stacklevel=2)
        submission = record_plan(store, plan)
        for note in notes_on(submission):
            warnings.warn(note, stacklevel=2)
        processes = None if fleet else workers
        state = compute(
            store,
            plan.name,
            _Warner(),
            fleet=fleet,
            workers=processes,
            versions=submission.versions,
        ).progress
    if not state.complete:
        missing = state.total - state.counts["done"]
        warnings.warn(
            f"{missing} of {state.total} runs failed or were cancelled: "
            f"see load_runs({plan.name!r}).",
            stacklevel=2,
        )
    return plan.name


def load_runs(name: str | None = None, *, db: Location = None) -> "pd.DataFrame":
    """One row for each run of an experiment, by default the latest, as `gpq runs` lists them."""
    import pandas as pd

    from .reports.formats._listing import run_records
    from .reports.statistics._runs import with_folds

    with Store(db) as store:
        return pd.DataFrame(
            run_records(with_folds(store.runs(store.experiment_name(name)), store.run))
        )


def load_model(run: int, *, size: int | None = None, db: Location = None) -> "Model":
    """A finished run's model. Its `predict` takes a DataFrame and matches columns by name.

    With `size`, it is the largest model of the run's size-accuracy front within that size.
    """
    from .commands._applying import stored_model

    return stored_model(int(run), size=size, db=os.fspath(db) if db else None)
