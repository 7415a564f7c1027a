"""How a trajectory responds to small changes of its rates and of its start.

Along a path with the Jacobian J, a change g of the rates moves the states by s, with s' = Js + g.
That is solved by the Hermite–Simpson rule, which is of fourth order and stable for stiff systems.
"""

from collections.abc import Sequence

import numpy as np

from gpq.engine.dynamics._courses import Courses, Grid
from gpq.engine.dynamics._integration import Schedule
from gpq.engine.expression._program import Program, Variable, sum_of_parts
from gpq.engine.kernels._rates import propagate
from gpq.engine.likelihoods._families import Residuals
from gpq.engine.symbolic._constant_fit import FitRows

_RIDGE = 1e-13  # relative; a state that nothing measures leaves its start where it is


def derivatives(
    programs: Sequence[Program], states: np.ndarray, grid: Grid
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each point: the rates, their Jacobian, and the effect of each node on its own rate."""
    n_points, n_states = states.shape
    rows = FitRows(np.c_[states, grid.inputs], Residuals(np.zeros(n_points), np.ones(n_points), 1))
    tape = rows.solve(sum_of_parts(programs), (), [[]], 1, keeps_tape=True).tape[:, n_states - 1 :]
    effects, jacobian = (
        np.where(np.isfinite(tape[1]), tape[1], 0),
        np.zeros((n_states,) * 2 + (n_points,)),
    )
    roots, at = [], 0
    for state, program in enumerate(programs):
        roots.append(at)
        for node in program:
            if isinstance(node, Variable) and node.position < n_states:
                jacobian[state, node.position] += effects[at]
            at += 1
    return tape[0, roots].T, jacobian.transpose(2, 0, 1), effects


def steps_along(jacobian: np.ndarray, grid: Grid) -> np.ndarray:
    """The matrices that `propagate` takes."""
    h, one = grid.lengths[:, None, None], np.eye(jacobian.shape[1])
    start, middle, end = h * jacobian[:-1:2], h * jacobian[1::2], h * jacobian[2::2]
    inverse = np.linalg.inv(one - end / 6 - middle / 3 + middle @ end / 12)
    carried = one + start / 6 + middle / 3 + middle @ start / 12
    steps = np.empty((len(h), 4, *one.shape))
    steps[:, 0], steps[:, 2], bend = inverse @ carried, inverse * (2 * h / 3), inverse @ middle / 2
    steps[:, 1], steps[:, 3] = (inverse + bend) * (h / 6), (inverse - bend) * (h / 6)
    return steps


class Segments:
    """Stretches of the trajectories, each with a start of its own, as in multiple shooting."""

    def __init__(self, courses: Courses, length: int | None = None) -> None:
        """`length` is the usual number of times in one. None takes whole trajectories."""
        self.courses, self.length, self.is_start = courses, length, courses.is_first.copy()
        for rows in courses.slices if length else ():
            n_times = rows.stop - rows.start
            n_parts = max(round(n_times / (length or 1)), 1)
            self.is_start[rows.start + np.arange(n_parts) * n_times // n_parts] = True
        self.firsts, self.of_row = np.flatnonzero(self.is_start), self.is_start.cumsum() - 1
        self.points = courses.grid.points[self.firsts]
        self.spans = [*map(slice, self.points, [*self.points[1:], None])]  # of the grid
        self.schedules = [
            Schedule(courses.grid.times[span], courses.knots[trajectory])
            for span, trajectory in zip(self.spans, courses.trajectories[self.firsts], strict=True)
        ]

    @property
    def is_whole(self) -> bool:
        return len(self.firsts) == len(self.courses.slices)

    def longer(self, factor: int) -> "Segments":
        return Segments(self.courses, self.length and factor * self.length)

    def growth(self, programs: Sequence[Program], states: np.ndarray) -> float:
        """The most that an error of a start is magnified, along a path of these equations."""
        grid, scales = self.courses.grid, self.courses.scales
        steps = steps_along(derivatives(programs, states, grid)[1], grid)
        nothing = np.empty((len(states), 0)), np.zeros(len(scales) + 1, np.intp)
        return float(np.abs(self.responses(steps, *nothing)[1] * scales / scales[:, None]).max())

    def responses(
        self, steps: np.ndarray, forcing: np.ndarray, bounds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """(times, states, columns) for the `forcing`, and (times, states, states) for the start.

        `bounds` has the first column that acts on each equation, and then the end.
        """
        n_states, n_forced = self.courses.n_states, forcing.shape[1]
        both = np.empty((len(self.is_start), n_states, n_forced + n_states))
        forcing, work = np.ascontiguousarray(forcing), np.empty((2, *both.shape[1:]))
        propagate(steps, forcing, bounds, self.courses.grid.rows, self.is_start, work, both)
        return both[..., :n_forced], both[..., n_forced:]

    def apart_from_starts(
        self, columns: np.ndarray, of_starts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns less what the starts can do, the starts that do it, and their information."""
        n_states, width = columns.shape[1:]
        rest, starts = np.empty_like(columns), np.empty((len(self.firsts), n_states, width))
        information = np.add.reduceat(of_starts.transpose(0, 2, 1) @ of_starts, self.firsts)
        ridge = _RIDGE * np.einsum("sii->si", information) + 1e-200
        inverses = np.linalg.inv(information + ridge[:, None] * np.eye(n_states))
        for k, rows in enumerate(map(slice, self.firsts, [*self.firsts[1:], None])):
            own, basis = columns[rows].reshape(-1, width), of_starts[rows].reshape(-1, n_states)
            starts[k] = inverses[k] @ (basis.T @ own)
            rest[rows] = (own - basis @ starts[k]).reshape(-1, n_states, width)
        return rest.reshape(-1, width), starts, information
