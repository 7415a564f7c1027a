"""An experiment's workers and time left, in the words of `gpq status` and of the web page."""

import math
import shlex
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from gpq.cli._output import STATUSES

if TYPE_CHECKING:
    from gpq.service.store._progress import Progress
    from gpq.service.store._store import Store

_WORKERS_SHOWN = 8
_LONGEST_FORMULA = 600  # characters; standard GP's can fill pages


def describe_work(store: "Store", name: str, state: "Progress", has_broker: bool) -> list[str]:
    """The live workers, and then the time left or what the runs wait for."""
    from gpq.service.workers._loop import live_workers

    lines = []
    if workers := live_workers(store, name):
        more = ", …" if len(workers) > _WORKERS_SHOWN else ""
        lines.append(f"Workers: {len(workers)} ({', '.join(workers[:_WORKERS_SHOWN])}{more})")
    if state.pending:
        busy = min(len(workers), state.pending)
        lines += _lacks(store, name, has_broker) or [_outlook(store, name, busy, has_broker)]
    return lines


def describe_stop(store: "Store", name: str, state: "Progress") -> list[str]:
    """Only the one run of a fit can have been stopped."""
    rows = store.runs(name) if state.total == 1 else ()
    stopped = (row.id for row in rows if row.facts.stopped_early)
    return [f"Run {id} was stopped early. `gpq resume {id}` searches on." for id in stopped]


def describe_running(store: "Store", name: str) -> list[str]:
    from gpq.service.store._progress import running_runs

    lines, searches = [], [run for run in running_runs(store, name) if run.formula]
    for run in searches:
        best = next(leader for leader in run.front if leader.is_best)
        cut = " …" * (len(best.formula) > _LONGEST_FORMULA)
        lines += [
            f"Run {run.id}, {run.method} on {run.dataset}, after {run.seconds:,.0f} s: "
            f"size {best.size}, train {run.score_name} {best.score:.3f}",
            f"  {best.formula[:_LONGEST_FORMULA]}{cut}",
        ]
    return lines


def status_record(store: "Store", name: str, state: "Progress") -> dict[str, Any]:
    from gpq.service.store._progress import failures, running_runs, seconds_of_work_left
    from gpq.service.workers._loop import live_workers

    workers, work = live_workers(store, name), seconds_of_work_left(store, name)
    busy = min(len(workers), state.pending)
    return {
        "experiment": name,
        "runs": state.total,
        "counts": {status: state.counts[status] for status in STATUSES},
        "stopped_early": bool(describe_stop(store, name, state)),
        "workers": workers,
        "seconds_left": work / busy if work and busy else None if state.pending else 0.0,
        "running": [
            {**vars(run), "front": [leader._asdict() for leader in run.front]}
            for run in running_runs(store, name)
        ],
        "failures": [vars(failure) for failure in failures(store, name)],
    }


def _outlook(store: "Store", name: str, busy_workers: int, has_broker: bool) -> str:
    from gpq.service.store._progress import seconds_of_work_left

    if not busy_workers:
        remedy = f"`gpq retry {shlex.quote(name)}` or `gpq submit` resumes it."
        remedy = "Start `gpq worker` on this database." if has_broker else remedy
        return f"No worker is there to take its runs. {remedy}"
    if (work := seconds_of_work_left(store, name)) is None:
        return "Time left: unknown until each method has finished a run"
    return f"Time left: about {timedelta(seconds=math.ceil(work / busy_workers))}"


def _lacks(store: "Store", name: str, has_broker: bool) -> list[str]:
    """Messages about the runs that wait for a release, a revision or a package."""
    from gpq.service._experiments import fleet_lacks
    from gpq.service.store._attempts import this_release
    from gpq.service.store._progress import describe_unmet, needs_of, unmet
    from gpq.service.workers._loop import fleet_workers

    if fleet_workers(store):
        return fleet_lacks(store, name)
    needs = [] if has_broker else needs_of(store, name)
    if all(need.release == this_release() and not need.package for need in needs):
        return []

    from gpq.service.runs._execution import installed_software

    resumed = [replace(need, release=this_release()) for need in needs]  # as `retry` would
    return describe_unmet(unmet(resumed, [installed_software()]), "is not installed here")
