"""`submit`, `cancel` and `retry`: starting and stopping an experiment's runs."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpq.service._records import Plan
from gpq.service.store import _submissions
from gpq.service.store._store import Store
from gpq.service.store._submissions import Submission
from gpq.service.workers._broker import broker_of
from gpq.service.workers._loop import patiently

from ._computing import compute
from ._status import Standing
from ._watcher import Watcher


@dataclass(frozen=True, kw_only=True)
class Submitted:
    standing: Standing
    report: str | None  # None while a fleet is still at work


@dataclass(frozen=True, kw_only=True)
class Cancelled:
    runs: int
    spared: int  # because another experiment wants them


def submit(
    grid: Path,
    watcher: Watcher,
    *,
    db: str | None,
    broker: str | None,
    workers: int | None,
    wait: bool,
) -> Submitted:
    from gpq.service.grid._plan import plan_grid

    fleet = broker_of(broker)
    plan = plan_grid(grid)
    with Store(db, watcher.note) as store:
        versions = store_plan(store, plan, watcher).versions
        standing = compute(
            store, plan.name, watcher, fleet=fleet, workers=workers, wait=wait, versions=versions
        )
        return patiently(partial(_with_report, store, standing), watcher.warn)


def retry(
    name: str | None,
    watcher: Watcher,
    *,
    db: str | None,
    broker: str | None,
    workers: int | None,
    wait: bool,
) -> Submitted:
    fleet = broker_of(broker)
    with Store(db, watcher.note) as store:
        name = store.experiment_name(name)
        _submissions.retry(store, name)
        standing = compute(store, name, watcher, fleet=fleet, workers=workers, wait=wait)
        return patiently(partial(_with_report, store, standing), watcher.warn)


def cancel(name: str, watcher: Watcher, *, db: str | None) -> Cancelled:
    with Store(db, watcher.note) as store:
        runs, spared = _submissions.cancel(store, store.experiment_name(name))
    return Cancelled(runs=runs, spared=spared)


def store_plan(
    store: Store, plan: Plan, watcher: Watcher, *, keep_revisions: bool = True
) -> Submission:
    """Record the plan, and tell the watcher what the user should know about it."""
    for note in plan.notes:
        watcher.note(note)
    submission = _submissions.record_plan(store, plan, keep_revisions=keep_revisions)
    for note in notes_on(submission):
        watcher.note(note)
    return submission


def notes_on(submission: Submission) -> Iterator[str]:
    yield from submission.notes
    if version := submission.version:
        yield (
            f"{submission.plan.name} has changed. Its earlier version is kept as {version}: "
            f"see `gpq report {shlex.quote(version)}`."
        )


def _with_report(store: Store, standing: Standing) -> Submitted:
    if standing.progress.pending:
        return Submitted(standing=standing, report=None)

    from gpq.service.jobs._predictions import PredictionReader
    from gpq.service.reports.formats._formats import render
    from gpq.service.reports.statistics._report import build_report

    built = build_report(
        standing.name, store.runs(standing.name), store.run, PredictionReader(store)
    )
    return Submitted(standing=standing, report=render(built, "text").rstrip("\n"))
