"""Waiting for the one search of `gpq fit` or `gpq resume`: its front so far, and Ctrl-C."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from gpq.cli._output import echo
from gpq.service._text import printable

if TYPE_CHECKING:
    from gpq.service._records import RunSpec
    from gpq.service.store._progress import Progress, Running
    from gpq.service.store._store import Store

_HINT = "Ctrl-C stops, and keeps the best so far."
_STOPPING = "Finishing with the best so far. Ctrl-C again breaks that off."
_SPARE_LINES = 4  # the title, the header, the hint and the cursor's
_USUAL_TERMINAL = os.terminal_size((80, 24))


@contextmanager
def watching(
    store: "Store", name: str, spec: "RunSpec", _start: "Progress"
) -> Iterator[Callable[["Progress"], None]]:
    """In place of the progress bar. Until there is a best so far, Ctrl-C interrupts as usual."""
    from gpq.service.store._progress import running_runs
    from gpq.service.store._submissions import stop_early

    screen, is_stopping = _Screen(), False

    def show(state: "Progress") -> None:
        nonlocal is_stopping
        must_stop = is_interrupted.is_set() and state.pending
        run = next(iter(running_runs(store, name)), None) if must_stop or screen.is_live else None
        if must_stop:
            if not is_stopping and (not run or (spec.tune and not run.front)):
                raise KeyboardInterrupt
            if run:  # each time, as another attempt may have taken over
                stop_early(store, name, run.id)
            if not (is_stopping or screen.is_live):
                echo(_STOPPING, err=True)
            is_stopping = True
        if run and screen.is_live:
            screen.draw(_lines(run, screen.size.lines, _STOPPING if is_stopping else _HINT))

    with _first_interrupt() as is_interrupted:
        try:
            yield show
        finally:
            screen.draw([])


@contextmanager
def _first_interrupt() -> Iterator[threading.Event]:
    """It only sets the event. The second raises `KeyboardInterrupt`."""
    event, usual = threading.Event(), signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or usual is signal.SIG_IGN:
        yield event
        return

    def note(*_signal: object) -> None:
        signal.signal(signal.SIGINT, usual)
        event.set()

    signal.signal(signal.SIGINT, note)
    try:
        yield event
    finally:
        signal.signal(signal.SIGINT, usual)


def _lines(run: "Running", height: int, hint: str) -> list[str]:
    lines = [f"Searching for {run.seconds:,.0f} s. The finish will tidy these, and choose."]
    if not run.front:
        return [f"Searching for {run.seconds:,.0f} s."]
    # The best stays, and the others are thinned evenly to fit the window.
    others, room = [f for f in run.front if not f.is_best], max(height - _SPARE_LINES - 1, 0)
    kept = {others[k * len(others) // room] for k in range(room)} if others else set()
    title = f"train {run.score_name}"
    lines.append(f"  size  {title}  formula")
    for leader in run.front:
        if leader.is_best or leader in kept:
            mark = "*" if leader.is_best else " "
            lines.append(
                f"{mark} {leader.size:4}  {leader.score:{len(title)}.4f}  {leader.formula}"
            )
    return [*lines, hint]


class _Screen:
    """Lines on stderr that are drawn again in place, if that is a terminal."""

    def __init__(self) -> None:
        self.is_live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._drawn: list[str] = []

    @property
    def size(self) -> os.terminal_size:
        size = os.get_terminal_size(sys.stderr.fileno())
        return size if size.columns and size.lines else _USUAL_TERMINAL

    def draw(self, lines: list[str]) -> None:
        from wcwidth import wcswidth

        fitted = []
        for line in map(printable, lines):  # a line that wraps would upset the count
            width = self.size.columns - 1
            shown = line[: 2 * width]
            while wcswidth(shown) > width:
                shown = shown[:-2] + "…"
            fitted.append(shown)
        if fitted != self._drawn:
            back = f"\r\x1b[{len(self._drawn)}A\x1b[J" if self._drawn else ""
            click.echo(back + "".join(f"{line}\n" for line in fitted), nl=False, err=True)
            self._drawn = fitted
