"""The times of `export` and `import` for 20,000 runs, and their ratios to the baseline's.

Equal models are checked, or stripped of their data, only once. Those of a real grid mostly differ.
The baseline's commands need `beautifulsoup4`. `--no-baseline` times only the checkout.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import baseline
import numpy as np
import sqlalchemy as sa
from fleet import Fleet, local_servers

from gpq.service._records import Inputs, Result
from gpq.service.grid._plan import plan_grid
from gpq.service.models._reading import Outputs
from gpq.service.runs._execution import execute
from gpq.service.store._attempts import result_columns

SEARCH = 'algorithm = "symbolic"\nmax_evaluations = 400_000'
METHODS = f"{SEARCH}\nsweep = {{ max_size = [31, 39, 47, 55, 63] }}"
REPEATS, DATASETS = 1000, 4
FINISH = """
    UPDATE runs SET status = 'done', attempts = 1, seconds = :seconds, size = :size,
        formula = :formula, metrics = :metrics, started_at = submitted_at,
        finished_at = submitted_at
    WHERE id = :run_id
"""


def real_result(fleet: Fleet) -> Result:
    """With a prediction for each row, which only some formulas' runs store."""
    plan = plan_grid(fleet.grid("one", SEARCH, repeats=1))
    result = execute(plan.runs[0].spec, Inputs(snapshot=lambda _key: plan.snapshots[0]))
    values = np.random.default_rng(0).normal(3, 0.7, 300)
    return replace(result, outputs=Outputs(rows=np.arange(300), values=values).to_bytes())


def seconds(fleet: Fleet, sources: Path, *arguments: str | Path) -> float:
    paths = [baseline.import_path(sources), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {"PYTHONPATH": os.pathsep.join(paths), "GPQ_BROKER_URL": fleet.broker}
    command = [sys.executable, "-c", "from gpq.cli._main import main; main()", *arguments]
    began = time.perf_counter()
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - began


def finish_all(url: str, result: Result, *, distinct: bool) -> None:
    """Each run has scores of its own. If `distinct`, so has its front, which no other equals."""
    random, rows = np.random.default_rng(0), []
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        for id in connection.scalars(sa.text("SELECT id FROM runs ORDER BY id")).all():
            scores = {"train_r2": random.random(), "test_r2": random.random()}
            first, *others = result.front
            front = [replace(first, scores=scores) if distinct else first, *others]
            own = replace(result, scores={**result.scores, **scores}, front=front)
            rows.append({"run_id": id, "payload": result.outputs, **result_columns(own)})
        connection.execute(sa.text(FINISH), rows)
        connection.execute(
            sa.text("UPDATE places SET pending = false, seconds = :seconds"), rows[0]
        )
        for table in "results", "outputs":  # the baseline has fewer columns
            names = [column["name"] for column in sa.inspect(connection).get_columns(table)]
            values = ", ".join(f":{name}" for name in names)
            connection.execute(sa.text(f"INSERT INTO {table} VALUES ({values})"), rows)


def time_side(
    fleet: Fleet, sources: Path, result: Result, *, on_server: bool, distinct: bool
) -> dict[str, float]:
    files = [fleet.folder / f"{name}.db" for name in ("first", "second", "whole", "bare")]
    first, second = (
        fleet.postgres.new_database() if on_server else f"sqlite:///{file}" for file in files[:2]
    )
    grid = fleet.grid("large", METHODS, repeats=REPEATS, datasets=DATASETS)
    seconds(fleet, sources, "submit", grid, "--db", first)
    finish_all(first, result, distinct=distinct)
    os.sync()
    export = "export", "large", "--db", first, "-o"
    with_data = ["--with-data"] * (sources == baseline.CHECKOUT)  # the baseline's default
    times = {
        "export": seconds(fleet, sources, *export, files[2], *with_data),
        "export --no-data": seconds(fleet, sources, *export, files[3], "--no-data"),
        "import": seconds(fleet, sources, "import", files[2], "--db", second),
    }
    for file in files:
        file.unlink(missing_ok=True)
    return times


def main() -> None:
    with ExitStack() as stack:
        fleet = stack.enter_context(local_servers())
        old = None if "--no-baseline" in sys.argv else stack.enter_context(baseline.unpacked())
        result = real_result(fleet)
        size = len(json.dumps(result_columns(result))) + len(result.outputs or b"")
        print(f"Each result: {size / 1000:.0f} kB, with {len(result.front)} formulas on its front")
        for database in "SQLite", "PostgreSQL":
            on_server = database != "SQLite"
            # The baseline does the same work on either kind of result.
            before = old and time_side(fleet, old, result, on_server=on_server, distinct=False)
            for distinct in False, True:
                now = time_side(
                    fleet, baseline.CHECKOUT, result, on_server=on_server, distinct=distinct
                )
                for command, taken in now.items():
                    line = f"{database}, {'distinct' if distinct else 'equal'} models, {command}"
                    ratio = before and f", {taken / before[command]:.2f} of {before[command]:.1f} s"
                    print(f"{line}: {taken:.1f} s{ratio or ''}", flush=True)


if __name__ == "__main__":
    main()
