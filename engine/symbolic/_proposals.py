"""Formulas that no small step leads to: a pair of atoms, and a wave over two columns."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from gpq.engine.expression._program import Program, run, weighted_sum
from gpq.engine.symbolic._atoms import Atoms
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows
from gpq.engine.symbolic._refining import OFF_ROUND

_MOST_PAIRED, _PAIRS = 700, 8  # atoms, the shortest; and the pairs that are offered
_COLLINEAR = 1e-9
_RADIANS = np.arange(-16.0, 17.0)  # by which a phase changes from the middle of a range to its end
_LEAST_POWER = 0.35  # a share of the residuals' squares, which a wave has to explain


def best_pairs(atoms: Atoms, rows: FitRows, n_rows: float) -> Iterator[Program]:
    """The sums of a constant and two atoms that should pay best, of all that there are."""
    loss, chosen = rows.linearised.loss, np.argsort(atoms.nats, kind="stable")[:_MOST_PAIRED]
    ones = loss.roots / np.linalg.norm(loss.roots)
    with np.errstate(all="ignore"):
        z = np.vstack([atoms.values[chosen], loss.y]) * loss.roots
        z -= np.outer(z @ ones, ones)
        z /= np.linalg.norm(z, axis=1)[:, None]
        shared, pulls = z[:-1] @ z[:-1].T, z[:-1] @ z[-1]
        own = 1 - shared**2
        left = 1 - pulls[:, None] ** 2 - (pulls - shared * pulls[:, None]) ** 2 / own
        nats = n_rows / 2 * np.log(np.abs(left) + 1e-14 / own) + atoms.nats[chosen]
        nats = np.where(np.triu(own > _COLLINEAR), nats + atoms.nats[chosen, None], math.inf)
    partners = np.nan_to_num(nats, nan=math.inf).argmin(axis=1)
    for first in np.argsort(nats[np.arange(len(nats)), partners])[:_PAIRS]:
        pair = chosen[[first, partners[first]]]
        design = np.vstack([np.ones(len(loss.y)), atoms.values[pair]]) * loss.roots
        intercept, *weights = np.linalg.lstsq(design.T, loss.y * loss.roots)[0]
        yield weighted_sum(
            intercept, weights / atoms.sizes[pair], [atoms.programs[k] for k in pair]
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
