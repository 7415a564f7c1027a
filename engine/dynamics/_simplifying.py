"""The systems that have one fitted constant less: by a tie, a round number or a dropped term."""

import math
from collections.abc import Iterator
from itertools import combinations
from operator import itemgetter

import numpy as np

from gpq.engine.dynamics._criterion import SystemFit
from gpq.engine.dynamics._equations import Equations, Flux, merged

_NEAR = 4.0  # standard errors, beyond which nothing is tried
# The largest error at which a weight is taken for 1. Units make most weights arbitrary, but not
# that of a column which is itself the rate, as a velocity is.
_PRECISE, _PRECISE_OF_A_RATE = 0.02, 0.1
_MOST_SHARE = 3  # of a stoichiometry

_Simpler = Iterator[tuple[float, Equations]]  # with the standard errors by which a constant moves


def simpler_systems(fit: SystemFit) -> list[Equations]:
    """The nearest first, with the other constants where they are expected to move."""
    found = sorted([*_tied(fit), *_rounded(fit)], key=itemgetter(0))
    return [equations for distance, equations in found if distance < _NEAR]


def _moved(fit: SystemFit, factors: dict[int, float], to: float) -> tuple[float, list[Flux]]:
    """If this weighted sum of constants had the value `to`."""
    values, contrast = fit.layout.values, np.zeros(len(fit.covariance))
    contrast[list(factors)] = list(factors.values())
    pull = fit.covariance @ contrast
    variance, gap = max(contrast @ pull, 1e-300), to - contrast @ values
    new = values + pull * gap / variance
    new = np.where(fit.layout.is_positive & (new <= 0), values / 3, new)
    return abs(gap) / math.sqrt(variance), list(fit.layout.equations_at(new.tolist()))


def _tied(fit: SystemFit) -> _Simpler:
    for pair in combinations(enumerate(fit.layout.weighted), 2):
        (a, j), (b, k) = sorted(pair, key=lambda entry: abs(fit.equations[entry[1]].weight))
        small, large = fit.equations[j], fit.equations[k]
        if small.term.shape != large.term.shape or abs(large.weight) >= (_MOST_SHARE + 0.5) * abs(
            small.weight
        ):
            continue
        ratio = round(large.weight / small.weight)
        distance, fluxes = _moved(fit, {b: 1, a: -ratio}, 0)
        shares = tuple(p + ratio * q for p, q in zip(small.shares, large.shares, strict=True))
        fluxes[j] = fluxes[j]._replace(shares=shares)
        yield distance / 2, tuple(fluxes[:k] + fluxes[k + 1 :])


def _rounded(fit: SystemFit) -> _Simpler:
    layout = fit.layout
    for a, j in enumerate(layout.weighted):
        distance, fluxes = _moved(fit, {a: 1}, 0)
        yield distance / 2, tuple(fluxes[:j] + fluxes[j + 1 :])
        term, _, shares, _ = fit.equations[j]
        is_rate = len(term.program) == 1 and term.columns not in [
            (),
            *((i,) for i in np.flatnonzero(shares)),
        ]
        if fit.covariance[a, a] < (_PRECISE_OF_A_RATE if is_rate else _PRECISE) ** 2:
            distance, fluxes = _moved(fit, {a: 1}, one := math.copysign(1.0, layout.values[a]))
            fluxes[j] = fluxes[j]._replace(weight=one, is_round=True)
            yield distance, tuple(fluxes)
    for shape, term in layout.terms.items():
        for k, value in enumerate(term.values):
            a, number = layout.firsts[shape] + k, float(round(value))
            if term.is_exponent(k):  # a plain power is among the usual terms already
                may_be_round = 1 + 2 * (len(term.free) == 1) <= abs(number) < 10
            else:
                may_be_round = abs(number) == 1 and fit.covariance[a, a] < _PRECISE**2
            if may_be_round and all(term.fixing(k, number).free):
                distance, fluxes = _moved(fit, {a: 1}, number)
                moved = next(flux.term for flux in fluxes if flux.term.shape == shape).fixing(
                    k, number
                )
                yield (
                    distance,
                    merged(
                        tuple(
                            f._replace(term=moved) if f.term.shape == shape else f for f in fluxes
                        )
                    ),
                )
