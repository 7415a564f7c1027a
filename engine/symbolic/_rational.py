"""A ratio of polynomials that fits every row, found without a search.

If t = P/Q, then P - t·Q = 0, which is linear in the coefficients of both. They are the null vector
of a matrix of monomials.
"""

import math
from itertools import combinations_with_replacement, product
from operator import add, itemgetter, sub

import numpy as np

from gpq.engine.expression._program import Program, Variable, sum_of_parts, weighted
from gpq.engine.symbolic._atoms import monomial

_ROWS, _MOST_UNKNOWNS, _HIGHEST_DEGREE = 200, 0.75, 10  # the second is a share of the rows
_MOST_TERMS, _CANCELLED = 24, 1e-7
# Singular values, of columns of length 1. A smooth curve's smallest ones also approach rounding as
# the degree rises, but gradually, and a null vector stands apart from the next.
_ROUNDING, _LEAST_GAP = 1e-13, 1e3

Polynomial = dict[tuple[int, ...], float]  # each term's exponents, and its coefficient


def exact_ratio(X: np.ndarray, t: np.ndarray) -> Program | None:
    """Of the lowest degree that has one: a polynomial, or a ratio of two."""
    X, t, width = X[:_ROWS], t[:_ROWS], X.shape[1]
    powers = [(0,) * width]
    for degree in range(1, _HIGHEST_DEGREE + 1):
        for columns in combinations_with_replacement(range(width), degree):
            powers.append(tuple(map(columns.count, range(width))))
        sizes = [n for n in (1, len(powers)) if len(powers) + n <= _MOST_UNKNOWNS * len(X)]
        if not sizes:
            break
        with np.errstate(all="ignore"):
            terms = np.prod(X[:, None] ** np.array(powers), axis=2)
            designs = (np.hstack([terms, -t[:, None] * terms[:, :size]]) for size in sizes)
            weights = next((w for w in map(_null_vector, designs) if w is not None), None)
        if weights is not None:
            above, below = (
                {power: w for power, w in zip(powers, part.tolist(), strict=False) if w}
                for part in np.split(weights, [len(powers)])
            )
            is_short = above and below and len(above) + len(below) <= _MOST_TERMS
            return _written(above, below) if is_short else None
    return None


def _null_vector(design: np.ndarray) -> np.ndarray | None:
    """With 0 for each entry that is no more than its rounding error, and 1 for the last other."""
    scales = np.abs(design).mean(axis=0)
    design = design / scales
    design /= np.abs(design).max(axis=1, keepdims=True)
    lengths = np.linalg.norm(design, axis=0)
    if not (np.isfinite(design).all() and lengths.all()):
        return None
    design = design / lengths
    *_, second, least = np.linalg.svd(design, compute_uv=False)
    if least > _ROUNDING or second < _LEAST_GAP * least:
        return None
    vector = np.linalg.svd(design, full_matrices=False).Vh[-1]
    is_kept = np.abs(vector) > math.sqrt(_LEAST_GAP) * max(least, 1e-16) / second
    if not is_kept.any():
        return None
    vector[~is_kept] = 0
    vector[is_kept] = np.linalg.svd(design[:, is_kept], full_matrices=False).Vh[-1]
    vector /= scales * lengths
    return vector / vector[is_kept][-1]


def _written(above: Polynomial, below: Polynomial) -> Program:
    """With those terms divided out that leave fewer above the line."""
    whole: Polynomial = {}
    while True:
        offers = []
        for (top, a), (bottom, b) in product(above.items(), below.items()):
            if min(power := tuple(map(sub, top, bottom))) >= 0:
                rest = dict(above)
                for each, weight in below.items():
                    _add(rest, tuple(map(add, each, power)), -a / b * weight)
                offers.append((power, a / b, rest))
        best = min(offers, key=lambda offer: len(offer[2]), default=None)
        if not best or len(best[2]) >= len(above):
            parts = [("div", *_sum(above), *_sum(below))] if above else []
            return sum_of_parts([_sum(whole), *parts] if whole else parts)
        whole[best[0]], above = whole.get(best[0], 0.0) + best[1], best[2]


def _sum(polynomial: Polynomial) -> Program:
    """Around another origin of each column for which that leaves fewer terms."""
    bases: list[Program] = [(Variable(j),) for j in range(len(next(iter(polynomial))))]
    for j, base in enumerate(bases):
        top = max(polynomial, key=itemgetter(j))
        below = polynomial.get((*top[:j], top[j] - 1, *top[j + 1 :]), 0.0)
        origin = -below / polynomial[top] / max(top[j], 1)
        if len(moved := _moved(polynomial, j, origin)) < len(polynomial) - 1:
            polynomial, bases[j] = moved, ("sub", *base, origin)
    return sum_of_parts(
        [weighted(w, monomial(*zip(bases, power, strict=True))) for power, w in polynomial.items()]
    )


def _moved(polynomial: Polynomial, column: int, origin: float) -> Polynomial:
    """In powers of the column's distance from the origin."""
    moved: Polynomial = {}
    for power, weight in polynomial.items():
        for k in range((n := power[column]) + 1):
            key = (*power[:column], k, *power[column + 1 :])
            _add(moved, key, weight * math.comb(n, k) * origin ** (n - k))
    return moved


def _add(polynomial: Polynomial, power: tuple[int, ...], weight: float) -> None:
    if abs(total := polynomial.pop(power, 0.0) + weight) > _CANCELLED * abs(weight):
        polynomial[power] = total
