"""How far a model's predictions may be off: a 95% interval for any row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logsumexp, softmax

from gpq.engine._curve_fit import CurveFit
from gpq.engine.expression._formula import Formula
from gpq.engine.likelihoods._families import Multinomial
from gpq.service.models._model import TermBody, term_values
from gpq.service.models._noise import UnevenNoise
from gpq.service.outcomes._classification import LogOdds, Softmax
from gpq.service.outcomes._hazards import CauseHazards
from gpq.service.outcomes._outcome import Link
from gpq.service.outcomes._regression import Identity

_STEP = 1e-6  # relative, of a central difference
_CELLS_AT_ONCE = 1 << 21  # 16 MB, however many rows there are


@dataclass(frozen=True, kw_only=True)
class Uncertainty:
    """A row's margin, on the scale of the link, is the length of [1, its terms] @ `loadings`."""

    source: str  # in words that follow "They come from"
    terms: Sequence[TermBody]
    loadings: np.ndarray  # (1 + terms, outputs, any number)
    noise: float = 0.0  # the margin that a new measurement of a number adds, in quadrature
    sigma: str | None = None  # the column of error bars, which a new row may have too
    noise_by_sigma: float = 0.0  # its `noise`, for each unit of its error bar
    is_relative: bool = False  # then the margins of a number are those of its logarithm
    uneven: UnevenNoise | None = None  # if set, it takes the place of any `noise` but 0
    curve: CurveFit | None = None  # of a law, whose own band then adds the noise
    isolates_a_row: bool = False  # then a training row could be worked out from the loadings

    def describe(self, link: Link) -> str:
        what = "the probability" if link.gives_probability else "the expected count"
        if isinstance(link, CauseHazards):
            what = "the cumulative incidence"
        if isinstance(link, Identity):
            size = "a fixed share of the value" if self.is_relative else "of one size in all rows"
            if self.sigma:
                size = f"that of its error bar, {self.sigma!r}, or without one that of all rows"
            size = self.uneven.describe() if self.uneven else f"be {size}"
            if self.curve and not self.sigma:
                size = f"be {replace(self.curve.noise, per_error_bar=None)}"
            what = f"a new measurement, whose noise is taken to {size}"
        return f"The 95% intervals are for {what}. They come from {self.source}.{self.outlier_note}"

    @property
    def outlier_note(self) -> str:
        factor = self.curve.noise.widening(0.95) if self.curve else 1.0
        text = f" The chance of an outlier widens a measurement's interval {factor:.1f} times."
        return text * (round(factor, 1) > 1)

    def margins(self, X: np.ndarray, against: np.ndarray) -> np.ndarray:
        """Of the difference between each row's one output and that of the one row `against`."""
        change = term_values(self.terms, X) - term_values(self.terms, against)
        return np.linalg.norm(change @ self.loadings[:, 0], axis=1)

    def ends(
        self, link: Link, X: np.ndarray, output: np.ndarray, bars: float | np.ndarray = 0.0
    ) -> np.ndarray:
        """The lows and the highs, in the shape of the probabilities or else of the predictions.

        `bars` are the error bars of new measurements: NaN for none, or 0 for the model's own value.
        """
        count = 1 + len(X) * max(len(self.loadings), self.loadings[0].size) // _CELLS_AT_ONCE
        arrays = X, output, np.broadcast_to(bars, len(X))
        parts = zip(*(np.array_split(array, count) for array in arrays), strict=True)
        with np.errstate(all="ignore"):
            return np.concatenate([self._ends(link, *part) for part in parts], axis=1)

    def _ends(self, link: Link, X: np.ndarray, output: np.ndarray, bars: np.ndarray) -> np.ndarray:
        errors = np.tensordot(term_values(self.terms, X), self.loadings, 1)
        if isinstance(link, LogOdds | Softmax):
            of_classes = _class_ends(Multinomial.with_reference(output), errors)
            return of_classes if isinstance(link, Softmax) else of_classes[..., 1]
        if isinstance(link, CauseHazards):  # by the delta method, on the log-log scale
            doubt = np.linalg.norm(
                np.einsum("nk,nkr->nr", link.path.gradient(output), errors), axis=1
            )
            ranks, risks, _ = link.forecast(output)
            return np.sign(np.asarray(risks)) * -np.expm1(-np.exp(ranks + np.outer([-1, 1], doubt)))
        doubt = np.linalg.norm(errors[:, 0], axis=1)
        if curve := self.curve:
            return curve.band(
                X, of_curve=not bars.any(), sigma=bars, errors=doubt / curve.reach()
            ).T
        if self.uneven and bars.any():
            return self.uneven.ends(output, doubt)
        noise = np.where(np.isnan(bars), self.noise, bars * self.noise_by_sigma)
        steps = np.outer([-1, 1], np.hypot(doubt / (output if self.is_relative else 1), noise))
        ends = np.sort(output * np.exp(steps), axis=0) if self.is_relative else output + steps
        risks = link.forecast(ends).probability
        return link.prediction(ends) if risks is None else risks


def derivative(formula: Formula, size: float) -> Formula:
    """In the logarithm of the constants that have this size."""
    up, down = (
        [n * factor if isinstance(n, float) and abs(n) == size else n for n in formula._program]
        for factor in (1 + _STEP, 1 - _STEP)
    )
    return Formula(("div", "sub", *up, *down, 2 * _STEP), formula.columns)


def root_of(covariance: np.ndarray) -> np.ndarray:
    """root @ root.T is the covariance. It is taken from the correlations, as units may differ."""
    sizes = np.sqrt(covariance.diagonal().clip(0))
    safe = np.where(sizes > 0, sizes, 1)
    variances, axes = np.linalg.eigh(covariance / safe / safe[:, None])
    return sizes[:, None] * axes * np.sqrt(variances.clip(0))


def _class_ends(scores: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """By the delta method, on the log-odds of each class against all others."""
    errors, ends = np.pad(errors, [(0, 0), (1, 0), (0, 0)]), np.empty((2, *scores.shape))
    for code in range(scores.shape[1]):
        others = np.where(np.arange(scores.shape[1]) == code, -np.inf, scores)
        of_others = np.einsum("nk,nkr->nr", softmax(others, axis=1), errors)
        steps = np.outer([-1, 1], np.linalg.norm(errors[:, code] - of_others, axis=1))
        ends[..., code] = expit(scores[:, code] - logsumexp(others, axis=1) + steps)
    return ends
