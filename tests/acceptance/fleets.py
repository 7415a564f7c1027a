"""Real `gpq worker` processes on PostgreSQL and Redis, and the means to watch and disturb them."""

import time
from dataclasses import replace

import psutil
import psycopg
from acceptance.processes import START_SECONDS, Gpq
from click.testing import CliRunner
from servers import wait_until

from gpq.cli._main import main
from gpq.service.store import _schema
from gpq.service.store._attempts import current_attempts
from gpq.service.store._progress import progress
from gpq.service.store._store import Store
from gpq.service.workers._loop import fleet_workers

LEASE = 4
LR = 'algorithm = "lr"'
COUNTED = 'algorithm = "gp-gomea"\nmax_evaluations = 500_000'
ENDLESS = 'algorithm = "gp-gomea"\nmax_seconds = 600'


def pid_of(worker):
    return int(worker.rpartition(":")[2])


def results_of(store):
    stored = [store.run(row.id).result for row in store.runs("study")]
    return [replace(result, seconds=0, trace=len(result.trace)) for result in stored]


class Fleet:
    def __init__(self, folder, postgres, redis):
        self.folder, self.postgres, self.redis = folder, postgres, redis
        self.url = postgres.new_database()
        self.store = Store(self.url)
        _schema.upgrade(self.store.database)
        self.env = {"GPQ_DATABASE_URL": self.url, "GPQ_BROKER_URL": redis.url}
        self.env["GPQ_LEASE_SECONDS"] = str(LEASE)
        self.logs = {}
        self.workers = []
        self.study = self.grid("study", COUNTED, LR, repeats=2)

    def grid(self, name, *methods, repeats=1):
        path = self.folder / f"{name}.toml"
        head = f'name = "{name}"\nrepeats = {repeats}\n'
        head += '[[datasets]]\nname = "diabetes"\nsource = "sklearn:diabetes"\n'
        path.write_text(head + "".join(f"[[methods]]\n{method}\n" for method in methods))
        return path

    def gpq(self, *arguments, code=0):
        """A command in this process, which spares its imports."""
        arguments = map(str, arguments)
        result = CliRunner().invoke(main, list(arguments), env=self.env, catch_exceptions=False)
        self.check_clean(result.output)
        assert result.exit_code == code, result.output
        return result

    def start(self, *arguments):
        log = self.folder / f"{len(self.logs)}.log"
        process = Gpq(arguments, self.folder, self.env, log, log)
        self.logs[process] = log
        return process

    def log(self, process):
        return self.logs[process].read_text()

    def check_clean(self, text):
        for unwanted in ("Traceback", self.postgres.password, self.redis.password):
            assert unwanted not in text

    def start_workers(self, count, concurrency=1):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < count:
            self.workers.append(self.start("worker", "--concurrency", str(concurrency)))

    def need_workers(self, count, concurrency=1):
        self.start_workers(count, concurrency)

        def all_registered():
            for worker in self.workers:
                assert worker.poll() is None, self.log(worker)
            return len(fleet_workers(self.store)) == concurrency * len(self.workers)

        wait_until(all_registered, START_SECONDS)

    def sql(self, statement):
        with psycopg.connect(self.url) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def clear(self):
        with self.store.transaction("exclusive") as connection:
            for table in ("places", "sources", "results", "outputs", "runs", "experiments"):
                connection.exec_driver_sql(f"DELETE FROM {table}")

    def computing(self, count=1):
        """Wait until so many runs are under way, and return their processes."""

        def find():
            attempts = current_attempts(self.store)
            return len(attempts) == count and [psutil.Process(pid_of(a.worker)) for a in attempts]

        return wait_until(find)

    def freeze_mid_run(self):
        """Submit the study and suspend a search. Returns its run, process and `gpq worker`."""
        self.gpq("submit", self.study)

        def freeze():
            if not progress(self.store, "study").pending:  # they ended before one was caught
                self.clear()
                self.gpq("submit", self.study)
            for attempt in current_attempts(self.store):
                if attempt.spec.algorithm == "gp-gomea":
                    child = psutil.Process(pid_of(attempt.worker))
                    child.suspend()
                    time.sleep(0.2)  # for a write that it had already sent
                    if attempt in current_attempts(self.store):
                        [worker] = [w for w in self.workers if w.pid == child.ppid()]
                        return attempt.run_id, child, worker
                    child.resume()
            return None

        return wait_until(freeze)

    def check_study(self, undisturbed, lost=None):
        """Each run has the local result, once, and only a `lost` one took a second attempt."""
        wait_until(lambda: not progress(self.store, "study").pending)
        rows = self.store.runs("study")
        expected = [("done", 2 if row.id == lost else 1) for row in rows]
        assert [(row.status, row.attempts) for row in rows] == expected
        assert results_of(self.store) == undisturbed
        counts = "SELECT (SELECT count(*) FROM runs), (SELECT count(*) FROM results)"
        assert self.sql(counts) == [(4, 4)]
