"""A dataset as one run sees it: split and encoded."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import has_fit_parameter

from gpq.service._records import Json, RunSpec, settings_of
from gpq.service.algorithms._columns import encoded
from gpq.service.algorithms._exports import Fitted
from gpq.service.algorithms._knowledge import KNOWLEDGE, encoded_knowledge
from gpq.service.algorithms._table import algorithm_of
from gpq.service.datasets._dataset import Dataset
from gpq.service.datasets._encoding import Encoding
from gpq.service.outcomes._link import Link
from gpq.service.outcomes._table import outcome_of
from gpq.service.splits._split import Split
from gpq.service.splits._table import read_split

# From encoded rows to a model's output, on the scale of its link.
Predictor = Callable[[np.ndarray], np.ndarray]


class Rows(NamedTuple):
    """One side of a split."""

    X: np.ndarray
    data: Dataset
    rows: np.ndarray  # positions in the whole dataset

    @property
    def y(self) -> np.ndarray:
        return self.data.target.values

    def output(self, predict: Predictor) -> np.ndarray:
        return predict(self.X) if len(self.X) else np.empty(0)


class Problem(NamedTuple):
    """Only training rows reach the encoding and the estimator."""

    spec: RunSpec
    dataset: Dataset
    encoding: Encoding
    train: Rows
    test: Rows
    split: Split
    held_out_groups: np.ndarray | None  # None if the split takes no heed of groups

    @classmethod
    def of(cls, spec: RunSpec, dataset: Dataset) -> Self:
        split = read_split(spec.split)
        return cls.divided(spec, dataset, split, split.rows(dataset))

    @classmethod
    def divided(
        cls, spec: RunSpec, dataset: Dataset, split: Split, sides: Sequence[np.ndarray]
    ) -> Self:
        """`sides` are the training rows and the test rows: the split's, or some within it."""
        parts = [dataset.take(rows) for rows in sides]
        encoding = Encoding.learn(parts[0], algorithm_of(spec).contrasts)
        train, test = (
            Rows(encoding.apply(part.features), part, rows)
            for part, rows in zip(parts, sides, strict=True)
        )
        return cls(spec, dataset, encoding, train, test, split, split.held_out_groups(dataset))

    @property
    def copies(self) -> np.ndarray | None:
        """If some training rows are drawn more than once, a label that a row's copies share."""
        return self.train.rows if (np.diff(self.train.rows) == 0).any() else None

    @property
    def groups(self) -> np.ndarray | None:
        """Of the training rows, for validation inside a method to respect as the split does."""
        return self.copies if self.held_out_groups is None else self.train.data.groups

    def estimator(self) -> Any:
        algorithm, params = algorithm_of(self.spec), settings_of(self.spec.params)
        if algorithm.takes_knowledge and any(map(params.get, KNOWLEDGE)):
            params = encoded_knowledge(params, self.encoding, Encoding.learn(self.dataset))
        if algorithm.takes_knowledge and params.get("require") and len(self.test.rows):
            # A split may lack a rare value, and must still be scored.
            varies = dict(zip(self.encoding.names, np.ptp(self.train.X, axis=0), strict=True))
            params = {**params, "require": [name for name in params["require"] if varies[name]]}
        return algorithm.build(
            params if algorithm.package else encoded(params, self.encoding), self.spec.seed
        )

    def named(self, X: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(X, columns=self.encoding.names, copy=False)

    def fit(self, estimator: Any) -> Fitted:
        validates = self.groups is not None and has_fit_parameter(estimator, "groups")
        training, seen = self.train.data, self.train.data.observed
        extras = {
            "groups": self.groups if validates else None,
            "copies": self.copies if has_fit_parameter(estimator, "copies") else None,
            # With a mean of 1, as an outside estimator weighs them against its penalty.
            "sample_weight": None if seen.weights is None else seen.counts,
            "exposure": seen.exposure,
        }
        if seen.sigma is not None:
            algorithm = algorithm_of(self.spec)
            if algorithm.takes_knowledge:
                extras["sigma"] = seen.sigma
            elif algorithm.heeds_sigma:
                extras["sample_weight"] = seen.precisions
        given = {name: value for name, value in extras.items() if value is not None}
        estimator.fit(self.named(self.train.X), outcome_of(training).y(training), **given)
        parts = [self.named(own.X) for own in (self.train, self.test)]
        return algorithm_of(self.spec).fitted(estimator, parts)

    def predictor(self, fitted: Fitted) -> Predictor:
        return lambda X: fitted.output(self.named(X))

    def scores(self, predict: Predictor, link: Link, on_front: bool = False) -> Json:
        """On training and test rows."""
        outcome = outcome_of(self.dataset).on(self.dataset.observed)
        scores: dict[str, float | None] = {}
        for part, rows in ("train", self.train), ("test", self.test):
            forecast = link.forecast(rows.output(predict))
            named = outcome.scores(rows.data.observed, forecast, on_front)
            scores |= {f"{part}_{name}": strict(value) for name, value in named.items()}
        # The last forecast is the test rows'. The fault is theirs if it is finite and has no score.
        is_undefined = math.isnan(named[outcome.headline.name]) and len(forecast.output)
        if is_undefined and np.isfinite(forecast.output).all():
            return {**scores, "untestable": True}
        return scores


def strict(number: float) -> float | None:
    """A number as strict JSON takes it."""
    return np.asarray(number).item() if math.isfinite(number) else None
