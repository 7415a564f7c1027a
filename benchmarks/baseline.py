"""An earlier commit, beside the checkout, as the baseline for speed. `GPQ_BASELINE` names it.

Each side runs in a process of its own, so a script that uses this imports gpq only in its jobs.
"""

import io
import multiprocessing
import os
import subprocess
import sys
import tarfile
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

COMMIT = os.environ.get("GPQ_BASELINE", "16cf805")
CHECKOUT = Path(__file__).resolve().parents[1]

Side = Callable[..., Any]  # calls a function with arguments, in that side's process


@contextmanager
def unpacked() -> Iterator[Path]:
    """A folder with the baseline's sources."""
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=CHECKOUT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        yield Path(folder)


def import_path(sources: Path) -> str:
    """The links in this folder give the sources their installed names."""
    return str(sources / ".typing")


@contextmanager
def side(sources: Path = CHECKOUT) -> Iterator[Side]:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, _start, (import_path(sources),)) as process:
        yield lambda *call: process.submit(*call).result()


@contextmanager
def both_sides() -> Iterator[tuple[Side, Side]]:
    """The baseline, and the checkout."""
    with unpacked() as sources, side(sources) as before, side() as now:
        yield before, now


def _start(path: str) -> None:
    sys.path.insert(0, path)
    import gpq.engine

    assert gpq.engine.__file__.startswith(path), "gpq was imported before its side was chosen"
    warnings.simplefilter("ignore")
    threadpool_limits(1)
