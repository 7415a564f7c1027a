"""The times of commands after a plain install, each as a ratio to the imports that they share.

It builds a wheel of the checkout's last commit and installs it in a fresh environment, so it needs
a package index. It also compares the shipped kernels' speed with that of kernels compiled here.
"""

import os
import subprocess
import tempfile
import time
import venv
from pathlib import Path

import baseline
import harness
import numpy as np
from llvmlite import binding

IMPORTS = "python", "-c", "import pandas, sklearn.linear_model"
FIT = "gpq", "fit", "table.csv", "--target", "y", "--set", "max_evaluations=2000"
# In this order in each round, which starts with no cache and no database.
COMMANDS = {
    "the imports": IMPORTS,
    "first fit": FIT,
    "later fit": (*FIT, "--seed", "1"),
    "`gpq --help`": ("gpq", "--help"),
    "`gpq list`": ("gpq", "list"),
    "`gpq status`": ("gpq", "status"),
}
SEARCHES = {
    "symbolic": "SymbolicRegressor(max_evaluations=300_000, grammar='free', named_forms=False)",
    "gp-gomea": "GPGOMEARegressor(max_evaluations=500_000)",
}
RATE = """
import time, timeit, numpy as np
from gpq.engine import GPGOMEARegressor, SymbolicRegressor

rng = np.random.default_rng(0)
X = rng.uniform(1, 3, (1000, 8))
y = X[:, 0] * np.sin(X[:, 1] * X[:, 2]) + np.exp(X[:, 3] / X[:, 4]) + rng.normal(0, 0.3, 1000)
model = {}.set_params(random_state=0)
seconds = min(timeit.repeat(lambda: model.fit(X, y), timer=time.process_time, number=1, repeat=4))
print(model.n_evaluations_ / seconds)
"""


def run(root: Path, folder: Path, *command: str | Path, **variables: str) -> tuple[float, str]:
    """The seconds and the output of a program of the environment in `root`."""
    usual = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    environment = usual | {"GPQ_CACHE_DIR": str(folder / "cache")} | variables
    arguments = [root / "bin" / command[0], *command[1:]]
    began = time.perf_counter()
    done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - began, done.stdout


def install(root: Path) -> None:
    venv.create(root, with_pip=True)
    seconds, _ = run(root, root, "pip", "wheel", "--no-deps", f"git+{baseline.CHECKOUT.as_uri()}")
    (wheel,) = root.glob("*.whl")
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.1f} MB, built in {seconds:.0f} s")
    run(root, root, "pip", "install", wheel)


def one_round(root: Path) -> list[float]:
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 2, (40, 3))
    table = np.c_[X, X[:, 0] * X[:, 1] + np.sin(X[:, 2]) + rng.normal(0, 0.05, 40)]
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "table.csv"), table, delimiter=",", header="a,b,c,y", comments="")
        return [run(root, Path(folder), *command)[0] for command in COMMANDS.values()]


def rates(root: Path, search: str) -> list[float]:
    """Shipped and native. Naming the processor to numba sets the shipped code aside."""
    sides = {}, {"NUMBA_CPU_NAME": binding.get_host_cpu_name()}
    return [float(run(root, root, "python", "-c", RATE.format(search), **s)[1]) for s in sides]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = range(parser.parse_args().rounds)
    with tempfile.TemporaryDirectory() as folder:
        install(root := Path(folder))
        seconds = np.median([one_round(root) for _ in rounds], axis=0)
        print("| command | seconds | ratio to the imports |")
        for name, median in zip(COMMANDS, seconds, strict=True):
            print(f"| {name} | {median:.2f} | {median / seconds[0]:.2f} |", flush=True)
        print("| evaluations per CPU-second | shipped | compiled here | ratio |")
        for name, search in SEARCHES.items():
            shipped, native = np.median([rates(root, search) for _ in rounds], axis=0)
            print(f"| {name} | {shipped:,.0f} | {native:,.0f} | {shipped / native:.2f} |")


if __name__ == "__main__":
    main()
