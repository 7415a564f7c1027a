"""The compose file as Compose reads it, with its commands run as local processes.

No image is built and no container started: local programs stand in for those of the images.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import urlopen

import psutil
import psycopg
import pytest
from acceptance.processes import START_SECONDS
from servers import find_binary, free_port, wait_until

from gpq.engine.kernels._machine_code import _cache_root
from gpq.service import load_runs, submit

ROOT = Path(__file__).resolve().parents[2]
PASSWORDS = {
    "GPQ_POSTGRES_PASSWORD": f"{secrets.token_hex(8)}@:/%41 #$x",
    "GPQ_REDIS_PASSWORD": secrets.token_hex(8),
}
# For the same last digits as this process, the fleet needs its gpq and its CPU instructions.
INHERITED = {
    name: value
    for name, value in os.environ.items()
    if name.startswith(("PYTHONPATH", "OPENBLAS_", "NPY_", "NUMBA_"))
}
GRID = """
name = "study"
repeats = 1
datasets = [{ path = "table.csv", target = "y" }]
methods = [
  { algorithm = "lr" },
  { algorithm = "gp-gomea", population_size = 100, max_generations = 3 },
]
"""


def read_compose_file(env_file):
    docker = shutil.which("docker")
    if (
        docker
        and not subprocess.run([docker, "compose", "version"], capture_output=True).returncode
    ):
        compose = [docker, "compose"]
    else:
        compose = [find_binary("docker-compose", Path(sys.prefix) / "compose" / "bin")]
    options = ["-f", ROOT / "docker-compose.yml", "--env-file", env_file, "--profile", "cli"]
    return subprocess.run(
        [*compose, *options, "config", "--format", "json"],
        env={"HOME": os.environ.get("HOME", "/"), "PWD": env_file.parent},
        cwd=env_file.parent,
        capture_output=True,
        text=True,
    )


def dockerfile(instruction):
    """The arguments of the last such instruction."""
    return re.findall(rf"^{instruction} (.*)", (ROOT / "Dockerfile").read_text(), re.M)[-1]


@pytest.fixture
def services(tmp_path):
    env_file = tmp_path / ".env"
    filled = (ROOT / ".env.example").read_text()
    for name, password in PASSWORDS.items():
        filled = filled.replace(f"\n{name}=\n", f"\n{name}='{password}'\n")
    env_file.write_text(filled)
    outcome = read_compose_file(env_file)
    assert (outcome.returncode, outcome.stderr) == (0, "")
    return json.loads(outcome.stdout.replace("$$", "$"))["services"]


class LocalFleet:
    """Does what the engine would, with a free loopback port for each service's address."""

    def __init__(self, services, folder, cleanup):
        self.services = services
        self.log = folder / "log"
        self._folder = folder
        self._cleanup = cleanup
        self._ports = {
            name: (str(service["ports"][0]["target"]), str(free_port()))
            for name, service in services.items()
            if "ports" in service
        }
        versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._programs = [Path(sys.executable).parent, *versions]

    def environment(self, name):
        declared = {k: self._localise(v) for k, v in self.services[name]["environment"].items()}
        # The kernels that other tests compiled stand in for the volume.
        return (
            declared | INHERITED | {"HOME": str(self._folder), "GPQ_CACHE_DIR": str(_cache_root())}
        )

    def command(self, name, *arguments):
        service = self.services[name]
        is_ours = service["image"] == self.services["worker"]["image"]
        entrypoint = json.loads(dockerfile("ENTRYPOINT")) if is_ours else []
        return self._resolve([*entrypoint, *(arguments or service["command"])])

    def start(self, name, *more, **options):
        with self.log.open("a") as log:
            process = subprocess.Popen(
                [*self.command(name), *more],
                **{"env": self.environment(name), "cwd": self._folder} | options,
                stdout=log,
                stderr=log,
            )
        self._cleanup.callback(end, process)
        return process

    def start_postgres(self):
        """The image makes the user and the database from these variables."""
        settings = self.environment("postgres")
        user, password = settings["POSTGRES_USER"], settings["POSTGRES_PASSWORD"]
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory())
        options = {"cwd": folder}
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        Path(folder, "password").write_text(password)
        initdb = ["initdb", "-D", "data", "-N", "-A", "scram-sha-256", "--pwfile", "password"]
        initdb = self._resolve([*initdb, "-U", user, "-E", "UTF8"])
        subprocess.run(initdb, env=settings, check=True, stdout=subprocess.DEVNULL, **options)
        port = self._ports["postgres"][1]
        self.start("postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", **options)
        wait_until(lambda: self.is_healthy("postgres"))
        login = {"host": "127.0.0.1", "port": port, "user": user, "password": password}
        with psycopg.connect(dbname="postgres", autocommit=True, **login) as connection:
            connection.execute(f"CREATE DATABASE {settings['POSTGRES_DB']}")

    def is_healthy(self, name, **changes):
        form, *check = self.services[name]["healthcheck"]["test"]
        assert form == "CMD"
        environment = self.environment(name) | changes
        check = self._resolve(check)
        return not subprocess.run(
            check, env=environment, cwd=self._folder, capture_output=True
        ).returncode

    def cli(self, *arguments):
        service = self.services["cli"]
        mounts = {volume["target"]: volume["source"] for volume in service["volumes"]}
        outcome = subprocess.run(
            self.command("cli", *arguments),
            env=self.environment("cli"),
            cwd=mounts[service["working_dir"]],
            capture_output=True,
            text=True,
            timeout=60,
        )
        with self.log.open("a") as log:
            log.write(outcome.stdout + outcome.stderr)
        assert outcome.returncode == 0, self.log.read_text()
        return outcome.stdout

    def _resolve(self, command):
        program, *arguments = command
        folders = os.pathsep.join(map(str, self._programs))
        found = shutil.which(program, path=folders)
        if not found:
            # Not through its link, as Redis tells what to be from the name that it is called by.
            find_binary(program)
            found = shutil.which(program)
        return [found, *map(self._localise, arguments)]

    def _localise(self, text):
        for host, (declared, free) in self._ports.items():
            if text == declared:
                return free
            text = text.replace(f"@{host}:{declared}/", f"@127.0.0.1:{free}/")
        return text


def end(process):
    if process.poll() is None:
        children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        for survivor in [process, *children]:
            with suppress(psutil.NoSuchProcess):
                survivor.kill()
        process.wait()


@pytest.mark.parametrize("missing", PASSWORDS)
def test_no_password_is_built_in(tmp_path, missing):
    env_file = tmp_path / ".env"
    others = "".join(f"{name}=x\n" for name in PASSWORDS if name != missing)
    env_file.write_text((ROOT / ".env.example").read_text() + others)
    outcome = read_compose_file(env_file)
    assert outcome.returncode != 0
    assert missing in outcome.stderr


def test_the_fleet_is_closed_durable_and_scalable(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert [volume["type"] for volume in services["postgres"]["volumes"]] == ["volume"]
    for user in dockerfile("USER"), services["cli"]["user"]:
        assert int(user.partition(":")[0]) != 0

    (port,) = services["web"]["ports"]  # the address that it prints must work on the host
    assert services["web"]["command"][-1] == port["published"] == str(port["target"])
    assert "GPQ_IMAGE=1" in dockerfile("ENV").split()

    worker = services["worker"]
    assert not {"ports", "container_name", "hostname", "user"} & set(worker)
    cache = re.search(r"GPQ_CACHE_DIR=(\S+)", dockerfile("ENV"))[1]
    assert dockerfile("RUN").endswith(f"runs._compiling && chmod -R a+rwX {cache}")
    for service in worker, services["cli"]:  # nothing hides the image's kernels
        assert "GPQ_CACHE_DIR" not in service["environment"]
        assert cache not in [volume["target"] for volume in service["volumes"]]
    waits_for = {
        (name, other): dependency["condition"]
        for name, service in services.items()
        for other, dependency in service.get("depends_on", {}).items()
    }
    assert waits_for == {
        ("migrate", "postgres"): "service_healthy",
        ("worker", "migrate"): "service_completed_successfully",
        ("web", "migrate"): "service_completed_successfully",
        ("worker", "redis"): "service_healthy",
    }


def test_the_files_own_commands_run_a_grid(services, tmp_path):
    rows = [f"{a},{a * a % 7},{3 * a + (a * a % 7) ** 2}\n" for a in range(40)]
    (tmp_path / "table.csv").write_text("a,b,y\n" + "".join(rows))
    (tmp_path / "grid.toml").write_text(GRID)
    local = f"sqlite:///{tmp_path / 'local.db'}"
    expected = load_runs(submit(tmp_path / "grid.toml", db=local, workers=1), db=local)
    (tmp_path / "containers").mkdir()

    with ExitStack() as cleanup:
        fleet = LocalFleet(services, tmp_path / "containers", cleanup)
        assert not fleet.is_healthy("postgres")
        assert not fleet.is_healthy("redis")
        fleet.start("redis", "--bind", "127.0.0.1")
        fleet.start_postgres()
        wait_until(lambda: fleet.is_healthy("redis"))
        assert not fleet.is_healthy("redis", REDISCLI_AUTH="wrong")
        assert fleet.start("migrate").wait(60) == 0, fleet.log.read_text()

        assert not fleet.is_healthy("worker")
        worker = fleet.start("worker")

        def ready():
            assert worker.poll() is None, fleet.log.read_text()
            return "Ready: " in fleet.log.read_text()

        wait_until(ready, START_SECONDS)
        wait_until(lambda: fleet.is_healthy("worker"))
        report = fleet.cli("submit", "grid.toml", "--wait")
        runs = json.loads(fleet.cli("runs", "--format", "json"))

        # Outside the image it refuses to listen beyond loopback, so the test leaves that flag out.
        assert fleet.start("web").wait(60) == 2
        services["web"]["command"].remove("--in-container")
        fleet.start("web")
        address = wait_until(lambda: re.search(r"http://\S+\n", fleet.log.read_text()))[0]
        with urlopen(address.strip()) as page:
            assert "2 done" in page.read().decode()

        assert worker.poll() is None
        worker.terminate()
        assert worker.wait(30) == 0

    assert "gp-gomea" in report
    assert [(run["status"], run["attempts"]) for run in runs] == [("done", 1)] * 2
    for column in "formula", "test_r2":
        assert [run[column] for run in runs] == list(expected[column])
    log = fleet.log.read_text()
    assert not any(password[:16] in log for password in PASSWORDS.values())
