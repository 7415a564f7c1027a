"""Fixtures for real databases and brokers. Servers listen on a free loopback port."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest
import redis


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def find_binary(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
    return Path(found).resolve()


class Postgres:
    def __init__(self, folder):
        initdb = find_binary("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[::-1])
        self.password = secrets.token_hex(8)
        self.port = free_port()
        self._command = [initdb.with_name("postgres"), "-D", folder / "data", "-F", "-k", ""]
        self._command += ["-h", "127.0.0.1", "-p", str(self.port)]
        self._options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, "nobody")
            self._options["user"] = "nobody"
        (folder / "password").write_text(self.password)
        settings = ["-U", "gpq", "-A", "password", "--pwfile", "password", "-E", "UTF8"]
        subprocess.run(
            [initdb, "-D", "data", "--no-sync", "--no-locale", *settings],
            check=True,
            **self._options,
        )

    def url(self, database):
        return f"postgresql://gpq:{self.password}@127.0.0.1:{self.port}/{database}"

    def start(self):
        self._process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL, **self._options)
        wait_until(self._answers)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def emptied_database(self):
        """Always the same one, which is several times quicker than a new one."""
        with psycopg.connect(self.url("template1"), autocommit=True) as connection:
            others = "pg_stat_activity WHERE datname = 'postgres'"
            connection.execute(f"SELECT pg_terminate_backend(pid) FROM {others}")
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return self.url("postgres")

    def _answers(self):
        assert self._process.poll() is None, "PostgreSQL did not start"
        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True


class Redis:
    """It saves nothing, so it always starts empty."""

    def __init__(self, folder):
        self.password = secrets.token_hex(8)
        self.port = free_port()
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        self._binary = find_binary("redis-server")
        self._options = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", folder]
        self._options += ["--requirepass", self.password, "--save", ""]

    def start(self):
        # Debian's one binary acts by the name that it is called by.
        command = ["redis-server", *self._options]
        self.process = subprocess.Popen(command, executable=self._binary, stdout=subprocess.DEVNULL)
        wait_until(self._answers)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def client(self):
        return redis.Redis.from_url(self.url, socket_timeout=60)

    def _answers(self):
        assert self.process.poll() is None, "Redis did not start"
        try:
            with self.client() as client:
                return client.ping()
        except redis.ConnectionError:
            return False


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    server = Redis(tmp_path_factory.mktemp("redis"))
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def postgres():
    # Not under pytest's own temporary folder, which other users cannot enter.
    # In memory if there is room, as each database is hundreds of files to write and to delete.
    memory = Path("/dev/shm")
    has_room = os.access(memory, os.W_OK) and shutil.disk_usage(memory).free > 2e9
    with tempfile.TemporaryDirectory(dir=memory if has_room else None) as folder:
        server = Postgres(Path(folder))
        server.start()
        yield server
        server.stop()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'gpq.db'}"
    return request.getfixturevalue("postgres").emptied_database()


@pytest.fixture
def store(database_url):
    from gpq.service.store._store import Store

    with Store(database_url) as opened:
        yield opened


def without_workers():
    """The flag by which `gpq submit` only queues its runs: nothing listens at this broker."""
    return f"--broker=redis://127.0.0.1:{free_port()}"
