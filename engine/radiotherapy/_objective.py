"""The sum of logistic penalties on equivalent uniform doses, and its derivatives.

With volume fractions v and dose d = A·w, EUD = (Σ vᵢ·dᵢᵃ)^(1/a). A goal costs φ(L) =
log(1 + exp(±n·(L − log eud))) at L = log EUD, with + for "max". With the voxels' shares
pᵢ = vᵢ·dᵢᵃ / Σ v·dᵃ and q = p/d, ∇L = q and ∇²L = (a − 1)·diag(q/d) − a·q·qᵀ.
"""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import expit

from gpq.engine.kernels._compilation import kernel, step
from gpq.engine.radiotherapy._anatomy import Case, Goal

_ONE, _FOUR = np.uint64(1), np.uint64(4)


class SparseColumns(NamedTuple):
    """Column j has `values[starts[j]:ends[j]]` in `rows[starts[j]:ends[j]]`."""

    starts: np.ndarray
    ends: np.ndarray
    rows: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csc_array) -> Self:
        bounds = matrix.indptr.astype(np.uint64)
        rows = np.require(matrix.indices, np.int32, ["C", "W"]).view(np.uint32)
        return cls(bounds[:-1], bounds[1:], rows, np.require(matrix.data, float, ["C", "W"]))

    def take(self, columns: np.ndarray) -> Self:
        return self._replace(starts=self.starts[columns], ends=self.ends[columns])

    def times(self, weights: np.ndarray, n_rows: int) -> np.ndarray:
        """A·w, at no cost for the zeros of w."""
        product = np.zeros(n_rows)
        _add_product(self, weights, product)
        return product

    def transposed_times(self, by_row: np.ndarray) -> np.ndarray:
        product = np.empty(len(self.starts))
        _transposed_product(self, by_row, product)
        return product

    def thinned(self, row_weights: np.ndarray, share: float) -> tuple[Self, np.ndarray]:
        """The entries that matter to Aᵀ·diag(row_weights)·A, and that matrix's diagonal.

        An entry is left out if it adds less than `share` of its column's mean to the diagonal.
        """
        room = int((self.ends - self.starts).sum()) + 1
        bounds = np.zeros(len(self.starts) + 1, np.uint64)
        thin = type(self)(bounds[:-1], bounds[1:], np.empty(room, np.uint32), np.empty(room))
        diagonal = np.empty(len(self.starts))
        _thin(self, row_weights, share, thin, diagonal)
        return thin, diagonal


@kernel
def _add_product(matrix: SparseColumns, weights: np.ndarray, product: np.ndarray) -> None:
    starts, ends, rows, values = matrix
    for column in range(len(starts)):
        weight = weights[column]
        if weight != 0:
            for entry in range(starts[column], ends[column]):
                product[rows[entry]] += weight * values[entry]


@kernel
def _transposed_product(matrix: SparseColumns, by_row: np.ndarray, product: np.ndarray) -> None:
    starts, ends, rows, values = matrix
    for column in range(len(starts)):
        # Four sums, so that no addition waits for the one before.
        a = b = c = d = 0.0
        entry, end = starts[column], ends[column]
        while entry + _FOUR <= end:
            a += values[entry] * by_row[rows[entry]]
            entry += _ONE
            b += values[entry] * by_row[rows[entry]]
            entry += _ONE
            c += values[entry] * by_row[rows[entry]]
            entry += _ONE
            d += values[entry] * by_row[rows[entry]]
            entry += _ONE
        for rest in range(entry, end):
            a += values[rest] * by_row[rows[rest]]
        product[column] = (a + b) + (c + d)


@kernel
def _thin(
    matrix: SparseColumns,
    row_weights: np.ndarray,
    share: float,
    thin: SparseColumns,
    diagonal: np.ndarray,
) -> None:
    starts, ends, rows, values = matrix
    kept = np.uint64(0)
    for column in range(len(starts)):
        start, end = starts[column], ends[column]
        total = 0.0
        for entry in range(start, end):
            total += _square(values[entry], row_weights[rows[entry]])
        diagonal[column] = total
        least = share * total / (end - start)
        for entry in range(start, end):
            # Written first and counted after, since a branch here cannot be predicted.
            row, value = rows[entry], values[entry]
            thin.rows[kept], thin.values[kept] = row, value
            kept += np.uint64(_square(value, row_weights[row]) >= least)
        thin.ends[column] = kept


@step
def _square(value: float, weight: float) -> float:
    return weight * value * value


# This part of a goal's `eud` is added to each dose, which keeps everything finite at zero dose.
_DOSE_FLOOR = 1e-12
# Shares this far below the largest count for nothing, and smaller ones would be slow subnormals.
_LEAST_LOG_SHARE = -200.0
# Most of a beamlet's entries are faint scatter. An inexact Hessian does without them.
_THINNING = 0.01
_LEAST_MODEL_DOSE = 1e-3


class GoalTerm(NamedTuple):
    """One goal at one dose."""

    goal: Goal
    rows: np.ndarray
    dose: np.ndarray
    q: np.ndarray
    eud: float
    cost: float
    slope: float  # φ′
    bend: float  # φ″


class EUDObjective:
    """f(w), for the weights of all of a case's beamlets or of some."""

    def __init__(self, case: Case, goals: Sequence[Goal]) -> None:
        self.goals = goals
        self.n_voxels = case.matrix.shape[0]
        self.columns = SparseColumns.of(case.matrix)
        self._rows = [case.structures[goal.structure].astype(np.intp) for goal in goals]
        self._fractions = [case.volumes[rows] / case.volumes[rows].sum() for rows in self._rows]

    def on(self, beamlets: np.ndarray) -> Self:
        """The objective of these beamlets' weights, with the others at zero."""
        part = copy.copy(self)
        part.columns = self.columns.take(beamlets)
        return part

    def softened(self, largest: float) -> Self:
        """The objective with no |a| above `largest`."""
        softer = copy.copy(self)
        softer.goals = [goal._replace(a=min(max(goal.a, -largest), largest)) for goal in self.goals]
        return softer

    def dose(self, weights: np.ndarray) -> np.ndarray:
        return self.columns.times(weights, self.n_voxels)

    def at(self, weights: np.ndarray, dose: np.ndarray | None = None) -> "Point":
        dose = self.dose(weights) if dose is None else dose
        parts = zip(self.goals, self._rows, self._fractions, strict=True)
        return Point(self, weights, dose, [_term(*part, dose) for part in parts])

    def uniform(self) -> "Point":
        """Equal weights, at which the mean doses of the "min" goals are right on average.

        A beamlet that misses all their structures can do no good, and gets none.
        """
        wanted = np.zeros(self.n_voxels)
        for goal, rows in zip(self.goals, self._rows, strict=True):
            wanted[rows] += goal.bound == "min"
        ones = np.sign(self.columns.transposed_times(wanted))
        dose = self.dose(ones)
        scales = [
            math.log(goal.eud / mean)
            for goal, rows, fractions in zip(self.goals, self._rows, self._fractions, strict=True)
            if goal.bound == "min" and (mean := fractions @ dose[rows]) > 0
        ]
        scale = math.exp(np.mean(scales)) if scales else 1.0
        return self.at(scale * ones, scale * dose)


class Point:
    """The objective at given weights. Derivatives are computed when they are asked for."""

    def __init__(
        self, objective: EUDObjective, weights: np.ndarray, dose: np.ndarray, terms: list[GoalTerm]
    ) -> None:
        self.objective = objective
        self.weights = weights
        self.dose = dose
        self.terms = terms
        self.value = sum(term.cost for term in terms)

    @cached_property
    def gradient(self) -> np.ndarray:
        by_voxel = np.zeros(len(self.dose))
        for term in self.terms:
            by_voxel[term.rows] += term.slope * term.q
        return self.objective.columns.transposed_times(by_voxel)

    def hessian(self, beamlets: np.ndarray, *, exact: bool = True) -> "Hessian":
        """The inexact one is cheaper to multiply by, and a better guide near zero dose."""
        h, importance = np.zeros((2, len(self.dose)))
        for term in self.terms:
            # For a < 2 the curvature has no bound at zero dose, though only over a tiny range.
            usual = term.goal.eud if term.goal.bound == "max" else term.eud
            dose = term.dose if exact else np.maximum(term.dose, _LEAST_MODEL_DOSE * usual)
            diagonal = term.slope * (term.goal.a - 1) * term.q / dose
            h[term.rows] += diagonal
            # The second part stands for q·qᵀ, which is all the curvature that a mean dose has.
            coupled = abs(term.bend - term.slope) * term.q / np.maximum(dose, term.eud)
            importance[term.rows] += np.abs(diagonal) + coupled
        c = np.array([term.bend - term.goal.a * term.slope for term in self.terms])
        columns, scale = self.objective.columns.take(beamlets).thinned(
            importance, 0.0 if exact else _THINNING
        )
        starts = np.cumsum([0, *(len(term.rows) for term in self.terms)])
        q = np.concatenate([term.q for term in self.terms])
        rows = np.concatenate([term.rows for term in self.terms])
        Q = sparse.csr_array((q, rows, starts), shape=(len(c), len(h)))
        return Hessian(columns, h, Q, Q.T, c, scale)


class Hessian(NamedTuple):
    """Aᵀ·(diag(h) + Qᵀ·diag(c)·Q)·A on some beamlets, where Q has a row for each goal."""

    columns: SparseColumns
    h: np.ndarray
    Q: sparse.csr_array
    Qt: sparse.csc_array
    c: np.ndarray
    scale: np.ndarray  # for each beamlet, roughly the size of its own curvature

    def take(self, positions: np.ndarray) -> Self:
        return self._replace(columns=self.columns.take(positions), scale=self.scale[positions])

    def times(self, vector: np.ndarray) -> np.ndarray:
        change = self.columns.times(vector, len(self.h))
        by_voxel = self.h * change + self.Qt @ (self.c * (self.Q @ change))
        return self.columns.transposed_times(by_voxel)


def _term(goal: Goal, rows: np.ndarray, fractions: np.ndarray, all_doses: np.ndarray) -> GoalTerm:
    dose = all_doses[rows] + _DOSE_FLOOR * goal.eud
    logs = np.log(dose)
    extreme = logs.max() if goal.a > 0 else logs.min()
    shares = fractions * np.exp(np.maximum(goal.a * (logs - extreme), _LEAST_LOG_SHARE))
    total = shares.sum()
    steepness = goal.steepness
    log_eud = extreme + math.log(total) / goal.a
    excess = steepness * (log_eud - math.log(goal.eud))
    cost = float(np.logaddexp(0, excess))
    slope = steepness * expit(excess)
    bend = steepness * slope * expit(-excess)
    return GoalTerm(goal, rows, dose, shares / (total * dose), math.exp(log_eud), cost, slope, bend)
