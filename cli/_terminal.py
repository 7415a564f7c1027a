"""What commands say beside their results: notes, warnings, progress and failures."""

import shlex
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

import click

from gpq.service._text import printable, printable_lines

if TYPE_CHECKING:
    from gpq.service.store._progress import Progress
    from gpq.service.store._store import Store

STATUSES = "done", "running", "queued", "failed", "cancelled"
_FAILURES_SHOWN = 10


def open_store(db: str | None) -> "Store":
    """SQLAlchemy is imported only now, so that `--help` does without it."""
    from gpq.service.store._store import Store

    return Store(db, note)


def echo(*lines: str, err: bool = False) -> None:
    """Print lines in which users' text cannot steer the terminal."""
    click.echo("\n".join(map(printable, lines)), err=err)


def note(message: str) -> None:
    click.echo(f"Note: {printable_lines(message)}", err=True)


@contextmanager
def shown_warnings() -> Iterator[None]:
    """Print the block's warnings as plain lines, each once."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        echo(f"Warning: {message}", err=True)


class Terminal:
    """The `Watcher` of the command line: notes, warnings and a progress bar, all on stderr."""

    def __init__(self) -> None:
        self._bar_hidden: Callable[[], AbstractContextManager[None]] = nullcontext

    def note(self, message: str) -> None:
        note(message)

    def warn(self, message: str) -> None:
        with self._bar_hidden():
            echo(f"Warning: {message}", err=True)

    def stored(self, name: str, state: "Progress") -> None:
        counts = f"{state.counts['done']} already done, {state.pending} to compute"
        echo(f"{name}: {count_runs(state.total)}, {counts}", err=True)

    @contextmanager
    def computing(self, start: "Progress") -> Iterator[Callable[["Progress"], None]]:
        from tqdm import tqdm

        tqdm.monitor_interval = 0  # its thread would be running when the workers are forked
        with tqdm(
            total=start.total,
            initial=start.total - start.pending,
            unit="run",
            miniters=0,
            smoothing=0,
            mininterval=0.1 if sys.stderr.isatty() else 30,  # a log keeps every redraw
        ) as bar:

            def show(state: "Progress") -> None:
                if failed := state.counts["failed"]:
                    bar.set_postfix(failed=failed, refresh=False)
                bar.update(state.counts["done"] + failed - bar.n)

            self._bar_hidden = partial(bar.external_write_mode, sys.stderr)
            yield show

    def interrupted(self, name: str, *, fleet_goes_on: bool) -> None:
        advice = "Finished runs are kept. Run the same command to resume."
        if fleet_goes_on:
            advice = f"The fleet goes on. `gpq cancel {shlex.quote(name)}` stops it."
        echo(advice, err=True)


def print_shortfall(store: "Store", name: str, state: "Progress") -> None:
    """Say which runs are not done, if any."""
    from gpq.service.workers._loop import patiently

    if not state.complete:
        causes = patiently(lambda: describe_failures(store, name, state), Terminal().warn)
        echo(describe_counts(name, state), *causes, err=True)


def count_runs(count: int) -> str:
    return "1 run" if count == 1 else f"{count} runs"


def describe_counts(name: str, state: "Progress") -> str:
    counts = ", ".join(f"{state.counts[status]} {status}" for status in STATUSES)
    return f"{name}: {count_runs(state.total)}: {counts}"


def describe_failures(
    store: "Store", name: str, state: "Progress", *, can_retry: bool = True
) -> list[str]:
    """The causes of failed runs, and how to redo them and the cancelled ones."""
    from gpq.service.store._progress import failures

    found, quoted = failures(store, name) if state.counts["failed"] else [], shlex.quote(name)
    lines = [
        f"Failed: {failure.method} on {failure.dataset}, {count_runs(failure.count)} "
        f"(see run {failure.first_run}): {' '.join(failure.cause.split())}"
        for failure in found[:_FAILURES_SHOWN]
    ]
    if unlisted := sum(failure.count for failure in found[_FAILURES_SHOWN:]):
        more = count_runs(unlisted)
        lines.append(f"`gpq runs {quoted} --format csv` has the causes of {more} more.")
    if can_retry and (found or state.counts["cancelled"]):
        lines.append(f"`gpq retry {quoted}` redoes failed and cancelled runs.")
    return lines
