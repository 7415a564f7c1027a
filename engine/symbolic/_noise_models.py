"""The noise models that `loss="auto"` chooses from, and their likelihoods.

Each is a set of weights for the rows, taken from a pilot formula, so that every formula is fitted
under it by plain least squares. An outlier has a weight of 0, and pays for its own value.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product, starmap
from operator import itemgetter

import numpy as np

from gpq.engine._curve_fit import NoiseKind
from gpq.engine._scores import log_ratios, relative_floor
from gpq.engine.expression._program import Program, run
from gpq.engine.likelihoods._families import (
    HuberResiduals,
    RelativeResiduals,
    Residuals,
    residuals_of,
)
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows
from gpq.engine.symbolic._law_prior import Prior

# The prior, in nats beside even noise. benchmarks/bands.py counts the right choices.
_RELATIVE_NATS, _OUTLIER_NATS = 1.5, 2.0  # the second is for each
_POWER_NATS = {0.25: 4.5, 0.5: 2.0, 0.75: 4.5, 1.5: 5.0}  # counts have the power ½
_POISSON_NATS = -4.0  # whole numbers that scatter by their square root are seldom anything else
_COUNTS_SPAN = 8  # over a smaller factor, even noise can have that size by chance
_END_ROW_NATS = 3.0  # a miss at the end of a range is more often the formula's fault
_MOST_OUTLIERS, _FEW_OUTLIERS = 0.15, 3  # a share of the rows, and a number
SPARE_ROWS = 6  # beyond the constants, to tell anything of the noise
_EXACT = 1e-18  # a smaller error is rounding, and no noise


@dataclass(frozen=True, kw_only=True)
class NoiseModel:
    kind: NoiseKind = "even"
    power: float = 0.0
    pilot: Program = ()
    floor: float = 0.0  # of the pilot's size, in a power
    reach: float = math.inf  # a row that the pilot misses by more is an outlier
    nats: float = 0.0  # of the prior
    # On the sample, a row's negative log-likelihood is share·log(error)/2 + offset.
    share: float = 1.0
    offset: float = 0.0

    @property
    def key(self) -> tuple[NoiseKind, float, float]:
        """Models that differ only in their pilots have the same."""
        return self.kind, self.power, self.share

    @property
    def is_plain(self) -> bool:
        return self.kind == "even" and self.reach == math.inf

    def misfit(self, error: float) -> float:
        return self.share * math.log(error) / 2 + self.offset

    def misses(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Of the pilot, on the scale on which the noise is even."""
        values = run(self.pilot, X)
        with np.errstate(all="ignore"):
            if self.kind == "relative":
                return np.abs(log_ratios(values, y, self.floor))
            return np.abs(values - y) / self.sizes(X)

    def sizes(self, X: np.ndarray) -> np.ndarray:
        """Of each row's noise under a power, up to a factor."""
        if self.kind != "power":
            return np.ones(len(X))
        return np.hypot(np.nan_to_num(run(self.pilot, X)), self.floor) ** self.power

    def loss(self, X: np.ndarray, y: np.ndarray, counts: np.ndarray | None) -> Residuals:
        sizes = self.sizes(X)
        weights = ((sizes.min() / sizes) ** 2).clip(1e-200) * (1 if counts is None else counts)
        if self.reach < math.inf:
            weights *= self.misses(X, y) <= self.reach
        return residuals_of(y, weights, "relative" if self.kind == "relative" else "squared")


class _RelativeHuber(RelativeResiduals, HuberResiduals):
    pass


class NoiseChoice:
    """On a sample whose rows have these `counts`."""

    def __init__(
        self, X: np.ndarray, y: np.ndarray, counts: np.ndarray, n_rows: float, may_reject: bool
    ) -> None:
        self._X, self._y, self._shares = X, y, counts / counts.sum()
        self._n_rows, self._may_reject, self._floor = n_rows, may_reject, relative_floor(y)
        self.even = NoiseModel(), FitRows(X, NoiseModel().loss(X, y, counts))
        self._unit = float(self._shares @ np.log(self.even[1].loss.roots / np.sqrt(self._shares)))
        self.relative = self._scored(
            NoiseModel(kind="relative", power=1.0, floor=self._floor, nats=_RELATIVE_NATS)
        )
        is_varied = np.ptp(X, axis=0) > 0
        is_end = (X.min(axis=0) == X) | (X.max(axis=0) == X)
        self._is_at_an_end = (is_end & (is_end.sum(axis=0) <= 2) & is_varied).any(axis=1)

    def likeliest(
        self, pilots: Sequence[ConstantFit], prior: Prior
    ) -> list[tuple[float, NoiseModel, FitRows]]:
        """The noise models that these formulas suggest, each with its least nats, least first."""
        found: dict[object, tuple[float, NoiseModel, FitRows]] = {}
        for pilot in pilots:
            of_formula = prior.structure_nats(pilot.program)
            for noise, fit in self._refits(pilot):
                nats = self._n_rows * noise.misfit(fit.error) + noise.nats + of_formula
                nats += fit.precision_nats(self._n_rows) if fit.is_sound else math.inf
                if noise.key not in found or nats < found[noise.key][0]:
                    found[noise.key] = nats, noise, fit.rows
        return sorted(found.values(), key=itemgetter(0))

    def rows_under(self, noise: NoiseModel) -> FitRows:
        """For a model that `likeliest` gave."""
        lasting = dict([self.even, self.relative])
        return lasting.get(noise) or FitRows(self._X, noise.loss(self._X, self._y, self._shares))

    def _refits(self, fit: ConstantFit) -> Iterator[tuple[NoiseModel, ConstantFit]]:
        yield self.even[0], (even := fit.on(self.even[1]).polished())
        if len(self._y) < len(fit.free) + SPARE_ROWS:
            return
        yield self.relative[0], (relative := fit.on(self.relative[1]).polished())
        if not _EXACT < even.error < math.inf or relative.error == math.inf:
            return
        noise, rows = self._scored(self._likeliest_power([even, relative]))
        yield noise, even.on(rows).polished()
        for plain, start in (self.even[0], even), (self.relative[0], relative):
            if self._may_reject and (rejecting := self._with_outliers(plain, start)):
                noise, rows = self._scored(rejecting)
                yield noise, ConstantFit(noise.pilot, fit.free, rows, fit.bounds).polished()

    def _likeliest_power(self, fits: list[ConstantFit]) -> NoiseModel:
        y = self._y
        may_be_counts = 0 < _COUNTS_SPAN * (y.min() + 1) <= y.max() and not (y % 1).any()
        floor = max(self._floor, float(np.abs(y).min()) / 2, float(may_be_counts))

        def scored(fit: ConstantFit, power: float) -> tuple[float, NoiseModel]:
            sizes = np.log(np.hypot(fit.predictions, floor))
            middle = float(self._shares @ sizes)
            misses = (fit.predictions - y) / np.exp(power * (sizes - middle)) / y.std()
            spread, prior = float(np.log(self._shares @ misses**2 + 1e-300)) / 2, _POWER_NATS[power]
            if may_be_counts and power == 0.5:
                excess = spread + math.log(y.std()) - middle / 2  # over Poisson's, as a logarithm
                prior = min(prior, _POISSON_NATS + (self._n_rows - len(fit.free)) * excess**2)
            noise = NoiseModel(
                kind="power", power=power, pilot=fit.program, floor=floor, nats=prior
            )
            return self._n_rows * spread + prior, noise

        with np.errstate(all="ignore"):
            return min(starmap(scored, product(fits, _POWER_NATS)), key=itemgetter(0))[1]

    def _with_outliers(self, plain: NoiseModel, fit: ConstantFit) -> NoiseModel | None:
        """Rejecting the likeliest number of the rows that Huber's fit misses most, if any pay."""
        kind = _RelativeHuber if plain.kind == "relative" else HuberResiduals
        robust = FitRows(self._X, kind(fit.loss.y, fit.loss.roots, fit.loss.floor))
        noise = replace(plain, pilot=fit.on(robust).polished().program)
        misses, n_rows = noise.misses(self._X, self._y), len(self._y)
        most = min(int(_MOST_OUTLIERS * n_rows), n_rows - len(fit.free) - SPARE_ROWS)
        misses = np.sort(misses)[::-1]
        if most < 1 or not 0 < misses[most] < misses[0] < math.inf:
            return None
        sizes, counts = misses / misses[0], np.arange(most + 1)
        variances = np.cumsum(sizes[::-1] ** 2)[::-1][: most + 1] / (n_rows - counts)
        nats = (n_rows - counts) * (1 + np.log(math.tau * variances + 1e-300)) / 2
        nats[1:] += np.cumsum(_outlier_nats(sizes[:most], n_rows))
        # If as many as may be should go, they are no stray rows, and the formula is at fault.
        if not 0 < (count := int(nats.argmin())) < max(most, _FEW_OUTLIERS + 1):
            return None
        reach = math.sqrt(misses[count - 1]) * math.sqrt(misses[count])
        return replace(noise, reach=reach)

    def _scored(self, noise: NoiseModel) -> tuple[NoiseModel, FitRows]:
        """With the terms that make its likelihood comparable to that of even noise."""
        loss = noise.loss(self._X, self._y, self._shares)
        kept = loss.roots > 0
        share = float(self._shares[kept].sum())
        slopes = loss.linear_roots[kept] / np.sqrt(self._shares[kept] / share)
        offset = self._unit - float(self._shares[kept] @ np.log(slopes))
        offset -= (1 - share) * (1 + math.log(math.tau * len(kept))) / 2
        if not kept.all():
            misses = np.abs(run(noise.pilot, self._X) - self._y)[~kept]
            nats = _outlier_nats(np.sort(misses)[::-1], len(kept)).sum()
            offset += (nats + _END_ROW_NATS * self._is_at_an_end[~kept].sum()) / len(kept)
        share = share if not kept.all() else 1.0
        return replace(noise, share=share, offset=float(offset)), FitRows(self._X, loss)


def _outlier_nats(misses: np.ndarray, n_rows: int) -> np.ndarray:
    """To say which row each is, and its value among those within twice its miss."""
    places = np.log(n_rows / (1 + np.arange(len(misses))))
    return _OUTLIER_NATS + places + np.log(4 * math.e * misses)
