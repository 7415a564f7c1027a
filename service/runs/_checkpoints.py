"""Watching a run's searches: their front so far, their checkpoints, and where they start from."""

import json
import math
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gpq.engine import _resuming
from gpq.engine._errors import GpqError
from gpq.engine._resuming import Monitor, State, StateError, WarmStart, require, restoring
from gpq.service._records import (
    Facts,
    Inputs,
    Interim,
    Leader,
    Result,
    RunSpec,
    Snapshot,
    StoredRun,
    Watch,
    check_packed,
    pack,
    unpack,
)
from gpq.service.models._reading import formulas_of, model_of, on_front
from gpq.service.store._attempts import this_release

_CHECKPOINT_WAIT = 70  # times as long as one took, at least, which keeps them under 2% of the time
_FIRST_FRONT = 2.0  # seconds; a shorter run of a grid pays nothing
# The seconds between two fronts, and the share of the time that they get.
_UNWATCHED, _WATCHED = (5.0, 0.004), (0.8, 0.04)
_MOST_BYTES = 2**28  # unpacked; the default settings need a hundredth of that
_FORMAT, _ARRAY = 1, "__array__"


def packed(state: Any) -> bytes:
    """As JSON, which may hold infinities, and the bytes of the arrays that it names."""
    arrays: list[np.ndarray] = []

    def plain(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays.append(value)
        return {_ARRAY: value.dtype.str, "shape": value.shape}

    header = {"format": _FORMAT, "state": json.dumps(state, default=plain)}
    return pack(header, (array.tobytes() for array in arrays)).to_bytes()


def unpacked(payload: bytes, what: str) -> Any:
    start = 0

    def array(entry: dict[str, Any]) -> Any:
        nonlocal start
        if _ARRAY not in entry:
            return entry
        require((dtype := np.dtype(entry[_ARRAY])).kind in "biuf")
        found = np.frombuffer(content, dtype, math.prod(entry["shape"]), start)
        start += found.nbytes
        return found.reshape(entry["shape"]).copy()

    with restoring(what):
        try:
            check_packed(stored := Snapshot.from_bytes(payload), _MOST_BYTES)
            header, content = unpack(stored, "format", _FORMAT)
        except (GpqError, zlib.error) as error:
            raise ValueError from error
        return json.loads(header["state"], object_hook=array)


class RunMonitor(Monitor):
    """A run may fit several times: to tune, and then once for each competing cause.

    Its checkpoint has the scores that tuning has found, and the last state of each fit since.
    """

    def __init__(
        self, spec: RunSpec, inputs: Inputs, interval: float, checkpoint: bytes | None
    ) -> None:
        self._watch: Watch = inputs.watch
        self._interval, self._is_tuning, self._cause = interval, False, 0
        self._score_name = "R²" if spec.kind == "regression" else "deviance explained"
        self._starts = _warm_starts(*inputs.parent(spec.resumes)) if spec.resumes else []
        self._scores: dict[str, float] = {}
        self._states: dict[str, State] = {}
        self._populations: dict[int, State | None] = {}
        self._n_scored, self._earlier_seconds, self._is_stopped_early = 0, 0.0, False
        if checkpoint:
            saved = unpacked(checkpoint, "checkpoint")
            with restoring("checkpoint"):
                require(saved["release"] == this_release())
                self._scores, self._states = dict(saved["scores"]), dict(saved["states"])
                self._earlier_seconds = float(saved["seconds"])
        now = time.monotonic()
        self._watch.began = now - self._earlier_seconds
        self._checkpoint_due = now + interval
        self._front_due = now + (_WATCHED[0] if self._watch.is_fit else _FIRST_FRONT)

    @property
    def is_stop_requested(self) -> bool:  # type: ignore[override]
        return self._watch.is_stop_requested and not self._is_tuning

    def completed(self, result: Result) -> Result:
        """With the time before the checkpoint, and each cause's population if it is to be kept."""
        is_kept = (self._watch.is_fit or self._is_stopped_early) and any(self._populations.values())
        stopped, resumed = self._is_stopped_early or None, bool(self._starts) or None
        return replace(
            result,
            seconds=result.seconds + self._earlier_seconds,
            facts=result.facts | Facts(stopped_early=stopped, resumed=resumed),
            population=packed(self._populations) if is_kept else None,
        )

    def scored(self, score: Callable[[], float]) -> float:
        """The next score of tuning, unless the checkpoint has it."""
        self._n_scored += 1
        if (key := str(self._n_scored)) not in self._scores:
            self._is_tuning = True
            try:
                self._scores[key] = score()
            finally:
                self._is_tuning = False
                self._states = {k: s for k, s in self._states.items() if k.split()[0] != key}
        return self._scores[key]

    @contextmanager
    def fitting(self, estimator: Any, cause: int) -> Iterator[None]:
        self._cause = cause
        self.checkpoint, estimator._monitor = self._states.get(self._fit_key), self
        if cause < len(self._starts):
            estimator.warm_start, estimator._ended = True, self._starts[cause]
        yield
        if not self._is_tuning:
            self._populations[cause] = estimator._ended.population
            self._is_stopped_early |= estimator._is_stopped_early

    def visit(
        self,
        leaders: Callable[[float], Sequence[_resuming.Leader]],
        state: Callable[[], State | None],
    ) -> None:
        if (now := time.monotonic()) >= self._front_due and not (self._is_tuning or self._cause):
            pause, share = _WATCHED if self._watch.is_fit else _UNWATCHED
            found = leaders(pause * share / 2)
            front = [Leader(*own) for own in found if math.isfinite(own.explained)]
            self._watch.interim = Interim(self._score_name, front)
            self._front_due = now + max(pause, (time.monotonic() - now) / share)
        if (now := time.monotonic()) >= self._checkpoint_due and (own := state()):
            self._states[self._fit_key] = own
            saved = {"release": this_release(), "seconds": now - self._watch.began}
            self._watch.unsaved = packed({**saved, "scores": self._scores, "states": self._states})
            waited = _CHECKPOINT_WAIT * (time.monotonic() - now)
            self._checkpoint_due = now + max(self._interval, waited)

    @property
    def _fit_key(self) -> str:
        return f"{self._n_scored * self._is_tuning} {self._cause}"


def monitored(
    compute: Callable[[RunMonitor], Result], spec: RunSpec, inputs: Inputs, interval: float
) -> Result:
    """From the run's checkpoint, if it has one that is of use. `interval` is that between two."""

    def search(checkpoint: bytes | None) -> Result:
        monitor = RunMonitor(spec, inputs, interval, checkpoint)
        return monitor.completed(compute(monitor))

    if checkpoint := inputs.watch.checkpoint:
        with suppress(StateError):  # it is damaged, or of another release
            return search(checkpoint)
    return search(None)


def _warm_starts(parent: StoredRun | None, payload: bytes | None) -> list[WarmStart]:
    """By cause. The front is that of the first."""
    if not (parent and parent.result):
        raise GpqError("The run that this one resumes has been deleted.")
    formulas, kept = formulas_of(parent), unpacked(payload, "population") if payload else {}
    curve = getattr(model_of(parent), "curve", None)
    name = curve.name if curve else None
    front = [on_front(parent, entry).formulas[0]._program for entry in parent.result.front]
    return [
        WarmStart(f.columns, [f._program, *(() if cause else front)], kept.get(str(cause)), name)
        for cause, f in enumerate(formulas)
    ]
