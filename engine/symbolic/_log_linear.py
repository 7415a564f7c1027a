"""The formula for a cost: the exponential of a sum of plain terms."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from gpq.engine._front import FrontPoint
from gpq.engine.expression._program import Program, run
from gpq.engine.symbolic._additive import AdditiveSearch
from gpq.engine.symbolic._least_squares_rows import LeastSquaresRows
from gpq.engine.symbolic._measurements import Measurements
from gpq.engine.symbolic._search import SearchOptions
from gpq.engine.symbolic._selection import straying

_NARROWER = 0.9  # of the noise at the target's geometric mean. With no such test, Dow lost 0.03
_PROMISING = 0.98  # the same with the terms at hand, for the search to be worth its time
_TIME_SHARE = 0.15  # of what is left of `max_seconds`
_SKEWED = 0.5  # below this skewness, a target's logarithm is nearly the target


def log_linear(
    measurements: Measurements, options: SearchOptions, plain: AdditiveSearch[FrontPoint]
) -> Iterator[tuple[Program, float]]:
    """exp(a sum of plain terms) and its risk, if the noise is clearly a share of the target.

    `plain` is the finished search for the target itself.
    """
    data, known = measurements.data, options.knowledge
    is_allowed = options.grammar == "auto" and "exp" in options.functions
    is_suited = measurements.has_plain_loss and known.is_positive
    if not (
        is_allowed and is_suited and np.average(data.z.values**3, weights=data.weights) > _SKEWED
    ):
        return
    options = replace(
        options, max_size=options.max_size - 1, knowledge=replace(known, is_positive=False)
    )
    logarithms = replace(data, y=np.log(data.y))
    scale, at_hand = (
        math.exp(logarithms.z.mean),
        [*dict.fromkeys([*plain.best.terms, *plain.linear])],
    )
    search = AdditiveSearch(LeastSquaresRows(logarithms, options), options)
    if not math.sqrt(search.error_of(at_hand)) * scale < _PROMISING * math.sqrt(
        plain.error_of(at_hand)
    ):
        return
    search.complete(_TIME_SHARE)
    if not math.sqrt(search.error()) * scale < _NARROWER * math.sqrt(plain.error()):
        return
    exponent = list(search.ranked([search.best])[0][0].expression._program)
    # That gives the median, so the intercept is moved until the mean is right.
    actual, fitted = (logsumexp(z, b=data.weights) for z in (logarithms.y, run(exponent, data.X)))
    place = next(place for place, node in enumerate(exponent) if node != "add")
    if place and isinstance(intercept := exponent[place], float):
        exponent[place] = intercept + float(actual - fitted)
        program = ("exp", *exponent)
        yield program, straying(program, measurements, options.settings)
