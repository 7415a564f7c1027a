"""A ratio of polynomials that fits every row, found without a search.

If t = P/Q, then P - t·Q = 0, which is linear in the coefficients of both. They are the null vector
of a matrix of monomials.
"""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import combinations_with_replacement, count

import numpy as np

from gpq.engine.expression._program import Program, Variable, weighted
from gpq.engine.symbolic._atoms import monomial

_ROWS, _MOST_UNKNOWNS, _HIGHEST_DEGREE = 200, 0.75, 10  # the second is a share of the rows
_MOST_TERMS = 12
# Singular values, of columns of length 1. A smooth curve's smallest ones also approach rounding as
# the degree rises, but gradually, and a null vector stands apart from the next.
_ROUNDING, _LEAST_GAP = 1e-13, 1e3


def exact_ratios(X: np.ndarray, t: np.ndarray) -> Iterator[Program]:
    """For the lowest degree that has any: a polynomial, or a ratio of two."""
    X, t, powers = X[:_ROWS], t[:_ROWS], [np.zeros(X.shape[1], int)]
    for degree in count(1):
        for columns in combinations_with_replacement(range(X.shape[1]), degree):
            powers.append(np.bincount(columns, minlength=X.shape[1]))
        with np.errstate(all="ignore"):
            above = np.prod(X[:, None] ** np.array(powers), axis=2)
            n_tried = 0
            for below in above[:, :1], above:
                design = np.hstack([above, -t[:, None] * below])
                if design.shape[1] > _MOST_UNKNOWNS * len(X) or degree > _HIGHEST_DEGREE:
                    break
                n_tried += 1
                if (weights := _null_vector(design)) is not None:
                    parts = np.split(weights, [len(powers)])
                    if all(map(np.any, parts)) and np.count_nonzero(weights) <= _MOST_TERMS:
                        yield "div", *_sum(parts[0], powers), *_sum(parts[1], powers)
                    return
        if not n_tried:
            return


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


def _sum(weights: np.ndarray, powers: list[np.ndarray]) -> Program:
    terms = (
        weighted(weight, monomial(*(((Variable(j),), p) for j, p in enumerate(each.tolist()))))
        for weight, each in zip(weights.tolist(), powers, strict=False)
        if weight
    )
    return reduce(lambda total, term: ("add", *total, *term), terms)
