"""An outcome that is one of two classes, or of more."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
from scipy.special import expit, log_softmax, logsumexp

from gpq.engine._errors import InputError
from gpq.engine.likelihoods._families import Likelihood, Logistic, Multinomial
from gpq.service._records import Json
from gpq.service._text import listing, unknown
from gpq.service.outcomes._outcome import (
    ExportedColumn,
    ExportSteps,
    Expression,
    Forecast,
    Link,
    Outcome,
    Strata,
    brier_metric,
    error_metric,
    likelihood_slope,
    share_metric,
    slope_metric,
)
from gpq.service.study._dataset import Column, Dataset, Observed
from gpq.service.study._schema import Schema, TargetRules
from gpq.service.tables._cells import find_category, in_order, read_labels


@dataclass(frozen=True)
class Margin(Link):
    """The output is above 0 for the positive class, and says no more."""

    classes: tuple[str, ...]  # the negative and the positive label
    latex = r"\mathrm{score}"

    def prediction(self, output: np.ndarray) -> np.ndarray:
        labels = np.array(self.classes, dtype=object)[(output > 0).astype(int)]
        labels[np.isnan(output)] = None
        return labels

    @property
    def meaning(self) -> str:
        return f", above 0 for {self.classes[1]!r}"

    def exported(
        self, target: str, formulas: Sequence[str], steps: ExportSteps
    ) -> list[ExportedColumn]:
        position = steps.step("position", ("above", formulas[0], 0.0))
        return [ExportedColumn("prediction", "the predicted class", position, self.classes)]

    def to_json(self) -> Json:
        return {"classes": self.classes, "log_odds": self.gives_probability}


@dataclass(frozen=True)
class LogOdds(Margin):
    latex = r"\log\frac{p}{1 - p}"
    gives_probability = True

    @property
    def probability_of(self) -> str:
        return f"the probability of {self.classes[1]!r}"

    def forecast(self, output: np.ndarray) -> Forecast:
        return Forecast(output, expit(output))

    @property
    def meaning(self) -> str:
        return f", log-odds of {self.classes[1]!r}"

    def exported(
        self, target: str, formulas: Sequence[str], steps: ExportSteps
    ) -> list[ExportedColumn]:
        label = super().exported(target, formulas, steps)
        meaning = f"the probability that {target!r} is {self.classes[1]!r}"
        chance = steps.step("chance", ("logistic", formulas[0]))
        return [*label, ExportedColumn("probability", meaning, chance)]


@dataclass(frozen=True)
class Softmax(Link):
    """The output has the log-odds of each other class against the first."""

    classes: tuple[str, ...]
    latex = r"\log\frac{p_k}{p_0}"
    gives_probability = True

    def forecast(self, output: np.ndarray) -> Forecast:
        with np.errstate(invalid="ignore"):
            return Forecast(output, Multinomial.probabilities(self._columns(output)))

    def prediction(self, output: np.ndarray) -> np.ndarray:
        scores = Multinomial.with_reference(self._columns(output))
        labels = np.array(self.classes, dtype=object)[scores.argmax(axis=1)]
        labels[np.isnan(scores).any(axis=1)] = None
        return labels

    @property
    def meaning(self) -> str:
        return f", log-odds against {self.classes[0]!r}"

    @property
    def outputs(self) -> list[tuple[str, str]]:
        return [
            (
                f", log-odds of {label!r} against {self.classes[0]!r}",
                self.latex.replace("p_k", f"p_{{{k}}}"),
            )
            for k, label in enumerate(self.classes[1:], 1)
        ]

    @property
    def usage(self) -> str:
        numbered = ", ".join(f"{k} is {label!r}" for k, label in enumerate(self.classes))
        return (
            f"Class {numbered}. A class's probability is proportional to exp(formula), and to 1 "
            "for class 0."
        )

    def exported(
        self, target: str, formulas: Sequence[str], steps: ExportSteps
    ) -> list[ExportedColumn]:
        best: str | float = 0.0
        leader: str | float = 0.0
        for position, formula in enumerate(formulas, 1):
            if_it_leads = "mul", float(position), ("above", formula, best)
            leader = steps.step("position", ("max", leader, if_it_leads))
            best = steps.step("highest", ("max", best, formula))
        odds = [steps.step("odds", ("decay", ("sub", score, best))) for score in (0.0, *formulas)]
        total = steps.step("total", reduce(lambda a, b: ("add", a, b), list[Expression](odds)))
        return [ExportedColumn("prediction", "the predicted class", str(leader), self.classes)] + [
            ExportedColumn(
                f"probability_{label}",
                f"the probability that {target!r} is {label!r}",
                steps.step("chance", ("div", step, total)),
            )
            for label, step in zip(self.classes, odds, strict=True)
        ]

    def to_json(self) -> Json:
        return {"classes": self.classes, "log_odds": True}

    def _columns(self, output: np.ndarray) -> np.ndarray:
        return output.reshape(-1, len(self.classes) - 1)  # a table without rows has no shape


def against_the_rest(seen: Observed, said: Forecast) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """By class: 1 where it is the true one, and its log-odds. Of two classes, only the second."""
    if said.output.ndim == 1:
        return {1: (seen.values, said.output)}
    scores = Multinomial.with_reference(said.output)
    return {
        code: (1.0 * (seen.values == code), column - logsumexp(np.delete(scores, code, 1), axis=1))
        for code, column in enumerate(scores.T)
    }


def _over_classes(
    score: Callable[[np.ndarray, np.ndarray, np.ndarray], float],
) -> Callable[[Observed, Forecast], float]:
    def mean(seen: Observed, said: Forecast) -> float:
        pairs = against_the_rest(seen, said).values()
        scores = [score(events, output, seen.counts) for events, output in pairs if np.ptp(events)]
        defined = [value for value in scores if not math.isnan(value)]
        return float(np.mean(defined)) if defined else math.nan

    return mean


def _auc(events: np.ndarray, output: np.ndarray, weights: np.ndarray) -> float:
    """The chance that a positive row's output exceeds a negative one's, ties counting half."""
    level = np.unique(output, return_inverse=True)[1]
    positives, negatives = (np.bincount(level, weights * side) for side in (events, 1 - events))
    pairs = positives.sum() * negatives.sum()
    return positives @ (negatives.cumsum() - negatives / 2) / pairs


def _slope(events: np.ndarray, output: np.ndarray, weights: np.ndarray) -> float:
    return likelihood_slope(Logistic(events, weights), output)


def _log_loss(seen: Observed, said: Forecast) -> float:
    if said.output.ndim == 1:
        return seen.mean(np.logaddexp(0, np.where(seen.values, -said.output, said.output)))
    logs = log_softmax(Multinomial.with_reference(said.output), axis=1)
    return -seen.mean(logs[np.arange(len(logs)), seen.values.astype(np.intp)])


def _brier(seen: Observed, said: Forecast) -> float:
    chances = np.asarray(said.probability)
    if chances.ndim == 1:
        return seen.mean((chances - seen.values) ** 2)
    truth = seen.values[:, None] == np.arange(chances.shape[1])
    return seen.mean(((chances - truth) ** 2).sum(axis=1))


def _accuracy(seen: Observed, said: Forecast) -> float:
    return seen.mean(Multinomial.with_reference(said.output).argmax(axis=1) == seen.values)


_METRICS = (
    share_metric(name="auc", label="AUC", function=_over_classes(_auc)),
    error_metric(
        name="log_loss",
        label="log loss",
        meaning="Lower is better for the log loss.",
        needs_probability=True,
        follows_mix=True,
        function=_log_loss,
    ),
    share_metric(name="accuracy", label="accuracy", follows_mix=True, function=_accuracy),
    brier_metric(most_of_many_classes=2, function=_brier),
    slope_metric(_over_classes(_slope), needs_probability=True),
)


MOST_CLASSES = 30  # nobody reads more formulas, and more labels are likelier a measurement
_FEW_ROWS = 10


def _link_for(classes: tuple[str, ...], is_log_odds: bool) -> Link:
    if len(classes) > 2:
        return Softmax(classes)
    return (LogOdds if is_log_odds else Margin)(classes)


def _read_target(cells: pd.Series, schema: Schema, where: str) -> Column:
    codes, levels = read_labels(cells)
    if not 2 <= len(levels) <= MOST_CLASSES:
        count = "only one class" if len(levels) == 1 else f"{len(levels):,} classes"
        raise InputError(
            f"{where}: the target {cells.name!r} has {count}: {listing(levels)}. Classification "
            f"needs 2 to {MOST_CLASSES}: correct or merge the labels, or choose another `target`."
        )
    first = _reference_class(str(cells.name), levels, schema, where)
    order = (first, *(level for level in levels if level != first))
    return Column(cells.name, "scale", in_order(codes, levels, order), order)


def _reference_class(name: str, levels: tuple[str, ...], schema: Schema, where: str) -> str:
    given = find_category(schema.reference[name], levels) if name in schema.reference else None
    if given is not None and given not in levels:
        raise InputError(f"{where}: `reference` of {name!r}: {unknown('class', given, levels)}")
    if schema.positive is None:
        return given or levels[0]
    if len(levels) > 2:
        raise InputError(
            f"{where}: the target {name!r} has {len(levels)} classes: {listing(levels)}, and "
            "`positive` is for exactly two. Correct or merge the labels, or remove `positive`."
        )
    if (positive := find_category(schema.positive, levels)) not in levels:
        raise InputError(f"{where}: `positive`: {unknown('class', positive, levels)}")
    if positive == given:
        raise InputError(f"{where}: {given!r} is both `positive` and the `reference`. Keep one.")
    return levels[positive == levels[0]]


def _review(dataset: Dataset, where: str) -> list[str]:
    target = dataset.target
    if not np.ptp(target.values):
        raise InputError(f"{where}: only one class is left once incomplete rows are dropped.")
    counts = np.bincount(target.values.astype(np.intp), minlength=len(target.levels))
    if len(counts) == 2:
        share = f"{counts[1]:,} of {len(dataset):,} rows"
        return [f"probabilities are those of the `positive` class {target.levels[1]!r}, in {share}"]
    if not counts.all():
        raise InputError(
            f"{where}: no row of the class {target.levels[counts.argmin()]!r} is left once "
            "incomplete rows are dropped. Fill its cells, or delete its rows."
        )
    notes = [f"the target has {len(counts)} classes, and the `reference` is {target.levels[0]!r}"]
    if rare := [label for label, n in zip(target.levels, counts, strict=True) if n < _FEW_ROWS]:
        notes.append(
            f"the class {listing(rare)} has under {_FEW_ROWS} rows, too few to model or score "
            "well; correct the label if it is a slip, or merge it with another"
        )
    return notes


def _likelihood(dataset: Dataset, counts: np.ndarray | None) -> Likelihood:
    codes, n_classes = dataset.target.values, len(dataset.target.levels)
    if n_classes == 2:
        return Logistic(codes, counts)
    return Multinomial(np.eye(n_classes)[codes.astype(np.intp)], counts)


def _constant(training: Dataset) -> float | np.ndarray:
    seen = training.observed
    totals = np.bincount(seen.values.astype(np.intp), seen.counts, len(training.target.levels))
    return np.log(totals[1:] / totals[0]).squeeze()


def _strata(dataset: Dataset) -> Strata:
    names = [f"the class {label!r}" for label in dataset.target.levels]
    return Strata(dataset.target.values.astype(np.intp), names)


CLASSIFICATION = Outcome(
    task="classification",
    columns=TargetRules(read=_read_target, review=_review, keys=("positive",)),
    likelihood=_likelihood,
    plain_model=("Logistic", "logistic"),
    metrics=_METRICS,
    constant=_constant,
    link=lambda training, _, is_log_odds: _link_for(training.target.levels, is_log_odds),
    read_link=lambda model: _link_for(tuple(map(str, model["classes"])), model["log_odds"]),
    strata=_strata,
)
