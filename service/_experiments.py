"""The public functions. Heavy imports wait until a function needs them."""

import os
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpq.engine._errors import InputError
from gpq.service._computing import Watcher, compute, store_plan
from gpq.service.store._database import Location
from gpq.service.store._progress import Progress
from gpq.service.store._store import Store
from gpq.service.workers._broker import broker_of

if TYPE_CHECKING:
    import pandas as pd

    from gpq.service.runs._restoring import Model


class _Warner(Watcher):
    """Turns what holds the runs up into Python's warnings, and shows nothing else."""

    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)

    def note(self, message: str) -> None:
        return

    def stored(self, name: str, state: Progress) -> None:
        return

    def computing(self, start: Progress) -> nullcontext[Callable[[Progress], None]]:
        return nullcontext(lambda _state: None)

    def interrupted(self, name: str, *, fleet_goes_on: bool) -> None:
        return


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
    from gpq.service.grid._plan import plan_grid

    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}.")
    fleet = broker_of(broker)
    with Store(db) as store:
        plan = plan_grid(Path(grid))
        versions = store_plan(store, plan, partial(warnings.warn, stacklevel=3)).versions
        processes = None if fleet else workers
        state = compute(
            store, plan.name, _Warner(), fleet=fleet, workers=processes, versions=versions
        )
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

    from gpq.service.reports.formats._listing import listed_runs, run_records

    with Store(db) as store:
        return pd.DataFrame(run_records(listed_runs(store, name)))


def load_model(run: int, *, size: int | None = None, db: Location = None) -> "Model":
    """A finished run's model. Its `predict` takes a DataFrame and matches columns by name.

    With `size`, it is the largest model of the run's size-accuracy front within that size.
    """
    from gpq.service._applying import stored_model

    with Store(db or None) as store:
        return stored_model(store, int(run), size)
