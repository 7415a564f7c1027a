"""A system of differential equations: its simulation, and the sums that it conserves."""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import ODEintWarning, odeint

from gpq.engine._errors import InputError
from gpq.engine.dynamics._courses import averaged, knots_of
from gpq.engine.expression._formula import Formula
from gpq.engine.expression._program import (
    Node,
    Program,
    Variable,
    arity,
    simplified,
    summands,
    unweighted,
    weighted_sum,
)
from gpq.engine.kernels._compilation import specialised
from gpq.engine.kernels._primitives import CONSTANT, FIRST_COLUMN, FUNCTIONS
from gpq.engine.kernels._rates import LAST_OPERANDS, ROOT_OF, SYMBOLS, rates_at
from gpq.engine.kernels._simd import LANES

_TOLERANCE = 1e-11  # relative, of a simulation
_NEGLIGIBLE = 1e-3  # times the tolerance and the smallest start, it is the absolute tolerance
_MOST_CALLS, _CALLS_OF_A_TIME = 2_000_000, 500  # the former take about two seconds
_SYMBOLS: dict[Node, int] = {name: symbol for symbol, name in enumerate(FUNCTIONS)}
_SAME = 1e-12  # a relative difference of coefficients


class Integrator:
    """LSODA on some programs, which switches to a stiff method by itself."""

    def __init__(self, programs: Sequence[Program]) -> None:
        nodes = [node for program in programs for node in program]
        self.numbers = np.array([node if isinstance(node, float) else 0.0 for node in nodes])
        self.calls = 0
        ends, lasts = list(range(1, len(nodes) + 1)), list(range(1, len(nodes) + 1))
        for place in range(len(nodes) - 1, -1, -1):
            if n_operands := arity(nodes[place]):
                lasts[place] = ends[place + 1] if n_operands == 2 else place + 1
                ends[place] = ends[lasts[place]]
        self._code = code = np.full((3, len(nodes)), -1)
        code[SYMBOLS] = [
            FIRST_COLUMN + n.position if isinstance(n, Variable) else _SYMBOLS.get(n, CONSTANT)
            for n in nodes
        ]
        code[LAST_OPERANDS] = lasts
        code[ROOT_OF, np.cumsum([0, *map(len, programs[:-1])])] = range(len(programs))
        self._tape, self._rates = np.empty(len(nodes) * LANES), np.empty(len(programs))
        self._kernel = specialised(
            rates_at, self._rates, 0.0, code, self.numbers, np.ones((2, 2)), self._tape, self._rates
        )

    def __call__(
        self,
        start: np.ndarray,
        times: np.ndarray,
        knots: np.ndarray,
        tolerances: tuple[float, float | np.ndarray],
        most_calls: int,
    ) -> np.ndarray:
        """(times, states), with NaN from where the solver fails or has used up its calls."""
        kernel, code, numbers = self._kernel, self._code, self.numbers
        tape, rates, left = self._tape, self._rates, most_calls

        def derivative(state: np.ndarray, time: float) -> np.ndarray:
            nonlocal left
            if (left := left - 1) < 0:
                return rates * math.nan
            kernel(state, time, code, numbers, knots, tape, rates)
            return rates

        if times[-1] == times[0]:
            return np.tile(start, (len(times), 1))
        # A long step could pass over a short pulse of an input.
        stops = times if knots.shape[1] > 1 and np.ptp(knots[:, 1:], axis=0).any() else None
        with warnings.catch_warnings(action="ignore", category=ODEintWarning):
            path, report = odeint(
                derivative,
                start,
                times,
                rtol=tolerances[0],
                atol=tolerances[1],
                tcrit=stops,
                mxstep=most_calls,
                full_output=True,
            )
        self.calls += most_calls - left
        has_failed = "successful" not in report["message"]
        if has_failed or not math.isfinite(path[-1].sum()):
            is_sound = np.isfinite(path[1:]).all(axis=1)
            if has_failed:
                is_sound &= report["tcur"] >= times[1:] - 1e-12 * np.abs(times[1:])
            path[1 + is_sound.argmin() :] = math.nan
        return path


@dataclass(frozen=True)
class System:
    """dx/dt = `rates`, which are formulas of the states and then the inputs."""

    rates: tuple[Formula, ...]
    # For each input: whether it keeps its value until the next row, or else changes linearly.
    held: tuple[bool, ...] = ()

    def simulate(
        self, start: ArrayLike, t: ArrayLike, inputs: ArrayLike | None = None
    ) -> np.ndarray:
        """(times, states) from `start` at the earliest time, with NaN from where the solver fails.

        `inputs` has a row for each time, or one row for all.
        """
        first, t = np.asarray(start, np.float64).ravel(), np.asarray(t, np.float64)
        if len(first) != len(self.rates) or not np.isfinite(first).all():
            raise InputError(
                f"The start needs {len(self.rates)} finite numbers, one for each state."
            )
        if t.ndim != 1 or not len(t) or not np.isfinite(t).all():
            raise InputError("The times need to be a list of finite numbers.")
        times, keys = np.unique(t, return_inverse=True)
        times = times - times[0]
        knots = knots_of(times, averaged(keys, self._inputs(inputs, len(t)))[0], self.held)
        smallest = min(np.abs(first[first != 0]), default=_NEGLIGIBLE)
        tolerances = _TOLERANCE, max(_TOLERANCE * _NEGLIGIBLE * smallest, 1e-100)
        integrate = Integrator([rate._program for rate in self.rates])
        most_calls = _MOST_CALLS + _CALLS_OF_A_TIME * len(times)
        with np.errstate(all="ignore"):
            return integrate(first, times, knots, tolerances, most_calls)[keys]

    def _inputs(self, inputs: ArrayLike | None, n_times: int) -> np.ndarray:
        names = list(self.rates[0].columns[len(self.rates) :])
        if hasattr(inputs, "columns") and set(names) <= set(inputs.columns):  # type: ignore[union-attr]
            inputs = inputs[names]  # type: ignore[index, call-overload]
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
                first = next(node for node in part if node not in ("mul", "div"))
                by_term[unweighted(part)][state] += first if isinstance(first, float) else 1.0
        sums = []
        for weights in _null_space(np.array([*by_term.values()])):
            states = np.flatnonzero(weights)
            terms = [(Variable(int(state)),) for state in states]
            program = simplified(weighted_sum(None, weights[states].tolist(), terms), False)
            sums.append(Formula(program, self.rates[0].columns))
        return sums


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
