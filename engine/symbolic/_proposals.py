"""Formulas that no small step leads to: sums of two or three atoms, and a wave."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from gpq.engine.expression._program import Program, run, weighted_sum
from gpq.engine.symbolic._atoms import Atoms
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows
from gpq.engine.symbolic._refining import OFF_ROUND

_MOST_PAIRED, _PAIRS = 700, 8  # atoms, the shortest; and the pairs that are offered
_MOST_TRIPLED, _MOST_THIRDS = 160, 50
_COLLINEAR, _NEARLY_EXACT = 1e-9, 1e-10
_RADIANS = np.arange(-16.0, 17.0)  # by which a phase changes from the middle of a range to its end
_LEAST_POWER = 0.35  # a share of the residuals' squares, which a wave has to explain


def best_pairs(atoms: Atoms, rows: FitRows, n_rows: float) -> Iterator[Program]:
    """The sums of a constant and two atoms that should pay best, of all that there are."""
    chosen = np.argsort(atoms.nats, kind="stable")[:_MOST_PAIRED]
    left = _left_by_pairs(_without(_centred(atoms, chosen, rows)))
    nats = n_rows / 2 * np.log(left) + atoms.nats[chosen] + atoms.nats[chosen, None]
    partners = nats.argmin(axis=1)
    for first in np.argsort(nats[np.arange(len(nats)), partners])[:_PAIRS]:
        yield _fitted_sum(atoms, chosen[[first, partners[first]]], rows)


def exact_triples(atoms: Atoms, rows: FitRows) -> Iterator[Program]:
    """Sums of a constant and three short atoms that may fit every row."""
    chosen = np.argsort(atoms.nats, kind="stable")[:_MOST_TRIPLED]
    z = _centred(atoms, chosen, rows)
    for third in range(1, min(len(chosen), _MOST_THIRDS)):
        left = _left_by_pairs(_without(z[third + 1 :], z[third]))
        if left.min(initial=1) < _NEARLY_EXACT:
            pair = np.array(np.unravel_index(left.argmin(), left.shape)) + third + 1
            yield _fitted_sum(atoms, chosen[[third, *pair]], rows)


def _centred(atoms: Atoms, chosen: np.ndarray, rows: FitRows) -> np.ndarray:
    """The weighted atoms, and after them the target."""
    loss = rows.linearised.loss
    z = np.vstack([atoms.values[chosen], loss.y]) * loss.roots
    ones = loss.roots / np.linalg.norm(loss.roots)
    return z - np.outer(z @ ones, ones)


def _without(z: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
    """Orthogonal to a known vector, and of length 1."""
    z = z if known is None else z - np.outer(z @ known / (known @ known), known)
    return z / np.linalg.norm(z, axis=1)[:, None]


def _left_by_pairs(z: np.ndarray) -> np.ndarray:
    """The share of the last vector's squares that each pair of the others leaves, at least."""
    shared, pulls = z[:-1] @ z[:-1].T, z[:-1] @ z[-1]
    own = 1 - shared**2
    left = np.abs(1 - pulls[:, None] ** 2 - (pulls - shared * pulls[:, None]) ** 2 / own)
    left += 1e-14 / own  # rounding
    return np.where(np.triu(own > _COLLINEAR) & (left < math.inf), left, math.inf)


def _fitted_sum(atoms: Atoms, chosen: np.ndarray, rows: FitRows) -> Program:
    loss = rows.linearised.loss
    design = np.vstack([np.ones(len(loss.y)), atoms.values[chosen]]) * loss.roots
    intercept, *weights = np.linalg.lstsq(design.T, loss.y * loss.roots)[0]
    return weighted_sum(
        intercept, weights / atoms.sizes[chosen], [atoms.programs[k] for k in chosen]
    )


def with_waves(fit: ConstantFit, bases: Sequence[Program]) -> Iterator[Program]:
    """Plus the peak of the residuals' periodogram, for a phase that is linear in each of a pair."""
    roots = fit.loss.linear_roots
    misses = (fit.loss.y - fit.predictions) * (roots / roots.max()) ** 2
    for x, z in combinations(bases, 2):
        values = np.array([run(x, fit.X), run(z, fit.X)])
        halves = np.ptp(values, axis=1) / 2
        if not halves.all():
            continue
        (m, n), (s, t) = (values.min(axis=1) + halves).tolist(), halves.tolist()
        u, v = (values[0] - m) / s, (values[1] - n) / t
        of_u, of_v, of_both = (np.exp(-1j * np.outer(_RADIANS, w)) for w in (u, v, u * v))
        rising = _RADIANS >= 0
        sums = (of_u[rising, None] * of_v * misses) @ of_both.T
        peak = np.unravel_index(np.abs(sums).argmax(), sums.shape)
        amplitude = 2 * abs(sums[peak]) / len(u)
        if amplitude**2 / 2 > _LEAST_POWER * np.mean(misses**2):
            a, b, c = (
                _RADIANS[rising][peak[0]] / s,
                _RADIANS[peak[1]] / t,
                _RADIANS[peak[2]] / s / t,
            )
            shift = math.remainder(np.angle(sums[peak]) - a * m - b * n + c * m * n, math.tau)
            weights = np.array([a - c * n, b - c * m, c]) * OFF_ROUND + 1e-9 / halves.max()
            for name, turn in ("cos", 0.0), ("sin", math.pi / 2):
                phase = weighted_sum(shift + turn, weights.tolist(), [x, z, ("mul", *x, *z)])
                yield "add", *fit.program, "mul", float(amplitude), name, *phase
