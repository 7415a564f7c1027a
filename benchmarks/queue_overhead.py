"""What the fleet adds to each run, and two workers' throughput beside two bare processes.

The overhead is the time from storing the runs to one worker's last result, less the time inside
the runs. The machine's speed drifts between the two timings of the throughput, so the share of
the time that workers spend inside runs is the steadier figure.
"""

import multiprocessing
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from fleet import Fleet, local_servers
from threadpoolctl import threadpool_limits

from gpq.service._records import Inputs
from gpq.service.grid._plan import plan_grid
from gpq.service.runs._execution import execute, prepare
from gpq.service.store._progress import progress
from gpq.service.store._schema import places, runs
from gpq.service.store._store import Store, in_experiment

ROUNDS = 3
SEARCH = 'algorithm = "gp-gomea"\npopulation_size = 200\nmax_evaluations = {}'
RUN_SECONDS, TRIAL_EVALUATIONS = 0.2, 200_000
RUNS = 240  # a round must be long beside the wait for its first run


@contextmanager
def workers(fleet: Fleet, count: int) -> Iterator[None]:
    fleet.workers[:] = [fleet.start("worker", "--concurrency", "1") for _ in range(count)]
    try:
        warm_up = f'algorithm = "gp-gomea"\nmax_seconds = {count - 0.5}'
        on_fleet(fleet, fleet.grid(f"warm-up-{count}", warm_up, repeats=2 * count))
        yield
    finally:
        for process in fleet.workers:
            process.terminate()
        for process in fleet.workers:
            process.wait()


def on_fleet(fleet: Fleet, grid: Path) -> tuple[float, float, float]:
    """Seconds from storing the grid to its last result, to its first claim, and inside its runs."""
    fleet.seconds("submit", grid)
    with Store(fleet.database) as store:
        while (state := progress(store, grid.stem)).pending:
            fleet.check_workers()
            time.sleep(3)  # seldom, as asking takes time from the workers
        assert state.complete
        stored = sa.func.min(runs.c.submitted_at)
        wall = sa.func.max(runs.c.finished_at) - stored
        wait = sa.func.min(runs.c.started_at) - stored
        query = sa.select(wall, wait, sa.func.sum(runs.c.seconds)).join_from(places, runs)
        with store.transaction() as connection:
            return tuple(connection.execute(query.where(in_experiment(grid.stem))).one())


def on_bare_processes(grid: Path) -> float:
    """Seconds for the same runs on two processes that share a counter and keep nothing."""
    plan = plan_grid(grid)
    context = multiprocessing.get_context("fork")
    taken = context.Value("i", 0)

    def work() -> None:
        while True:
            with taken.get_lock():
                index, taken.value = taken.value, taken.value + 1
            if index >= len(plan.runs):
                return
            execute(plan.runs[index].spec, Inputs(snapshot=lambda _key: plan.snapshots[0]))

    execute(
        plan.runs[0].spec, Inputs(snapshot=lambda _key: plan.snapshots[0])
    )  # warm, as the workers are
    processes = [context.Process(target=work) for _ in range(2)]
    began = time.perf_counter()
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        assert process.exitcode == 0
    return time.perf_counter() - began


def evaluations_of_a_run(fleet: Fleet) -> int:
    """As many as take `RUN_SECONDS` on this machine, with both cores busy."""
    evaluations, repeats = TRIAL_EVALUATIONS, 20
    for _ in range(2):  # a run's time is not quite proportional
        grid = fleet.grid("trial", SEARCH.format(evaluations), repeats=repeats)
        evaluations = round(evaluations * RUN_SECONDS / (2 * on_bare_processes(grid) / repeats))
    return evaluations


def spread(values: list[float], style: str) -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def measure_overhead(fleet: Fleet, repeats: int = 200) -> None:
    overheads = []
    for number in range(ROUNDS):
        wall, _, inside = on_fleet(
            fleet, fleet.grid(f"lr{number}", 'algorithm = "lr"', repeats=repeats)
        )
        overheads.append(1000 * (wall - inside) / repeats)
    print(f"Overhead a run, ms: {spread(overheads, '.1f')}", flush=True)


def measure_throughput(fleet: Fleet, evaluations: int, repeats: int) -> None:
    ratios, lengths, waits, shares = [], [], [], []
    for number in range(ROUNDS):
        grid = fleet.grid(f"gp{evaluations}-{number}", SEARCH.format(evaluations), repeats=repeats)
        bare = on_bare_processes(grid)
        wall, wait, inside = on_fleet(fleet, grid)
        ratios.append(bare / wall)
        waits.append(wait)
        shares.append(inside / (2 * wall))
        lengths.append(2000 * bare / repeats)
    print(
        f"Two workers against two bare processes, runs of {statistics.median(lengths):.0f} ms: "
        f"{spread(ratios, '.1%')}\n"
        f"  wait for the first run, s: {spread(waits, '.2f')}; "
        f"workers' time inside runs: {spread(shares, '.1%')}",
        flush=True,
    )


def main() -> None:
    prepare(["gp-gomea"])
    threadpool_limits(1)
    with local_servers() as fleet:
        fleet.seconds("db", "upgrade")
        with workers(fleet, 1):
            measure_overhead(fleet)
        with workers(fleet, 2):
            measure_throughput(fleet, evaluations_of_a_run(fleet), RUNS)


if __name__ == "__main__":
    main()
