"""The share of a long search's time that goes to its checkpoints and to its front so far."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from fleet import local_servers
from harness import parser

from gpq.service._records import Watch
from gpq.service.grid._plan import plan_fit
from gpq.service.runs._checkpoints import RunMonitor
from gpq.service.runs._execution import execute, prepare
from gpq.service.store import _attempts
from gpq.service.store._store import Store
from gpq.service.store._submissions import record_plan
from gpq.service.workers._loop import work


@contextmanager
def timed(totals: Counter[str]) -> Iterator[None]:
    """Times the monitor in the search's thread, and all that the heartbeat writes."""
    visit, renew = RunMonitor.visit, _attempts.renew

    def timing(function: Callable[..., Any], name: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            began = time.perf_counter()
            result = function(*arguments, **options)
            totals[name] += time.perf_counter() - began
            return result

        return call

    def visiting(monitor: RunMonitor, leaders: Any, state: Any) -> None:
        timing(visit, "visits")(monitor, timing(leaders, "front"), state)

    def renewing(*arguments: Any, watch: Watch, **options: Any) -> bool:
        if not watch.unsaved:
            return renew(*arguments, watch=watch, **options)
        totals["count"] += 1
        totals["bytes"] = max(totals["bytes"], len(watch.unsaved))
        return timing(renew, "writes")(*arguments, watch=watch, **options)

    with (
        mock.patch.object(RunMonitor, "visit", visiting),
        mock.patch.object(_attempts, "renew", renewing),
    ):
        yield


def law_table(folder: Path) -> Path:
    """A precise law that the search does not settle on, so that all of its parts keep working."""
    rng = np.random.default_rng(0)
    a, b, c = rng.uniform(0.5, 4, (3, 500))
    y = (np.exp(-a / b) * c / (1 + a * b**2) + np.sin(a * c) / 50) * rng.normal(1, 0.002, 500)
    path = folder / "law.csv"
    np.savetxt(path, np.c_[a, b, c, y], delimiter=",", header="a,b,c,y", comments="")
    return path


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seconds", type=float, default=65)
    options = arguments.parse_args()
    prepare(["symbolic", "gp-gomea", "sgp"])
    houses = {"path": str(options.data / "regression" / "houses.csv"), "target": "target"}
    cohort = {"path": str(options.data / "cohorts" / "rotterdam.csv"), "target": "time"}
    with local_servers() as fleet, Store(fleet.database) as store:
        law = {"path": str(law_table(fleet.folder)), "target": "y"}
        cases = [("symbolic", table) for table in (houses, cohort | {"event": "event"}, law)]
        for algorithm, table in [*cases, ("gp-gomea", houses), ("sgp", houses)]:
            method = {"algorithm": algorithm, "max_seconds": options.seconds}
            plan = plan_fit(table, method, seed=0, name=None)
            record_plan(store, replace(plan, is_fit=False))  # as a grid's run
            with timed(totals := Counter[str]()):
                work(store, plan.name, execute)
            seconds = store.runs(plan.name)[0].seconds
            saving = totals["visits"] - totals["front"] + totals["writes"]
            print(
                f"{algorithm} on {Path(table['path']).stem}: {totals['count']} checkpoints of up "
                f"to {totals['bytes'] / 1e6:.1f} MB take {saving / seconds:.2%}, and the front "
                f"{totals['front'] / seconds:.2%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
