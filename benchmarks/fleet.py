"""What the queue's benchmarks share: servers of their own, grids, and the real command."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from harness import cpu_name

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from servers import Postgres, Redis

GPQ = Path(sys.executable).with_name("gpq")


@dataclass(frozen=True)
class Fleet:
    folder: Path
    postgres: Postgres
    database: str
    broker: str
    workers: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def grid(self, name: str, methods: str, *, repeats: int, datasets: int = 1) -> Path:
        """Each table has 300 rows and 5 features, and is the grid's own, so no run is shared."""
        text = f'name = "{name}"\nrepeats = {repeats}\n'
        for number in range(datasets):
            table = self.folder / f"{name}-{number}.csv"
            random = np.random.default_rng(list(table.name.encode()))
            X = random.uniform(1, 2, (300, 5))
            y = X[:, 0] * X[:, 1] + X[:, 2] / X[:, 3] + random.normal(0, 0.1, len(X))
            np.savetxt(table, np.c_[X, y], delimiter=",", header="a,b,c,d,e,y", comments="")
            text += f'[[datasets]]\npath = "{table.name}"\ntarget = "y"\n'
        path = self.folder / f"{name}.toml"
        path.write_text(f"{text}[[methods]]\n{methods}\n")
        return path

    def start(self, *arguments: str | Path) -> subprocess.Popen[bytes]:
        servers = {"GPQ_DATABASE_URL": self.database, "GPQ_BROKER_URL": self.broker}
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                [GPQ, *arguments], env=os.environ | servers, stdout=log, stderr=log
            )

    def check_workers(self) -> None:
        """Without this, a wait for the runs of a dead worker would never end."""
        if any(worker.poll() is not None for worker in self.workers):
            sys.exit((self.folder / "log").read_text())

    def seconds(self, *arguments: str | Path) -> float:
        """The command's wall time, from the start of its process to the end."""
        began = time.perf_counter()
        if self.start(*arguments).wait():
            sys.exit((self.folder / "log").read_text())
        return time.perf_counter() - began


@contextmanager
def local_servers() -> Iterator[Fleet]:
    print(f"CPU: {cpu_name()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.2f}", flush=True)
    with ExitStack() as cleanup:
        data, folder = (Path(cleanup.enter_context(tempfile.TemporaryDirectory())) for _ in "12")
        postgres, redis = Postgres(data), Redis(folder)
        postgres._command.remove("-F")  # unlike the tests, wait for the disk at each commit
        for server in postgres, redis:
            server.start()
            cleanup.callback(server.stop)
        yield Fleet(folder, postgres, postgres.new_database(), redis.url)
