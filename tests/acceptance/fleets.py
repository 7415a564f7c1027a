"""Real `gpq worker` processes on PostgreSQL and Redis, and the means to watch and disturb them."""

import time
from contextlib import suppress

import psutil
from acceptance.processes import START_SECONDS, Gpq
from commands import column, invoke, shown, sql
from servers import wait_until

LEASE = 3
LR = 'algorithm = "lr"'
COUNTED = 'algorithm = "gp-gomea"\nmax_evaluations = 150_000'
ENDLESS = 'algorithm = "gp-gomea"\nmax_seconds = 600'
_LOCK = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'gpq')})"  # that `submit` takes


def _is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def pid_of(worker):
    return int(worker.rpartition(":")[2])


def results_of(url):
    """All of each run that does not depend on where or when it was computed."""
    keys = "metrics", "size", "formula", "model", "front", "versions"
    runs = [shown(url, run) for run in column(url, "study", "id")]
    return [{"trace": len(run["trace"]), **{key: run[key] for key in keys}} for run in runs]


class Fleet:
    def __init__(self, folder, postgres, redis):
        self.folder, self.postgres, self.redis = folder, postgres, redis
        self.url = postgres.new_database()
        invoke(["db", "upgrade", "--db", self.url])
        self.env = {"GPQ_DATABASE_URL": self.url, "GPQ_BROKER_URL": redis.url}
        self.env["GPQ_LEASE_SECONDS"] = str(LEASE)
        self.env["GPQ_CHECKPOINT_SECONDS"] = "0.3"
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
        result = invoke(list(arguments), env=self.env)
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
            return len(self.processes()) == concurrency * len(self.workers)

        wait_until(all_registered, START_SECONDS)

    def sql(self, statement):
        return sql(self.url, statement)

    def pending(self):
        return self.sql("SELECT count(*) FROM places WHERE pending")[0][0]

    def attempts(self):
        return self.sql("SELECT id, worker, algorithm, token FROM runs WHERE status = 'running'")

    def processes(self):
        """The names of those that are listed and alive."""
        listed = [name for (name,) in self.sql("SELECT name FROM workers")]
        return [name for name in listed if _is_alive(pid_of(name))]

    def await_writers(self):
        """Returns once no transaction that changes runs is open."""
        self.sql(_LOCK)

    def clear(self):
        parts = "results", "outputs", "checkpoints", "populations"
        tables = "places", "sources", *parts, "runs", "experiments"
        self.sql(f"{_LOCK}; " + "; ".join(f"DELETE FROM {table}" for table in tables))

    def computing(self, count=1):
        """Wait until so many runs are under way, and return their processes."""

        def find():
            attempts = self.attempts()
            return len(attempts) == count and [psutil.Process(pid_of(a[1])) for a in attempts]

        return wait_until(find)

    def freeze_mid_run(self):
        """Submit the study and suspend a search. Returns its run, process and `gpq worker`."""
        self.gpq("submit", self.study)

        def freeze():
            if not self.pending():  # they ended before one was caught
                self.clear()
                self.gpq("submit", self.study)
            for attempt in self.attempts():
                run, name, algorithm, _ = attempt
                if algorithm == "gp-gomea":
                    child = psutil.Process(pid_of(name))
                    child.suspend()
                    time.sleep(0.2)  # for a write that it had already sent
                    if attempt in self.attempts():
                        [worker] = [w for w in self.workers if w.pid == child.ppid()]
                        return run, child, worker
                    child.resume()
            return None

        return wait_until(freeze)

    def check_study(self, undisturbed, lost=None):
        """Each run has the local result, once, and only a `lost` one took a second attempt."""
        wait_until(lambda: not self.pending())
        runs = self.sql("SELECT id, status, attempts FROM runs")
        assert runs == [(id, "done", 2 if id == lost else 1) for id, *_ in runs]
        assert results_of(self.url) == undisturbed
        counts = "SELECT (SELECT count(*) FROM runs), (SELECT count(*) FROM results)"
        assert self.sql(counts) == [(4, 4)]
