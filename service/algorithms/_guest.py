"""An outside estimator at work: what it is given, and what gpq believes of its formulas."""

import os
import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine.expression._formula import Formula, telling_rows
from gpq.engine.expression._parsing import parse
from gpq.service._threads import thread_pools
from gpq.service.algorithms._exports import Alternative, Fitted, probabilities
from gpq.service.models._kinds import stored_expression

if TYPE_CHECKING:
    import pandas as pd

# How far a formula may be from `predict`, as shares of the predictions' spread and of their size.
# That allows for a library that computes in single precision.
_OF_SPREAD, _OF_SIZE = 1e-3, 1e-6
_SURE_LOG_ODDS = 20.0  # beyond it, a probability has too few digits left to compare
_STDOUT = 1


class Guest:
    """Gets plain arrays, since libraries differ in the column names that they refuse."""

    def __init__(self, estimator: Any, seed: int, *, classifies: bool) -> None:
        self.estimator, self.classifies, self._seed = estimator, classifies, seed

    def fit(
        self,
        X: "pd.DataFrame",
        y: np.ndarray,
        sample_weight: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.utils.validation import has_fit_parameter

        extras = {} if sample_weight is None else {"sample_weight": sample_weight.copy()}
        is_one_a_row = groups is not None and groups.size == len(y)  # a pair has two
        if groups is not None and is_one_a_row and has_fit_parameter(self.estimator, "groups"):
            extras["groups"] = groups.flatten()
        self.y, self.weights = y, sample_weight
        with self._contained() as caught:
            self.estimator.fit(_copy(X), y.astype(int if self.classifies else float), **extras)
        self.converged = not any(issubclass(own.category, ConvergenceWarning) for own in caught)

    def predict(self, X: "pd.DataFrame") -> np.ndarray:
        return self._call("predict", X).reshape(len(X))

    def predict_proba(self, X: "pd.DataFrame") -> np.ndarray:
        return self._call("predict_proba", X)

    def margin(self, X: "pd.DataFrame") -> np.ndarray:
        has_margin = hasattr(self.estimator, "decision_function")
        return self._call("decision_function" if has_margin else "predict", X).reshape(len(X))

    def _call(self, method: str, X: "pd.DataFrame") -> np.ndarray:
        with self._contained():
            return np.array(getattr(self.estimator, method)(_copy(X)), dtype=np.float64)

    @contextmanager
    def _contained(self) -> Iterator[list[warnings.WarningMessage]]:
        """On one thread, with seeded global generators, and with nothing printed among results."""
        states, stdout = (random.getstate(), np.random.get_state()), os.dup(_STDOUT)
        with (
            Path(os.devnull).open("w") as nowhere,
            redirect_stdout(nowhere),
            thread_pools().limit(limits=1),
            warnings.catch_warnings(record=True, action="always") as caught,
        ):
            os.dup2(nowhere.fileno(), _STDOUT)
            random.seed(self._seed)
            np.random.seed(self._seed)
            try:
                yield caught
            finally:
                os.dup2(stdout, _STDOUT)
                os.close(stdout)
                random.setstate(states[0])
                np.random.set_state(states[1])


def _copy(X: "pd.DataFrame") -> np.ndarray:
    return np.array(X, dtype=np.float64, order="C")


def fitted_guest(guest: Guest, parts: Sequence["pd.DataFrame"]) -> Fitted:
    """With its formula, if that gives its predictions on all `parts`. The first trained it."""
    if not guest.classifies:
        box = Fitted(output=guest.predict)
    elif hasattr(guest.estimator, "predict_proba"):
        box = probabilities(guest)
    else:
        box = Fitted(output=guest.margin, on_link_scale=False)
    box = replace(box, facts={} if guest.converged else {"converged": False})
    if (text := getattr(guest.estimator, "formula_", None)) is None:
        return box
    formula = _read(text, parts[0])
    limit = _SURE_LOG_ODDS if guest.classifies and box.on_link_scale else np.inf
    if formula is None or not all(_agree(formula, box, X, limit) for X in parts if len(X)):
        caution = "wrong formula" if formula else "unreadable formula"
        return replace(box, facts={**box.facts, "caution": caution})
    return replace(
        box,
        output=formula.evaluate,
        readable=partial(stored_expression, formula),
        front=_front(guest, formula, parts[0]),
    )


def _read(text: object, training: "pd.DataFrame") -> Formula | None:
    if not isinstance(text, str):
        return None
    try:
        program = parse(text, [f"x{j}" for j in range(training.shape[1])])
    except InputError:
        return None
    return Formula(program, tuple(training.columns), telling_rows(training.to_numpy()))


def _agree(formula: Formula, box: Fitted, X: "pd.DataFrame", limit: float) -> bool:
    ours, theirs = (own.clip(-limit, limit) for own in (formula.evaluate(X), box.output(X)))
    is_defined = np.isfinite(theirs)
    if ours.shape != theirs.shape or (np.isfinite(ours) != is_defined).any():
        return False
    ours, theirs = ours[is_defined], theirs[is_defined]
    spread = theirs.std() if len(theirs) else 0.0
    return np.allclose(ours, theirs, rtol=_OF_SIZE, atol=_OF_SPREAD * spread)


def _front(guest: Guest, chosen: Formula, training: "pd.DataFrame") -> list[Alternative]:
    """Of the formulas on offer, each that fits the training rows better than all smaller ones."""
    offered = getattr(guest.estimator, "front_", ())
    read = [_read(getattr(own, "formula", own), training) for own in offered]

    def loss(formula: Formula) -> float:
        output = formula.evaluate(training)
        with np.errstate(all="ignore"):
            if guest.classifies:
                losses = np.logaddexp(0, output) - guest.y * output
            else:
                losses = (output - guest.y) ** 2
            return np.nan_to_num(np.average(losses, weights=guest.weights), nan=np.inf).item()

    scored = [(own.size, loss(own), own) for own in filter(None, [*read, chosen] if read else ())]
    front, least = [], float(np.finfo(float).max)
    for _, own_loss, formula in sorted(scored, key=lambda entry: entry[:2]):
        if own_loss < least:
            front.append(Alternative(formula))
            least = own_loss
    return front
