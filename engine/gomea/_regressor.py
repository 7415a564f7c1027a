"""The estimator for the paper's GP-GOMEA."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar

from gpq.engine._budget import BUDGET_CONSTRAINTS, Budget, Work, evolution_work
from gpq.engine._evolved_regressor import EvolvedRegressor
from gpq.engine._front import TrainingSet
from gpq.engine._parameters import Interval, StrOptions
from gpq.engine._trace import extend_trace
from gpq.engine.gomea._generations import generations
from gpq.engine.gomea._linkage import LINKAGES
from gpq.engine.gomea._mixing import build_mixer
from gpq.engine.gomea._regression import advance, archived_programs, build_archive, rows_most_missed
from gpq.engine.gomea._scoring import build_scorer, suits_singles
from gpq.engine.gomea._templates import MAX_HEIGHT, check_population
from gpq.engine.gomea._workbench import build_workbench
from gpq.engine.kernels._machine import lay_out
from gpq.engine.kernels._primitives import primitives_for
from gpq.engine.kernels._random import seeded_state
from gpq.engine.kernels._scaled_error import build_target, telling_rows_first
from gpq.engine.kernels._size_archive import archived_sizes
from gpq.engine.kernels._symbols import PAPER_FUNCTIONS, function_symbols

_FIRST_BLOCK = 128  # rows; in float32 fewer take less time than the check that follows them
_SORTING_EVALUATIONS = 1000  # for each column: sorting the rows then costs about 1% of the time
_PAPER_HEIGHT = 5
_SLOWDOWN_PER_LEVEL = 1.41  # evaluations took 2.8 times as long at height 8 as at 5
_UNCACHED_ROWS, _UNCACHED_COLUMNS = 20_000, 100  # on such a table they took 2.2 times as long


class GPGOMEARegressor(EvolvedRegressor):
    """Symbolic regression by GP-GOMEA, with the defaults of Virgolin et al. (GECCO 2018).

    The model is intercept + slope·tree, for the tree with the least squared training error.

    Parameters
    ----------
    population_size : int
    max_height : int
        Height of the template, from 1 to 10. A tree has at most 2^(height + 1) − 1 nodes.
    functions : sequence of str
        From add, sub, mul, div, square, exp, log, sqrt, sin, cos and aq, a/sqrt(1 + b**2).
    linkage : {"mutual-information", "normalised", "random", "tree-distance"}
        What the linkage tree clusters positions by. "normalised" is mutual information with
        each entropy divided by its value in the first generation.
    max_seconds, max_generations, max_evaluations : number or None
        The first that is reached ends the search; with none, a number of evaluations that takes
        a few seconds on a table of this shape. Seconds are wall time, without compilation.
    random_state : int, RandomState or None
        Unless `max_seconds` ends the search, one seed gives one result.

    Attributes
    ----------
    formula_ : str
        A Python expression that gives `predict`.
    expression_ : Formula
    size_ : int
        The nodes of `formula_`, including the four of linear scaling.
    front_ : list
        The best formula of each size that beats all smaller ones, each with `size`, `train_r2`,
        `formula` and `expression`. The last is the model.
    trace_ : list of (generation, evaluations, seconds, train_r2)
    n_evaluations_ : int
        Candidates whose output was computed, to the end or until they had provably lost.
    """

    _constraints: ClassVar[dict[str, list[Any]]] = {
        "population_size": [Interval(Integral, 2, None, closed="left")],
        "max_height": [Interval(Integral, 1, MAX_HEIGHT, closed="both")],
        "functions": [list, tuple],
        "linkage": [StrOptions(set(LINKAGES))],
        **BUDGET_CONSTRAINTS,
    }

    def __init__(
        self,
        *,
        population_size: int = 2000,
        max_height: int = 5,
        functions: Sequence[str] = PAPER_FUNCTIONS,
        linkage: str = "mutual-information",
        max_seconds: float | None = None,
        max_generations: int | None = None,
        max_evaluations: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.population_size = population_size
        self.max_height = max_height
        self.functions = functions
        self.linkage = linkage
        self.max_seconds = max_seconds
        self.max_generations = max_generations
        self.max_evaluations = max_evaluations
        self.random_state = random_state

    def _search(self, data: TrainingSet, budget: Budget) -> None:
        height = int(self.max_height)
        order = telling_rows_first(data.X, data.z.values)
        mixer = build_mixer(
            build_workbench(data.X, order, height, has_singles=suits_singles(data.X)),
            height,
            primitives_for(data.X, self.functions),
            self.population_size,
            seeded_state(self.random_state),
        )
        archive = build_archive(height)
        budget.reserve = lambda: data.seconds_to_score(archived_sizes(archive.errors))
        scorer = build_scorer(mixer.bench, build_target(data.z.values[order], _FIRST_BLOCK))
        sorted_at = 0

        def score(quota: int) -> int:
            return advance(mixer, scorer, archive, quota)

        for _ in generations(mixer, self.linkage, budget, score):
            extend_trace(self.trace_, budget, float(1 - archive.errors[-1]))
            is_due = budget.evaluations > sorted_at + _SORTING_EVALUATIONS * (10 + data.X.shape[1])
            if is_due and not budget.is_spent():
                order, sorted_at = rows_most_missed(mixer, data), budget.evaluations
                lay_out(mixer.bench.machine, data.X, order)
                scorer = scorer._replace(target=build_target(data.z.values[order], _FIRST_BLOCK))
        self.front_ = data.front(map(data.scaled, archived_programs(archive)))
        self.expression_ = self.front_[-1].expression

    def _default_work(self, n_rows: int, n_columns: int) -> Work:
        slowdown = _SLOWDOWN_PER_LEVEL ** max(self.max_height - _PAPER_HEIGHT, 0)
        slowdown *= 1 + 1.2 * min(n_rows / _UNCACHED_ROWS, 1) * min(
            n_columns / _UNCACHED_COLUMNS, 1
        )
        return evolution_work("gp-gomea", n_rows, n_columns, slowdown)

    def _check_values(self) -> None:
        function_symbols(self.functions)
        check_population(self.population_size, self.max_height)
