"""The systems that have one fitted constant less: by a tie, a round number or a dropped term."""

import math
from collections.abc import Iterator
from itertools import combinations
from operator import itemgetter

import numpy as np

from gpq.engine.dynamics._equations import Equations, Flux
from gpq.engine.dynamics._shooting import SystemFit

_NEAR = 4.0  # standard errors, beyond which nothing is tried
_PRECISE = 0.1  # a weight with a larger error is not taken for 1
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
        if small.term.shape != large.term.shape or abs(large.weight) >= (_MOST_SHARE + 0.5) * abs(small.weight):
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
        if fit.covariance[a, a] < _PRECISE**2:
            distance, fluxes = _moved(fit, {a: 1}, one := math.copysign(1.0, layout.values[a]))
            fluxes[j] = fluxes[j]._replace(weight=one, is_round=True)
            yield distance, tuple(fluxes)
    for shape, term in layout.terms.items():
        for k in filter(term.is_exponent, range(len(term.free))):
            a = layout.firsts[shape] + k
            if 2 < abs(whole := float(round(layout.values[a]))) < 10:
                distance, fluxes = _moved(fit, {a: 1}, whole)
                fixed = (f._replace(term=f.term.fixing(k, whole)) if f.term.shape == shape else f for f in fluxes)
                yield distance, tuple(fixed)
