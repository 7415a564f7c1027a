"""A system of differential equations: its simulation, and the sums that it conserves."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._errors import InputError
from gpq.engine.dynamics._courses import averaged, knots_of
from gpq.engine.dynamics._integration import Integrator, Schedule
from gpq.engine.expression._formula import Formula
from gpq.engine.expression._program import (
    Program,
    Variable,
    simplified,
    summands,
    weight_and_term,
    weighted_sum,
)

_TOLERANCE = 1e-11  # relative, of a simulation
_NEGLIGIBLE = 1e-3  # times the tolerance and the smallest start, it is the absolute tolerance
_MOST_CALLS, _CALLS_OF_A_TIME = 2_000_000, 500  # the former take about two seconds
_SAME = 1e-12  # a relative difference of coefficients


@dataclass(frozen=True)
class System:
    """dx/dt = `rates`, which are formulas of the states and then the inputs."""

    rates: tuple[Formula, ...]
    # For each input: whether it keeps its value until the next row, or else changes linearly.
    held: tuple[bool, ...] = ()

    def simulate(
        self, start: ArrayLike, t: ArrayLike, inputs: ArrayLike | None = None
    ) -> np.ndarray:
        """(times, states) from `start` at t[0], with NaN from where the solver fails.

        `inputs` has a row for each time, or one row for all.
        """
        start = _by_name(start, self.rates[0].columns[: len(self.rates)])
        first, t = np.asarray(start, np.float64).ravel(), np.asarray(t, np.float64)
        if len(first) != len(self.rates) or not np.isfinite(first).all():
            raise InputError(
                f"The start needs {len(self.rates)} finite numbers, one for each state."
            )
        if t.ndim != 1 or not len(t) or not np.isfinite(t).all() or t.min() < t[0]:
            raise InputError("The times need to be finite numbers, with none before the first.")
        times, keys = np.unique(t, return_inverse=True)
        times = times - times[0]
        knots = knots_of(times, averaged(keys, self._inputs(inputs, len(t)))[0], self.held)
        smallest = min(np.abs(first[first != 0]), default=_NEGLIGIBLE)
        tolerances = _TOLERANCE, max(_TOLERANCE * _NEGLIGIBLE * smallest, 1e-100)
        integrate = Integrator([rate._program for rate in self.rates])
        most_calls = _MOST_CALLS + _CALLS_OF_A_TIME * len(times)
        with np.errstate(all="ignore"):
            return integrate(first, Schedule(times, knots), tolerances, most_calls)[keys]

    def _inputs(self, inputs: ArrayLike | None, n_times: int) -> np.ndarray:
        names = list(self.rates[0].columns[len(self.rates) :])
        inputs = _by_name(inputs, names)
        given = np.asarray([] if inputs is None else inputs, np.float64)
        if given.size not in (len(names), len(names) * n_times) or np.isinf(given).any():
            raise InputError(
                f"The system has {len(names)} inputs{': ' * bool(names)}{', '.join(names)}. "
                "Give `inputs` a finite row of them for each time, or one row for all."
            )
        n_rows = 1 if given.size == len(names) else n_times
        return np.broadcast_to(given.reshape(n_rows, len(names)), (n_times, len(names)))

    def conserved_sums(self) -> list[Formula]:
        """The weighted sums of states whose rate is 0, as all their terms cancel."""
        n_states = len(self.rates)
        by_term: dict[Program, np.ndarray] = defaultdict(lambda: np.zeros(n_states))
        for state, rate in enumerate(self.rates):
            for part in summands(rate._program):
                weight, term = weight_and_term(part)
                by_term[term][state] += weight
        sums = []
        for weights in _null_space(np.array([*by_term.values()])):
            if len(states := np.flatnonzero(weights)) == 1:
                continue
            terms = [(Variable(int(state)),) for state in states]
            program = simplified(weighted_sum(None, weights[states].tolist(), terms), False)
            sums.append(Formula(program, self.rates[0].columns))
        return sums


def _by_name(values: Any, names: Sequence[str]) -> Any:
    """A DataFrame's columns, or a Series' entries, in this order, if it has them."""
    is_named = hasattr(values, "iloc") and set(names) <= set(values.keys())
    return values[list(names)] if is_named else values


def _null_space(matrix: np.ndarray) -> list[np.ndarray]:
    """Each column that earlier ones make up gives a vector, whose first weight is 1."""
    sizes = np.abs(matrix).max(axis=1, keepdims=True)
    matrix, vectors, basis = matrix / np.where(sizes, sizes, 1), [], list[int]()
    for state, column in enumerate(matrix.T):
        shares = np.linalg.lstsq(matrix[:, basis], column)[0]
        if np.linalg.norm(matrix[:, basis] @ shares - column) > _SAME * np.linalg.norm(column):
            basis.append(state)
            continue
        weights = np.zeros(matrix.shape[1])
        weights[basis], weights[state] = -shares * (abs(shares) > _SAME * abs(shares).sum()), 1.0
        weights /= weights[np.flatnonzero(weights)[0]]
        vectors.append(np.array([float(f"{weight:.12g}") for weight in weights]))
    return vectors
