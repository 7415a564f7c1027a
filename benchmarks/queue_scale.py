"""The commands' times with 100,000 runs in the database, and a claim's against 10,000."""

import json
import statistics
import time
from dataclasses import replace

import psycopg
import sqlalchemy as sa
from fleet import Fleet, local_servers

from gpq.service._records import Inputs, Result, flattened
from gpq.service.runs._execution import execute
from gpq.service.store import _attempts
from gpq.service.store._store import Store

METHODS = f"""algorithm = "gp-gomea"
max_generations = 3
sweep = {{ population_size = {list(range(100, 200, 10))} }}"""
CLAIMS, LEASE_SECONDS = 300, 60


def submit(fleet: Fleet, datasets: int) -> float:
    """Ten methods and 1,000 repeats make 10,000 runs for each dataset."""
    return fleet.seconds("submit", fleet.grid("large", METHODS, repeats=1000, datasets=datasets))


def finish_share(store: Store, share: float, result: Result) -> None:
    """Give the grid's first runs a copy of one real result, each with scores of its own."""
    values = {name: json.dumps(getattr(result, name)) for name in ("model", "versions")}
    values["metrics"] = json.dumps(flattened(result.scores, result.facts))
    values |= {"share": share, "formula": result.formula, "size": result.size}
    statement = """
        WITH place AS (
            UPDATE places SET pending = false, seconds = random()
            WHERE pending AND position < :share * (SELECT count(*) FROM places)
            RETURNING run_id, seconds
        ), run AS (
            UPDATE runs SET status = 'done', attempts = 1, seconds = place.seconds, size = :size,
                formula = :formula, started_at = submitted_at, finished_at = submitted_at,
                metrics = (CAST(:metrics AS jsonb)
                    || jsonb_build_object('train_r2', random(), 'test_r2', random()))::json
            FROM place WHERE id = place.run_id AND status = 'queued' RETURNING id
        )
        INSERT INTO results (run_id, model, front, trace, versions)
        SELECT id, CAST(:model AS json), '[]', '[]', CAST(:versions AS json) FROM run
    """
    with store.transaction("exclusive") as connection:
        connection.execute(sa.text(statement), values)


def vacuum(fleet: Fleet) -> None:
    """As autovacuum would have, many times, while so many runs were computed."""
    with psycopg.connect(fleet.database, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")


def compare_claims(stores: list[Store], result: Result, when: str) -> None:
    """Turn by turn, so that both databases meet the same load on the machine."""
    times: list[list[float]] = [[] for _ in stores]
    for _ in range(CLAIMS):
        for store, of_store in zip(stores, times, strict=True):
            began = time.perf_counter()
            _, attempt = _attempts.advance(store, None, "large", "benchmark:1", LEASE_SECONDS)
            of_store.append(1000 * (time.perf_counter() - began))
            _attempts.finish(store, attempt, result)
    few, many = map(statistics.median, times)
    print(f"Claim, {when}: {few:.2f} ms of 10,000, {many:.2f} ms of 100,000", flush=True)


def time_command(fleet: Fleet, command: str, when: str) -> None:
    times = sorted(fleet.seconds(command) for _ in range(3))
    print(f"{command}, {when}: {times[1]:.2f} s ({times[0]:.2f} to {times[2]:.2f})", flush=True)


def main() -> None:
    with local_servers() as large:
        small = replace(large, database=large.postgres.new_database())
        submit(small, 1)
        print(f"submit, 100,000 new runs: {submit(large, 10):.1f} s", flush=True)
        time_command(large, "status", "all queued")
        with Store(small.database) as few, Store(large.database) as many:
            result = execute(few.run(1).spec, Inputs(snapshot=few.snapshot))
            compare_claims([few, many], result, "all queued")
            for store in few, many:
                finish_share(store, 0.9, result)
            compare_claims([few, many], result, "90% done")
            time_command(large, "status", "90% done")
            for fleet in small, large:
                vacuum(fleet)
            compare_claims([few, many], result, "90% done and vacuumed")
            finish_share(many, 1.0, result)
        time_command(large, "report", "all done")
        print(f"submit, the same grid again: {submit(large, 10):.1f} s")


if __name__ == "__main__":
    main()
