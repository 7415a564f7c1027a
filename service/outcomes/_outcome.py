"""What gpq knows of a kind of outcome: its link, likelihood and scores."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from gpq.engine._scores import standardise
from gpq.engine.likelihoods._families import Likelihood
from gpq.engine.likelihoods._newton import WeightEstimate, maximise_likelihood, solve_semidefinite
from gpq.service._records import Json, Result, RunRow
from gpq.service.study._dataset import Dataset, Observed
from gpq.service.study._schema import TargetRules

# In an export: a number, the name of an input or a step, or an operator followed by its operands.
Expression = float | str | tuple[Any, ...]
Rescoring = Callable[[np.ndarray], float]  # from how often each row is drawn, to a score

_ROUNDING = 1e-10  # smaller relative errors do not tell exact formulas apart


class Forecast(NamedTuple):
    """What a model says of some rows."""

    # On the scale of its link, such as the log-odds. With k > 2 classes it has k − 1 columns,
    # and `probability` has k.
    output: np.ndarray
    probability: np.ndarray | None = None
    log_hazard: np.ndarray | None = None  # of the event, if competing events make `output` another

    def take(self, rows: np.ndarray) -> "Forecast":
        return Forecast._make(None if part is None else part[rows] for part in self)

    @staticmethod
    def joined(forecasts: Iterable["Forecast"]) -> "Forecast":
        parts = zip(*forecasts, strict=True)
        return Forecast._make(None if part[0] is None else np.concatenate(part) for part in parts)


@dataclass(frozen=True, kw_only=True)
class Metric:
    name: str  # runs store it as train_NAME and test_NAME
    label: str
    function: Callable[[Observed, Forecast], float]  # of at least one row, with finite output
    # If folds are scored together: the same, also given the fold of each row.
    of_folds: Callable[[Observed, Forecast, np.ndarray], float] | None = None
    # Also given the score, which is finite: a quick way to that of each resample of many rows.
    shortcut: Callable[[Observed, Forecast, float], Rescoring] | None = None
    higher_is_better: bool = True
    # Stands in for worse and non-finite scores in the t-test. None takes the worst finite score.
    floor: float | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)  # that no score passes, nor any interval
    most_of_many_classes: float | None = None  # the upper bound with more than two, if it differs
    follows_mix: bool = False  # whether it changes with the share of each class, or of events
    needs_probability: bool = False
    ideal: float | None = None  # if set, neither higher nor lower is better
    has_unit: bool = False  # that of the target, so that no number of decimals suits it
    is_ratio: bool = False  # an error that may span decades, so tests take its logarithm
    applies: Callable[[Observed], bool] = lambda _: True  # to a whole dataset
    on_front: bool = True  # False if it costs too much to compute for every size
    meaning: str = ""  # for a report's legend

    @property
    def sign(self) -> int:
        """Times a score, it gives a number of which more is better."""
        return 1 if self.higher_is_better else -1

    @property
    def compared_label(self) -> str:
        return f"log10 {self.label}" if self.is_ratio else self.label

    def compared(self, scores: np.ndarray) -> np.ndarray:
        """On the scale on which methods are compared."""
        return np.log10(np.maximum(scores, _ROUNDING)) if self.is_ratio else scores

    def score(self, observed: Observed, forecast: Forecast) -> float:
        """NaN if there are no rows, or the model is undefined on one of them."""
        if not (len(forecast.output) and np.isfinite(forecast.output).all()):
            return math.nan
        with np.errstate(over="ignore", invalid="ignore"):
            return float(self.function(observed, forecast))

    def of(self, run: Result | RunRow, part: str) -> float:
        """A run's score on "train" or "test" rows: infinitely bad if not finite, NaN if no rows.

        It is NaN too if the rows give no model a score, as those of one class give no AUC.
        """
        value = run.scores.get(f"{part}_{self.name}", math.nan)
        if value is not None:
            return value
        is_unscored = part == "test" and (run.facts.n_test == 0 or run.facts.untestable)
        return math.nan if is_unscored else -self.sign * math.inf


class ExportedColumn(NamedTuple):
    """A result of a model that is exported to another program."""

    heading: str  # as in the file that `gpq predict` writes
    meaning: str
    step: str
    labels: Sequence[str] = ()  # if set, the step gives a position among them
    ratio: str = ""  # if only differences of it mean anything: what their exponential is


class ExportSteps(Protocol):
    """The calculation to which a link adds its steps. Both methods return a name."""

    def step(self, stem: str, value: Expression) -> str:
        """Its operators are those of formulas, and further ones in `exports/_expressions.py`."""

    def exposure(self, column: str) -> str:
        """A further input, which is never imputed."""


@dataclass(frozen=True)
class Link(ABC):
    """How the output of a model becomes its predictions. By default they are the same."""

    latex: ClassVar[str]  # what stands left of a formula's equals sign

    @property
    def gives_probability(self) -> bool:
        return False

    @property
    def probability_of(self) -> str:
        """What its one probability is that of, as in "the probability of 'died'"."""
        return ""

    @property
    def exposure(self) -> str | None:
        """The column by which a new row's prediction is multiplied."""
        return None

    @property
    def outputs(self) -> list[tuple[str, str]]:
        """The `meaning` and the `latex` of each of a model's formulas."""
        return [(self.meaning, self.latex)]

    @property
    def usage(self) -> str:
        """A sentence on how to get from the formula to a prediction, where that takes more."""
        return ""

    def for_front(self) -> Json:
        """The keys of `to_json` that differ between the models of one front."""
        return {}

    def forecast(self, output: np.ndarray) -> Forecast:
        return Forecast(output)

    def prediction(self, output: np.ndarray) -> np.ndarray:
        """A value or a label for each row."""
        return output

    @property
    def meaning(self) -> str:
        """What a formula gives, to follow a caption. Empty if it gives the target itself."""
        return ""

    @abstractmethod
    def exported(
        self, target: str, formulas: Sequence[str], steps: ExportSteps
    ) -> list[ExportedColumn]:
        """What an export computes from the steps that hold the values of the formulas."""

    def to_json(self) -> Json:
        """The keys that it adds to a stored model."""
        return {}


@dataclass(frozen=True)
class Strata:
    """Kinds of row, such as the classes, that a split keeps in proportion."""

    codes: np.ndarray  # for each row, a position in `names`
    names: Sequence[str]  # as they read in a sentence


def unstratified(dataset: Dataset) -> Strata:
    return Strata(np.zeros(len(dataset), np.intp), ["the dataset"])


@dataclass(frozen=True, kw_only=True)
class Outcome:
    task: str  # its name in a grid, and the kind of its runs
    columns: TargetRules
    # Of its plain model, from the dataset and the number of rows that each row stands for.
    likelihood: Callable[[Dataset, np.ndarray | None], Likelihood]
    plain_model: tuple[str, str]  # the name that `gpq init` gives that model, and its algorithm
    metrics: Sequence[Metric]  # methods are compared by the first
    occasional: Sequence[Metric] = ()  # those that apply to some datasets only
    constant: Callable[[Dataset], float | np.ndarray]  # the best output that uses no predictor
    # From the training rows, the model's output on them, and whether that is on the scale of
    # the outcome's likelihood. The margin of an SVM is not.
    link: Callable[[Dataset, np.ndarray, bool], Link]
    read_link: Callable[[Json], Link]  # from a stored model
    strata: Callable[[Dataset], Strata] = unstratified
    # The datasets to each of which an estimator is fitted, for a column of the output.
    causes: Callable[[Dataset], Sequence[Dataset]] = lambda dataset: [dataset]
    y: Callable[[Dataset], np.ndarray] = attrgetter("target.values")  # as estimators take it

    @property
    def headline(self) -> Metric:
        return self.metrics[0]

    def on(self, whole: Observed) -> Self:
        """With every metric that a run on this dataset stores."""
        known = *self.metrics, *self.occasional
        return replace(self, metrics=tuple(metric for metric in known if metric.applies(whole)))

    def scores(
        self, observed: Observed, forecast: Forecast, on_front: bool = False
    ) -> dict[str, float]:
        """By name, each metric that this forecast allows."""
        return {
            metric.name: metric.score(observed, forecast)
            for metric in self.metrics
            if forecast.probability is not None or not metric.needs_probability
            if metric.on_front or not on_front
        }


_FLAT = 1e-8  # the likelihood's curvature for each row, when the slope runs off to infinity
# Of a slope's variance. Where a row held more, first-order intervals were up to a third too narrow.
_MOST_OF_A_ROW = 0.05
_NEAR_NATS = 0.1  # from the maximum, where one more of Newton's steps all but reaches it


error_metric = partial(Metric, higher_is_better=False, bounds=(0, math.inf))
share_metric = partial(Metric, floor=0.0, bounds=(0, 1))
brier_metric = partial(
    Metric,
    name="brier",
    label="Brier",
    meaning="The Brier score is the squared error of the probabilities, so lower is better.",
    higher_is_better=False,
    needs_probability=True,
    bounds=(0, 1),
    follows_mix=True,
)


def slope_metric(
    function: Callable[[Observed, Forecast], float],
    needs_probability: bool = False,
    of_folds: Callable[[Observed, Forecast, np.ndarray], float] | None = None,
) -> Metric:
    return Metric(
        name="slope",
        label="calibration slope",
        meaning=(
            "A calibration slope of 1 is ideal. Below 1 the predictions are too extreme, and "
            "above 1 too cautious. It is undefined for a constant."
        ),
        function=function,
        of_folds=of_folds or (lambda seen, said, _: function(seen, said)),
        ideal=1.0,
        on_front=False,
        needs_probability=needs_probability,
    )


def likelihood_slope(loss: Likelihood, output: np.ndarray) -> float:
    """NaN if the output is constant, or orders the rows so well that no slope is the best."""
    if not np.ptp(output):
        return math.nan
    fit, _, spread = _recalibrated(loss, output)
    is_finite = fit.converged and np.linalg.eigvalsh(fit.information)[0] > _FLAT * loss.total
    return float(fit.weights[0] / spread) if spread and is_finite else math.nan


def first_order(
    score: float, influence: np.ndarray, bounds: tuple[float, float] = (0, 1)
) -> Rescoring:
    """`influence` is the score's derivative in the logarithm of each row's weight."""
    return lambda draws: float(np.clip(score + influence @ (draws - 1), *bounds))


def slope_shortcut(
    loss: Likelihood,
    output: np.ndarray,
    order: np.ndarray,
    in_all: Callable[[np.ndarray], np.ndarray] = lambda parts: parts,
) -> Rescoring:
    """To first order, unless a few extreme predictions decide the slope. Then it is fitted again.

    `order` has the rows as the likelihood is quickest to take them. `in_all` adds any influence
    that the rows have through the likelihood's own weights.
    """
    fit, design, spread = _recalibrated(loss, output)
    scores = -loss.total * loss.row_gradients(fit.z, design)
    parts = scores @ np.linalg.inv(fit.information)[0] / spread
    if np.max(parts**2) < _MOST_OF_A_ROW * (parts @ parts):
        return first_order(fit.weights[0] / spread, in_all(parts), (-math.inf, math.inf))

    loss, design = loss.take(order, loss.counts[order]), design[order]
    events = loss.y["event"] if loss.y.dtype.names else loss.y

    def refitted(draws: np.ndarray) -> float:
        rows = np.flatnonzero(counts := draws[order] * loss.counts)
        if not counts @ events:
            return math.nan
        sample = loss.take(rows, counts[rows])
        near = maximise_likelihood(sample, design[rows], start=fit.weights, tolerance=_NEAR_NATS)
        return float((near.weights + solve_semidefinite(near.information, near.score))[0] / spread)

    return refitted


def _recalibrated(loss: Likelihood, output: np.ndarray) -> tuple[WeightEstimate, np.ndarray, float]:
    """The fit to the standardised output, its design, and the output's spread."""
    scaled, _, spread = standardise(output)
    design, start = scaled[:, None], np.zeros(1)
    if loss.has_intercept:
        design, start = np.c_[scaled, np.ones(len(scaled))], np.r_[0, loss.best_constant()]
    return maximise_likelihood(loss, design, start=start), design, spread
