"""The scores of a model of survival. The chance of being censored is that of the scored rows.

Their shortcuts rest on each row's influence: the derivative in the logarithm of its weight.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpq.engine._concordance import pairs_as_first, pairs_as_second
from gpq.engine.likelihoods._cox import Cox, StratifiedCox, survival_array
from gpq.engine.likelihoods._families import Likelihood
from gpq.service._records import Facts
from gpq.service.outcomes._outcome import (
    Forecast,
    Rescoring,
    brier_metric,
    first_order,
    likelihood_slope,
    share_metric,
    slope_metric,
    slope_shortcut,
)
from gpq.service.outcomes._risk_sets import RiskSets, has_happened, shares_by_risk_group
from gpq.service.study._dataset import Observed

_FARTHEST = 30.0  # a log cumulative hazard beyond it is a risk of 0 or 1


def times_and_events(seen: Observed) -> np.ndarray:
    return survival_array(np.asarray(seen.events), seen.values, seen.entries)


def has_risks(seen: Observed) -> bool:
    """Start–stop rows have none to score, as their values were not known at time 0."""
    return seen.subjects is None


def _log_hazard(said: Forecast) -> np.ndarray:
    return said.output if said.log_hazard is None else said.log_hazard


class _Pairs(NamedTuple):
    """A pair weighs `first` of the row with the event, times `second` of the other."""

    y: np.ndarray
    first: np.ndarray
    second: np.ndarray
    powers: tuple[int, int] = (0, 0)  # of the inverse chance of being observed, in each


def _harrells_pairs(seen: Observed) -> Iterator[_Pairs]:
    y = times_and_events(seen)
    if seen.competing is not None and has_risks(seen):
        y["time"][seen.competing > 0] = math.inf  # they never have the event, as in Wolbers's C
    yield _Pairs(y, seen.counts, seen.counts)


def _unos_pairs(seen: Observed) -> Iterator[_Pairs]:
    sets, y, counts = RiskSets(seen), times_and_events(seen), seen.counts
    inverse = sets.inverse_chances() * (not sets.is_cut_short)
    first = has_happened(seen) * counts * inverse
    if seen.competing is None:
        yield _Pairs(y, first * inverse, counts, (2, 0))
        return
    # From its competing event on, a row stays in every pair, with the weight that it had then.
    has_left = seen.competing > 0
    before = np.nextafter(seen.values, -math.inf)
    yield _Pairs(
        survival_array(y["event"], np.where(has_left, before, seen.values), seen.entries),
        first * inverse,
        counts,
        (2, 0),
    )
    y = survival_array(y["event"], np.where(has_left, math.inf, seen.values), before)
    yield _Pairs(y, first, has_left * counts * inverse, (1, 1))


def _c(is_unos: bool, seen: Observed, said: Forecast) -> float:
    risks = said.output if has_risks(seen) else _log_hazard(said)
    kinds = _unos_pairs(seen) if is_unos else _harrells_pairs(seen)
    ordered, pairs = np.sum([pairs_as_first(p.y, risks, p.second) @ p.first for p in kinds], axis=0)
    return float(min(ordered / pairs, 1)) if pairs > 0 else math.nan


def _c_shortcut(is_unos: bool, seen: Observed, said: Forecast, c: float) -> Rescoring:
    risks = said.output if has_risks(seen) else _log_hazard(said)
    direct, indirect, total = np.zeros(len(risks)), np.zeros(len(risks)), 0.0
    for y, first, second, powers in _unos_pairs(seen) if is_unos else _harrells_pairs(seen):
        sides = first * pairs_as_first(y, risks, second), second * pairs_as_second(y, risks, first)
        for (ordered, pairs), power in zip(sides, powers, strict=True):
            direct += ordered - c * pairs
            indirect += power * (ordered - c * pairs)
            total += pairs.sum() / 2
    return first_order(c, (direct + RiskSets(seen).influence(indirect)) / total)


def _squared_errors(seen: Observed, said: Forecast) -> np.ndarray:
    return (has_happened(seen) - np.asarray(said.probability)) ** 2


def _brier(seen: Observed, said: Forecast) -> float:
    shares = RiskSets(seen).shares_at_horizon()
    return math.nan if shares is None else shares @ _squared_errors(seen, said)


def _brier_shortcut(seen: Observed, said: Forecast, brier: float) -> Rescoring:
    sets = RiskSets(seen)
    parts = np.asarray(sets.shares_at_horizon()) * _squared_errors(seen, said)
    return first_order(brier, parts + sets.influence(parts))


class _ComplementaryLogLog(Likelihood):
    """y is 1 with the chance 1 − exp(−eᶻ), and otherwise 0."""

    def value(self, z: np.ndarray) -> float:
        hazards = self._hazards(z)
        return float(self.shares @ np.where(self.y, -np.log(-np.expm1(-hazards)), hazards))

    def gradient(self, z: np.ndarray) -> np.ndarray:
        hazards = self._hazards(z)
        return self.shares * np.where(self.y, -self._pulls(hazards), hazards)

    def curvature(self, z: np.ndarray) -> np.ndarray:
        pulls = self._pulls(hazards := self._hazards(z))
        return self.shares * np.where(self.y, pulls * (pulls + hazards - 1), hazards)

    def best_constant(self) -> float:
        return math.log(-math.log1p(-self.shares @ self.y))

    @staticmethod
    def _hazards(z: np.ndarray) -> np.ndarray:
        return np.exp(z.clip(-_FARTHEST, _FARTHEST))

    @staticmethod
    def _pulls(hazards: np.ndarray) -> np.ndarray:
        return hazards * np.exp(-hazards) / -np.expm1(-hazards)


def _is_of_incidence(seen: Observed) -> bool:
    """Whether the slope is of the cumulative incidence at the horizon, and not of the hazard.

    Fine and Gray's slope would average over time, and so miss 1 for a true model.
    """
    return seen.competing is not None and bool(seen.horizon) and has_risks(seen)


def _slope(seen: Observed, said: Forecast, folds: np.ndarray | None = None) -> float:
    """A hazard's is stratified by any `folds`, since each fold's model has an arbitrary offset."""
    if _is_of_incidence(seen):
        found, happened = shares_by_risk_group(seen, said.output), has_happened(seen)
        if found is None or not np.ptp(happened[found[0] > 0]):
            return math.nan
        return likelihood_slope(
            _ComplementaryLogLog(happened, len(happened) * found[0]), said.output
        )
    y = times_and_events(seen)
    if not y["event"].any():
        return math.nan
    loss = Cox(y, seen.counts) if folds is None else StratifiedCox(y, seen.counts, folds)
    return likelihood_slope(loss, _log_hazard(said))


def _slope_shortcut(seen: Observed, said: Forecast, _slope: float) -> Rescoring:
    if not (_is_of_incidence(seen) and (found := shares_by_risk_group(seen, said.output))):
        cox = Cox(times_and_events(seen), seen.counts)
        return slope_shortcut(cox, _log_hazard(said), np.argsort(-seen.values))
    shares, groups = found

    def with_censoring(parts: np.ndarray) -> np.ndarray:
        for rows, sets in groups:
            of_its_size = parts[rows].sum() * seen.counts[rows] / seen.counts[rows].sum()
            parts[rows] += sets.influence(parts[rows]) + of_its_size
        return parts

    loss = _ComplementaryLogLog(has_happened(seen), len(shares) * shares)
    return slope_shortcut(loss, said.output, np.arange(len(shares)), with_censoring)


METRICS = (
    share_metric(
        name="c",
        label="C",
        meaning=(
            "C is Harrell's concordance: how often, of two rows, the one with the higher "
            "prediction has the event first. Chance gives 0.5."
        ),
        function=partial(_c, False),
        shortcut=partial(_c_shortcut, False),
    ),
    share_metric(
        name="uno_c",
        label="Uno's C",
        meaning="Uno's C corrects it for censoring.",
        applies=has_risks,
        on_front=False,
        function=partial(_c, True),
        shortcut=partial(_c_shortcut, True),
    ),
    brier_metric(function=_brier, shortcut=_brier_shortcut, applies=has_risks),
    replace(slope_metric(_slope, of_folds=_slope), shortcut=_slope_shortcut),
)


def follow_up_facts(seen: Observed) -> Facts:
    """Those that `scoring_sentences` reads."""
    return Facts(
        horizon=seen.horizon,
        competing=seen.competing is not None or None,
        delayed_entry=seen.entries is not None or None,
        start_stop=seen.subjects is not None or None,
    )


def scoring_sentences(facts: Facts) -> Iterator[str]:
    """What the scores mean for this kind of follow-up."""
    if facts.start_stop:
        yield (
            "Subjects have several start–stop rows, whose values were not known at time 0. So "
            "Uno's C, the Brier score and the checks of predicted risks are withheld. C and the "
            "calibration slope compare the hazards of the rows at risk at each event."
        )
        return
    if facts.horizon:
        yield f"The Brier score is at time {facts.horizon:.10g}, and Uno's C up to it."
    if facts.competing:
        slope = "the cumulative incidence at that time" if facts.horizon else "the event's hazard"
        yield (
            "In both kinds of C, a row with a competing event counts as never having the event "
            f"(Wolbers). The calibration slope is that of {slope}."
        )
    if facts.delayed_entry:
        yield "A row is compared with others only after its entry."
