"""When a search stops, how often its kernel returns to Python, and its convergence trace."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpq.engine._resuming import Leader, Monitor, State

Clock = Callable[[], float]
T = TypeVar("T")
# Signals wait for a kernel, so it comes back this often.
_SECONDS_PER_CALL = 0.02

# About how long the default budget takes on one core. No search reads the clock to keep to it.
USUAL_SECONDS = 5.0
# The evaluations that took 4 s of one AMD EPYC core, on tables of 10 columns and so many rows.
# Those of `symbolic` are on its first sample, and it is charged when it takes more rows.
# benchmarks/default_budget.py measures the times again.
_MEASURED_SECONDS = 4.0
_ROWS = (20, 1000, 5000, 30_000, 150_000, 1_000_000)
_EVALUATIONS = {
    "symbolic": (4_400_000, 2_900_000, 2_000_000, 2_000_000, 2_000_000, 2_000_000),
    "gp-gomea": (8_000_000, 4_300_000, 1_800_000, 460_000, 60_000, 1600),
    "sgp": (1_600_000, 560_000, 180_000, 40_000, 13_000, 900),
    "sgp-bounded": (4_600_000, 3_100_000, 700_000, 120_000, 16_000, 900),
    "sgp-mo": (2_300_000, 1_400_000, 450_000, 100_000, 16_000, 1100),
}
_FEWEST_EVALUATIONS = 100
_SLOWING_COLUMNS = 1000  # with so many, the evaluations of GP-GOMEA took half as long again
# `symbolic` searches a sample, but fits its formulas on all rows, which takes from its time.
_SECONDS_PER_ROW = {"squared": 1.3e-6, "likelihood": 1.9e-6, "cox": 6e-6}
_SECONDS_PER_SAMPLED_CELL = 2e-7
_LEAST_SEARCH_SHARE = 0.15
_REVIEWED_ROWS, _REVIEWS = 32_768, 5  # a likelihood's reviews cost so many passes over the sample
# Each further formula of the front takes this share of the time for a row.
_FRONT_POINT_SHARE = {"squared": 0.05, "likelihood": 0.17, "cox": 0.17}
_FRONT_SECONDS = 0.6


class Work(NamedTuple):
    """A budget that gives the same result on a busy machine as on an idle one."""

    evaluations: int
    front_points: float = math.inf  # the most formulas to finish, beside the chosen one
    evaluations_per_second: float = 0.0  # the rate at which other work is charged


def evolution_work(search: str, n_rows: int, n_columns: int, slowdown: float = 1.0) -> Work:
    """The default for GP-GOMEA and standard GP, which evaluate on all rows."""
    slowdown *= max(n_rows / _ROWS[-1], 1) * (1 + min(n_columns / _SLOWING_COLUMNS, 1) / 2)
    return Work(max(round(_evaluations(search, n_rows) / slowdown), _FEWEST_EVALUATIONS))


def symbolic_work(fit: str, n_rows: int, sampled_cells: int, n_outputs: int = 1) -> Work:
    """The default for `symbolic`. `fit` is "squared", "likelihood" or "cox"."""
    on_all_rows = n_rows * n_outputs**2 * _SECONDS_PER_ROW[fit]
    fixed = on_all_rows + sampled_cells * _SECONDS_PER_SAMPLED_CELL
    if fit != "squared":
        fixed += _REVIEWS * on_all_rows * min(_REVIEWED_ROWS / n_rows, 1)
    share = max(1 - fixed / _MEASURED_SECONDS, _LEAST_SEARCH_SHARE)
    evaluations = _evaluations("symbolic", n_rows)
    return Work(
        round(share * evaluations),
        _FRONT_SECONDS // (on_all_rows * _FRONT_POINT_SHARE[fit]),
        evaluations / _MEASURED_SECONDS,
    )


def _evaluations(search: str, n_rows: int) -> int:
    """To three digits, so that the last bit of a logarithm changes no result."""
    logarithm = np.interp(math.log(n_rows), np.log(_ROWS), np.log(_EVALUATIONS[search]))
    return int(float(f"{math.exp(logarithm):.3g}"))


_MAX_POINTS = 512


class TracePoint(NamedTuple):
    generation: int
    evaluations: int
    seconds: float
    train_r2: float


class Budget:
    """Counts a search's work. The first limit reached ends it."""

    def __init__(
        self,
        max_seconds: float | None,
        max_generations: int | None,
        max_evaluations: int | None,
        clock: Clock | None = None,
        monitor: Monitor | None = None,
    ) -> None:
        self.monitor = monitor or Monitor()
        self.trace: list[TracePoint] = []
        self.is_stopped_early = False  # by the monitor, with some of the budget left
        self._visit: Callable[[], None] = lambda: None
        self._is_default = not (max_seconds or max_generations or max_evaluations)
        self.max_seconds = max_seconds or math.inf
        self.max_generations = max_generations or math.inf
        self.max_evaluations = max_evaluations or math.inf
        self.max_front_points = math.inf
        self.generations = 0
        self.evaluations = 0
        # The seconds to keep back for turning what was found into a model.
        self.reserve: Callable[[], float] = lambda: 0.0
        self.clock = clock or time.perf_counter
        self._started = self.clock()
        self._quota = 1
        self._evaluations_per_second = 0.0

    def default_to(self, work: Work) -> None:
        """Set the limits, unless the user gave any."""
        if self._is_default:
            self.max_evaluations, self.max_front_points, self._evaluations_per_second = work

    def show(
        self, leaders: Callable[[float], Sequence[Leader]], state: Callable[[], State | None]
    ) -> None:
        """Say what the monitor gets at each `visit`. A checkpoint has this state under "search"."""

        def checkpoint() -> State | None:
            return None if (own := state()) is None else {"budget": self.state(), "search": own}

        self._visit = lambda: self.monitor.visit(leaders, checkpoint)

    def visit(self) -> None:
        """`spend` calls this between two calls of a kernel."""
        self._visit()
        if self.monitor.is_stop_requested and not self.is_spent():
            self.is_stopped_early = True

    def restore(self, checkpoint: State) -> None:
        """Count what was spent before the checkpoint, and not what it took to get back there."""
        own = checkpoint["budget"]
        self.generations, self.evaluations = int(own["generations"]), int(own["evaluations"])
        self.max_evaluations = own["max_evaluations"] + 0
        self._started = self.clock() - own["seconds"]
        self.trace[:] = (
            TracePoint(int(g), int(e), float(s), float(r)) for g, e, s, r in own["trace"]
        )

    def state(self) -> dict[str, Any]:
        names = "generations", "evaluations", "max_evaluations", "seconds"
        return {name: getattr(self, name) for name in names} | {"trace": list(self.trace)}

    def count(self, evaluations: int) -> None:
        """Work of another kind, as the evaluations that would take as long."""
        self.evaluations = max(
            int(min(self.evaluations + evaluations, self.max_evaluations)), self.evaluations
        )

    def charge(self, seconds: float) -> None:
        """Take from a default budget for further work, by an estimate of its time."""
        self.max_evaluations -= round(seconds * self._evaluations_per_second)

    @property
    def share_spent(self) -> float:
        """Of the limit that is nearest."""
        return max(
            self.seconds / self.max_seconds,
            self.generations / self.max_generations,
            self.evaluations / max(self.max_evaluations, 1),
        )

    @property
    def seconds(self) -> float:
        return self.clock() - self._started

    @property
    def seconds_left(self) -> float:
        if self.is_stopped_early:
            return 0.0
        if self.max_seconds == math.inf:
            return math.inf
        return self.max_seconds - self.seconds - self.reserve()

    def while_in_time(self, items: Iterable[T]) -> Iterator[T]:
        """For a finish: the first, and the others until `max_seconds` has passed."""
        for number, item in enumerate(items):
            if number and self.seconds > self.max_seconds:
                return
            yield item

    def out_of_time(self) -> bool:
        return self.seconds_left <= 0

    def is_spent(self) -> bool:
        return self.generations >= self.max_generations or self._must_stop()

    def spend(self, advance: Callable[[int], int]) -> bool:
        """Call `advance(quota)` until it evaluates fewer than its quota; False if cut short.

        A kernel's result must not depend on the quotas, which follow the clock.
        """
        while not self._must_stop():
            quota = int(min(self._quota, self.max_evaluations - self.evaluations))
            started = self.clock()
            evaluated = advance(quota)
            self.evaluations += evaluated
            if evaluated < quota:
                return True
            pace = _SECONDS_PER_CALL / max(self.clock() - started, 1e-6)
            self._quota = max(1, int(quota * min(pace, 4)))
            self.visit()
        return False

    def extend_trace(self, train_r2: float) -> None:
        """A long trace first loses its plateaus' inner points, and then every other one."""
        if len(trace := self.trace) >= _MAX_POINTS:
            trace[1:] = [b for a, b in pairwise(trace) if b.train_r2 != a.train_r2]
            if len(trace) > _MAX_POINTS // 2:
                del trace[1::2]
        trace.append(TracePoint(self.generations, self.evaluations, self.seconds, train_r2))

    def _must_stop(self) -> bool:
        return self.evaluations >= self.max_evaluations or self.out_of_time()
