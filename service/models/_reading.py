"""A stored run → its model, another model of its front, or its stored predictions."""

from dataclasses import dataclass, field, replace
from math import prod
from typing import Self

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine.expression._formula import Formula
from gpq.engine.sparse._pattern_model import PatternModel
from gpq.service._own_tasks import OWN_TASKS
from gpq.service._records import Json, Result, Snapshot, StoredRun, pack, unpack
from gpq.service.models._model import (
    KINDS,
    MODEL_FORMAT,
    ModelFrame,
    ReadableModel,
    StoredFormula,
    StoredModel,
    StoredPatterns,
)
from gpq.service.outcomes import OUTCOMES
from gpq.service.study._encoding import Encoding


def read_model(task: str, data: Json) -> StoredModel:
    kind = next((kind for kind in KINDS if data.keys() & kind.keys), None)
    if kind is None or data["format"] > MODEL_FORMAT:
        raise InputError("This model needs a newer gpq.")
    frame = ModelFrame(
        target=data["target"],
        encoding=Encoding.from_json(data["encoding"], data.get("fills", ())),
        link=OUTCOMES[task].read_link(data),
        features=[Formula.from_json(feature) for feature in data.get("features", ())],
        cohort_ranges=data.get("ranges"),
    )
    return kind.from_json(frame, data)


def model_of(run: StoredRun) -> StoredModel | None:
    """None for a run that has not finished, or that predicts nothing, such as a plan."""
    if run.result is None or run.spec.kind not in OUTCOMES:
        return None
    return read_model(run.spec.kind, run.result.model)


def required_model(run: StoredRun) -> StoredModel:
    if run.result is None:
        raise InputError(f"Run {run.id} is {run.status}, so it has no model. See `gpq status`.")
    if run.spec.kind in OWN_TASKS:
        raise InputError(
            f'Run {run.id} is of task = "{run.spec.kind}", for which this command does not work. '
            "`gpq predict` applies it to a file, and `gpq fit --test FILE` scores a fit on one."
        )
    if (model := model_of(run)) is None:
        raise InputError(
            f"Run {run.id} is a {run.spec.kind}, and predicts nothing. See `gpq show`."
        )
    return model


def formulas_of(run: StoredRun) -> tuple[Formula, ...]:
    """The one formula, or with more than two classes that of each but the reference."""
    model = model_of(run)
    return model.formulas if isinstance(model, ReadableModel) else ()


def patterns_of(run: StoredRun) -> PatternModel | None:
    model = model_of(run)
    return model.patterns if isinstance(model, StoredPatterns) else None


def features_of(run: StoredRun) -> list[Formula]:
    """The features constructed up to and in this run."""
    model = model_of(run)
    return list(model.frame.features) if model else []


def meaning_of(run: StoredRun) -> str:
    """What the run's formula gives, to follow a caption."""
    model = model_of(run)
    return model.frame.link.meaning if model else ""


def with_size(run: StoredRun, size: int | None) -> StoredRun:
    """The run with the largest model of its front within `size`, and that model's scores."""
    if size is None or run.result is None:
        return run
    result = run.result
    sizes = [entry.size or 0 for entry in result.front]
    if not sizes:
        raise InputError(f"Run {run.id} has one model only, so there is no size to choose.")
    if size < min(sizes):
        raise InputError(f"The smallest model of run {run.id} has size {min(sizes)}, not {size}.")
    entry = result.front[sizes.index(max(fitting for fitting in sizes if fitting <= size))]
    # A score that the front lacks would be that of another model.
    scores = {
        name: entry.scores.get(name, value)
        for name, value in result.scores.items()
        if name in entry.scores or not name.startswith(("train_", "test_", "all_rows_"))
    }
    resized = replace(
        result,
        scores=scores,
        facts=result.facts | entry.facts,
        size=entry.size,
        formula=on_front(run, entry).text,
        model=_with_entry(result.model, entry),
    )
    return replace(run, result=resized)


def on_front(run: StoredRun, entry: Result) -> ReadableModel:
    """The model of one entry of a finished run's front."""
    return read_entry(run.spec.kind, run.result.model if run.result else {}, entry)


def read_entry(task: str, data: Json, entry: Result) -> ReadableModel:
    model = read_model(task, _with_entry(data, entry))
    assert isinstance(model, ReadableModel)
    return model


def _with_entry(model: Json, entry: Result) -> Json:
    is_chosen = all(model.get(key) == entry.model.get(key) for key in StoredFormula.keys)
    own = "constants", "curve", "fills", *(() if is_chosen else ("noise", "rivals"))
    return {key: value for key, value in model.items() if key not in own} | dict(entry.model)


_FORMAT = 1
_PANEL_ROWS = 2000  # enough for any plot, and at most 16 kB a run


def panel_rows(n_rows: int) -> np.ndarray:
    """Rows on which every run of a dataset can be compared: all, or evenly spaced ones."""
    return np.arange(0, n_rows, -(-n_rows // _PANEL_ROWS))


@dataclass(frozen=True, kw_only=True)
class Outputs:
    rows: np.ndarray = field(default_factory=lambda: np.arange(0))  # ascending
    values: np.ndarray = field(default_factory=lambda: np.empty(0))  # on the scale of the link
    # The first metric on each resample of an external cohort, by which methods are paired.
    resampled: np.ndarray = field(default_factory=lambda: np.empty(0))

    def on(self, rows: np.ndarray) -> np.ndarray | None:
        """None unless all these rows are stored."""
        if not np.isin(rows, self.rows).all():
            return None
        return self.values[np.searchsorted(self.rows, rows)]

    def to_bytes(self) -> bytes:
        is_stored = np.packbits(np.bincount(self.rows) > 0)
        numbers = np.r_[self.values.ravel(), self.resampled].astype("<f8")
        header = {"format": _FORMAT, "mask": len(is_stored), "shape": self.values.shape}
        # The first byte of every number, then the second, and so on: exponents then compress.
        packed = pack(header, [is_stored.tobytes(), numbers.view("u1").reshape(-1, 8).T.tobytes()])
        return packed.to_bytes()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        header, content = unpack(Snapshot.from_bytes(stored), "format", _FORMAT)
        octets, mask, size = np.frombuffer(content, "u1"), header["mask"], prod(header["shape"])
        numbers = np.frombuffer(octets[mask:].reshape(8, -1).T.tobytes(), "<f8")
        return cls(
            rows=np.unpackbits(octets[:mask]).nonzero()[0],
            values=numbers[:size].reshape(header["shape"]),
            resampled=numbers[size:],
        )
