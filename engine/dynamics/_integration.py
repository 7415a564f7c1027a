"""The integration of a system by SciPy's LSODA, with a bound on its work."""

import math
import warnings
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.integrate import ODEintWarning, odeint

from gpq.engine.expression._program import Program, arity
from gpq.engine.kernels._compilation import specialised
from gpq.engine.kernels._primitives import symbol_of
from gpq.engine.kernels._rates import LAST_OPERANDS, ROOT_OF, SYMBOLS, rates_at
from gpq.engine.kernels._simd import LANES

Tolerances = tuple[float, float | np.ndarray]  # relative and absolute
_ROUNDING = 1e-12  # of a time, as a share of the whole span


class Schedule:
    """The times of an integration, cut at each step of an input, where the solver starts anew."""

    def __init__(self, times: np.ndarray, knots: np.ndarray) -> None:
        """`times` ascend, and `knots` are those of `knots_of`."""
        values, slopes, at = knots[:, 1::2], knots[:, 2::2], knots[1:, 0]
        slack = _ROUNDING * times[-1]
        changes = (values[1:] != values[:-1]) & (
            (times[0] + slack < at) & (at < times[-1] - slack)
        )[:, None]
        steps = at[(changes & (slopes[:-1] == 0)).any(axis=1)]
        every = np.union1d(times, at[changes.any(axis=1)])
        every = every[np.r_[True, np.diff(every) > slack]]
        self.size, self.rows = len(every), np.searchsorted(every, times, side="right") - 1
        self.pieces = []
        cuts = np.searchsorted(every, steps, side="right") - 1
        for first, last in pairwise(np.unique([0, *cuts, len(every) - 1]).tolist()):
            low, high = np.searchsorted(
                knots[:, 0], [every[first] + slack, every[last] - slack], "right"
            )
            own, elapsed = (
                knots[low - 1 : max(high, low)].copy(),
                every[first : last + 1] - every[first],
            )
            own[:, 0] -= every[first]
            # A long step of the solver could pass over a short peak of an input.
            self.pieces.append((first, elapsed, own, elapsed if own[:, 2::2].any() else None))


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
        code[SYMBOLS] = [*map(symbol_of, nodes)]
        code[LAST_OPERANDS] = lasts
        code[ROOT_OF, np.cumsum([0, *map(len, programs[:-1])])] = range(len(programs))
        self._tape, self._rates = np.empty(len(nodes) * LANES), np.empty(len(programs))
        self._kernel = specialised(
            rates_at, self._rates, 0.0, code, self.numbers, np.ones((2, 2)), self._tape, self._rates
        )

    def __call__(
        self, start: np.ndarray, schedule: Schedule, tolerances: Tolerances, most_calls: int
    ) -> np.ndarray:
        """(times, states), with NaN from where the solver fails or has used up its calls."""
        kernel, code, numbers = self._kernel, self._code, self.numbers
        tape, rates, left = self._tape, self._rates, most_calls

        def derivative(state: np.ndarray, time: float, knots: np.ndarray) -> np.ndarray:
            nonlocal left
            if (left := left - 1) < 0:
                return rates * math.nan
            kernel(state, time, code, numbers, knots, tape, rates)
            return rates

        path = np.full((schedule.size, len(start)), math.nan)
        path[0] = start
        for first, times, knots, stops in schedule.pieces:
            with warnings.catch_warnings(action="ignore", category=ODEintWarning):
                piece, report = odeint(
                    derivative,
                    path[first],
                    times,
                    args=(knots,),
                    rtol=tolerances[0],
                    atol=tolerances[1],
                    tcrit=stops,
                    mxstep=most_calls,
                    full_output=True,
                )
            has_failed = "successful" not in report["message"]
            if has_failed or not math.isfinite(piece[-1].sum()):
                is_sound = np.isfinite(piece[1:]).all(axis=1)
                if has_failed:  # later rows are then left unwritten
                    is_sound &= report["tcur"] >= times[1:] * (1 - _ROUNDING)
                path[first : first + 1 + is_sound.argmin()] = piece[: 1 + is_sound.argmin()]
                break
            path[first : first + len(piece)] = piece
        self.calls += most_calls - left
        return path[schedule.rows]
