"""Which finished runs of another release an experiment keeps when its grid is submitted again.

A new revision or a new default gives a planned run a new key, although the user asks for nothing
new. The unit of decision is the cell, all runs of one method on one dataset: it is kept whole or
planned whole, so its scores never mix revisions, and a chain's links stay together.
"""

import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import sqlalchemy as sa

from gpq.service._records import PLUGIN_CODE, Json, Plan, PlannedRun, RunSpec
from gpq.service.store._bulk import among
from gpq.service.store._store import SPEC_FIELDS, spec_of
from gpq.service.store._tables import runs

_Cell = tuple[str, str]  # dataset and method
_Slot = tuple[int, int | None]  # repeat and iteration
# The dataset gives these to its methods, so a change in them is never one of gpq's defaults.
_FROM_DATASET = "units", "target_units"


class StoredPlace(NamedTuple):
    dataset: str
    method: str
    repeat: int
    iteration: int | None
    key: str
    status: str


def keep_finished_cells(
    connection: sa.Connection, plan: Plan, stored_grid: str, stored: Sequence[StoredPlace]
) -> tuple[Sequence[PlannedRun], list[str]]:
    """The plan's runs, with stored ones wherever a finished cell answers it, and notes on those."""
    planned_keys = {run.spec.key for run in plan.runs}
    outdated = [place for place in stored if place.key not in planned_keys]
    finished = _finished_cells(connection, outdated)
    if not finished:
        return plan.runs, []
    cells: dict[_Cell, list[PlannedRun]] = defaultdict(list)
    for run in plan.runs:
        cells[run.dataset, run.method].append(run)
    # A cell whose name has left the grid may be there under another.
    renamed: dict[tuple[str, str], list[_Cell]] = defaultdict(list)
    for cell, specs in finished.items():
        if cell not in cells:
            spec = next(iter(specs.values()))
            renamed[spec.algorithm, spec.snapshot].append(cell)

    # With the same settings written then and now, any other parameter that differs is a default.
    written_now = cache(partial(_written, _parse(plan.grid)))
    written_then = cache(partial(_written, _parse(stored_grid)))
    stored_keys = {place.key for place in stored}
    kept: dict[_Cell, Mapping[_Slot, RunSpec]] = {}
    for cell, wanted in cells.items():
        if cell not in finished and all(run.spec.key in stored_keys for run in wanted):
            continue
        first = wanted[0].spec
        own = [cell] if cell in finished else []
        for old in own + renamed[first.algorithm, first.snapshot]:
            now, then = written_now(cell[1], first.algorithm), written_then(old[1], first.algorithm)
            written = frozenset().union(*now) if now and now == then else None
            if all(_answers(finished[old].get(_slot(run)), run.spec, written) for run in wanted):
                kept[cell] = finished[old]
                break

    def settled(run: PlannedRun) -> PlannedRun:
        specs = kept.get((run.dataset, run.method))
        return replace(run, spec=specs[_slot(run)]) if specs else run

    pairs = ((cells[cell][0], settled(cells[cell][0]).spec) for cell in kept)
    return [settled(run) for run in plan.runs], list(_notes(pairs))


def _slot(run: PlannedRun | StoredPlace) -> _Slot:
    return run.repeat, run.iteration


def _finished_cells(
    connection: sa.Connection, places: Sequence[StoredPlace]
) -> dict[_Cell, dict[_Slot, RunSpec]]:
    """Only runs that are done: no worker could finish or retry one of another revision."""
    done = [place for place in places if place.status == "done"]
    query = sa.select(runs.c.key, *runs.c[SPEC_FIELDS])
    specs = {
        row.key: spec_of(row)
        for wanted in among(connection, runs.c.key, [place.key for place in done])
        for row in connection.execute(query.where(wanted))
    }
    cells: dict[_Cell, dict[_Slot, RunSpec]] = {}
    for place in done:
        cells.setdefault((place.dataset, place.method), {})[_slot(place)] = specs[place.key]
    return cells


def _answers(stored: RunSpec | None, planned: RunSpec, written: frozenset[str] | None) -> bool:
    """Whether the two differ only in what gpq chose: the revision, the package, and defaults."""
    if stored is None or stored.plugin_code != planned.plugin_code:
        return False
    if any(
        (stored.params.get(n) or None) != (planned.params.get(n) or None) for n in _FROM_DATASET
    ):
        return False
    asked = {*stored.params, *planned.params} if written is None else written
    if any(stored.params.get(name, ...) != planned.params.get(name, ...) for name in asked):
        return False
    as_then = replace(planned, revision=stored.revision, params=stored.params, after=stored.after)
    return as_then.key == stored.key


def _parse(grid: str) -> Json:
    with suppress(tomllib.TOMLDecodeError):  # what `gpq fit` and `distances` store need not be TOML
        return tomllib.loads(grid)
    return {}


def _written(grid: Json, method: str, algorithm: str) -> list[Json]:
    """The settings that a grid's author wrote for a method. Empty if it is not found."""
    entries = [
        entry
        for entry in grid.get("methods", ())
        if entry.get("algorithm") == algorithm and _is_named(method, entry)
    ]
    return [
        {key: value for key, value in entry.items() if key not in ("name", "sweep")}
        | dict.fromkeys(entry.get("sweep", ()))  # a sweep may gain values
        | {"cases": grid.get("cases")}  # their goals become parameters
        for entry in entries
    ]


def _is_named(method: str, entry: Json) -> bool:
    """A method's name is its entry's, and then its swept parameters or goals in brackets."""
    name = entry.get("name") or entry["algorithm"]
    if entry.get("sweep"):
        return method.startswith(f"{name} (")
    return method == name or method.startswith(f"{name} [")


def _notes(kept: Iterable[tuple[PlannedRun, RunSpec]]) -> Iterator[str]:
    datasets: dict[tuple[str, int, int, str | None], dict[str, None]] = defaultdict(dict)
    for run, stored in kept:
        other = stored.package if stored.package != run.spec.package else None
        datasets[stored.algorithm, stored.revision, run.spec.revision, other][repr(run.dataset)] = (
            None
        )
    for (algorithm, then, now, package), names in datasets.items():
        if package:
            versions = package.partition(PLUGIN_CODE)[0]
            origin = f"were made with another version than is installed ({versions})"
        elif then == now:
            origin = "were made with another release's defaults"
        else:
            which = "an earlier" if then < now else "a later"
            origin = f"are from {which} revision of it ({then}; this gpq has {now})"
        yield (
            f"the finished runs of {algorithm} on {', '.join(names)} {origin}, and are kept. "
            "To get new ones, give the grid another `name` and submit it."
        )
