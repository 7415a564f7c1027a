"""What many workers ask of PostgreSQL, with runs that only sleep and then store a real result."""

import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import sqlalchemy as sa
from fleet import Fleet, local_servers

from gpq.service._records import Inputs, Result
from gpq.service.grid._plan import plan_grid
from gpq.service.runs._execution import execute
from gpq.service.store._attempts import LEASE_SECONDS
from gpq.service.store._schema import runs
from gpq.service.store._store import Store
from gpq.service.workers._broker import Broker
from gpq.service.workers._pool import Worker

# Processes, and the seconds that a run sleeps. The last asks for more than the machine can give.
LOADS = [(16, 0.21), (64, 1.0), (64, 0.21)]
SETTLING_SECONDS = 0.5  # for each process, as they share two cores while they start
MEASURED_SECONDS = 8
QUEUED = 10_000
SEARCH = 'algorithm = "gp-gomea"\npopulation_size = 200\nmax_evaluations = 80000'


def real_result(fleet: Fleet) -> Result:
    plan = plan_grid(fleet.grid("one", SEARCH, repeats=1))
    return execute(plan.runs[0].spec, Inputs(snapshot=lambda _key: plan.snapshots[0]))


@contextmanager
def sleepers(fleet: Fleet, count: int, seconds: float, result: Result) -> Iterator[None]:
    def sleep(*_arguments: object) -> Result:
        time.sleep(seconds)
        return result

    def serve() -> None:
        worker = Worker(Store(fleet.database), Broker(fleet.broker), LEASE_SECONDS, lambda _: None)
        worker.run(lambda: sleep, count)

    parent = multiprocessing.get_context("fork").Process(target=serve)
    parent.start()
    try:
        yield
    finally:
        parent.terminate()
        parent.join()


def reading(fleet: Fleet) -> tuple[float, int, float, int]:
    """The time, the finished runs, the server's CPU seconds and its connections."""
    with Store(fleet.database) as store, store.transaction() as connection:
        now = time.perf_counter()
        done = connection.scalar(sa.select(sa.func.count()).where(runs.c.status == "done"))
        others = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"
        connections = connection.scalar(sa.text(others))
        server = psutil.Process(connection.scalar(sa.text("SELECT pg_backend_pid()"))).parent()
        seconds = sum(sum(process.cpu_times()[:4]) for process in [server, *server.children()])
    return now, done, seconds, connections


def main() -> None:
    with local_servers() as fleet:
        fleet.seconds("db", "upgrade")
        result = real_result(fleet)
        fleet.seconds("submit", fleet.grid("sleep", SEARCH, repeats=QUEUED // 40, datasets=40))
        print(
            "| workers | run, s | runs a second | of the ideal | server's CPU | ms a run | links |"
        )
        for count, seconds in LOADS:
            with sleepers(fleet, count, seconds, result):
                time.sleep(SETTLING_SECONDS * count)
                first = reading(fleet)
                time.sleep(MEASURED_SECONDS)
                last = reading(fleet)
            wall, done, cpu, _ = (b - a for a, b in zip(first, last, strict=True))
            rate = f"{done / wall:.0f} | {done / wall * seconds / count:.0%}"
            load = f"{cpu / wall:.0%} | {1000 * cpu / done:.1f} | {last[3]}"
            print(f"| {count} | {seconds} | {rate} | {load} |", flush=True)


if __name__ == "__main__":
    main()
