"""`submit --dry-run`: what submitting a grid would do."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpq.service._records import RunSpec
from gpq.service.grid._plan import plan_grid
from gpq.service.grid._preview import has_default_budget, most_seconds
from gpq.service.store._failures import DatabaseError
from gpq.service.store._store import Store
from gpq.service.store._submissions import Submission, preview_plan


@dataclass(frozen=True, kw_only=True)
class Cell:
    """The runs of one method on one dataset."""

    dataset: str
    method: str
    runs: int
    done: int
    to_compute: int  # a failed run is neither: it waits for `retry`
    most_seconds: float | None  # of each run
    has_default_budget: bool


@dataclass(frozen=True, kw_only=True)
class Preview:
    name: str
    notes: Sequence[str]
    readings: Mapping[str, Sequence[str]]  # each dataset's shape, then how its columns were read
    cells: Sequence[Cell]
    version: str | None  # the name that would keep the experiment as it is now


def preview(grid: Path, *, db: str | None) -> Preview:
    plan = plan_grid(grid)
    try:
        with Store(db) as store:
            submission, statuses = preview_plan(store, plan)
    except DatabaseError as error:  # a grid can be checked away from its database
        note = f"the database was not read, so every run counts as new. {error}"
        submission, statuses = Submission(plan=plan, notes=[note]), {}
    specs: dict[tuple[str, str], list[RunSpec]] = defaultdict(list)
    for run in submission.plan.runs:
        specs[run.dataset, run.method].append(run.spec)
    # From the plan as it was made: a kept run of another release may have other parameters.
    latest = {(run.dataset, run.method): run.spec for run in plan.runs}
    cells = []
    for (dataset, method), own in specs.items():
        found = [statuses.get(spec.key) for spec in own]
        cells.append(
            Cell(
                dataset=dataset,
                method=method,
                runs=len(own),
                done=found.count("done"),
                to_compute=len(own) - found.count("done") - found.count("failed"),
                most_seconds=most_seconds(latest[dataset, method]),
                has_default_budget=has_default_budget(latest[dataset, method]),
            )
        )
    return Preview(
        name=plan.name,
        notes=[*plan.notes, *submission.notes],
        readings=plan.readings,
        cells=cells,
        version=submission.version,
    )
