"""The estimators for differential equations."""

from functools import cache
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted

from gpq.engine._budget import Budget, Work
from gpq.engine._errors import InputError
from gpq.engine._estimators import (
    BUDGET_CONSTRAINTS,
    BudgetedEstimator,
    Interval,
    thread_pools,
    with_parameters,
)
from gpq.engine.dynamics._courses import FEWEST_TIMES, MOST_INPUTS, MOST_STATES, Courses
from gpq.engine.dynamics._equations import Equations
from gpq.engine.dynamics._search import Ranking, SystemSearch, distinct
from gpq.engine.dynamics._smoothing import smoothed
from sklearn.utils import check_random_state
from gpq.engine.dynamics._sensitivities import Segments
from gpq.engine.dynamics._shooting import Shooting
from gpq.engine.dynamics._system import System
from gpq.engine.dynamics._terms import Term, monomials, usual_terms
from gpq.engine.expression._formula import Formula, telling_rows
from gpq.engine.expression._program import simplified, sum_of_parts, weighted
from gpq.engine.symbolic._criterion import MOST_RIVALS, RIVAL_NATS
from gpq.engine.symbolic._law_prior import Prior
from gpq.engine.symbolic._regressor import SymbolicRegressor
from gpq.engine.symbolic._vocabulary import Vocabulary

_EVALUATIONS_OF_A_STATE = 4000


class RivalSystem(NamedTuple):
    expressions: tuple[Formula, ...]
    nats: float  # its odds against the chosen system are exp(-nats)


class RateTerm(NamedTuple):
    state: int  # whose rate has it
    term: Formula
    coefficient: float
    standard_error: float | None  # None if it was rounded


@with_parameters
class SymbolicDynamics(BudgetedEstimator):
    """The differential equations dx/dt = f(x) that best describe some time courses."""

    _constraints: ClassVar[dict[str, list[Any]]] = BUDGET_CONSTRAINTS
    _searches_laws: ClassVar[bool] = True

    def fit(
        self,
        t: ArrayLike,
        X: ArrayLike,
        groups: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
    ) -> Self:
        budget = self._start()
        courses, names = _read(t, X, groups, inputs)
        budget.default_to(Work(_EVALUATIONS_OF_A_STATE * courses.n_states))
        prior = Prior(Vocabulary(functions=()), len(names))
        with thread_pools().limit(limits=1), np.errstate(all="ignore"):
            path = smoothed(courses)
            columns = np.c_[path.states, courses.grid.inputs]
            seed = check_random_state(self.random_state).randint(2**30)
            search = SystemSearch(courses, path, self._terms(columns, prior), budget, prior if self._searches_laws else None, seed)
            self._ranking = search.run()
            self._finish(self._ranking, names, telling_rows(columns))
        self.n_evaluations_ = budget.evaluations
        return self

    def simulate(
        self, start: ArrayLike, t: ArrayLike, inputs: ArrayLike | None = None
    ) -> np.ndarray:
        """(times, states) from `start` at the earliest time, with NaN from where the solver fails.

        `inputs` has a row for each time, or one row for all.
        """
        check_is_fitted(self)
        return self.system_.simulate(start, t, inputs)

    @classmethod
    def _compile(cls) -> None:
        SymbolicRegressor._compile()
        _compile_kernels()

    def _terms(self, columns: np.ndarray, prior: Prior) -> list[list[Term]]:
        return usual_terms(columns, prior)

    def _finish(self, ranking: Ranking, names: tuple[str, ...], rows: np.ndarray) -> None:
        courses, share, (fit, *others) = ranking.segments.courses, ranking.share, distinct(ranking.ranked())

        def formulas(equations: Equations) -> tuple[Formula, ...]:
            rates = []
            for state in range(courses.n_states):
                own = sorted((f for f in equations if f.shares[state]), key=lambda f: f.term.nats)
                parts = [weighted(f.weight * f.shares[state], f.term.program) for f in own]
                program = simplified(sum_of_parts(parts), may_square=False)
                rates.append(Formula(program, names, rows))
            return tuple(rates)

        self.expressions_ = formulas(fit.equations)
        self.system_ = System(self.expressions_, courses.held)
        self.conserved_ = self.system_.conserved_sums()
        fitted = fit.states[courses.grid.points]
        self.starts_ = fitted[[own.start for own in courses.slices]]
        self.ends_ = fitted[[own.stop - 1 for own in courses.slices]]
        errors = dict(zip(fit.layout.weighted, np.sqrt(fit.covariance.diagonal()).tolist()))
        self.terms_ = [
            RateTerm(
                state,
                Formula(simplified(flux.term.program, False), names, rows),
                flux.weight * flux.shares[state],
                errors.get(k),
            )
            for state in range(courses.n_states)
            for k, flux in enumerate(fit.equations)
            if flux.shares[state]
        ]
        behind = ((other, other.nats(share) - fit.nats(share)) for other in others)
        self.rivals_ = [
            RivalSystem(formulas(o.equations), float(n)) for o, n in behind if n < RIVAL_NATS
        ][:MOST_RIVALS]


@with_parameters
class PolynomialDynamics(SymbolicDynamics):
    """A sparse system of polynomials, of at most this `degree`."""

    _constraints: ClassVar[dict[str, list[Any]]] = {
        **BUDGET_CONSTRAINTS,
        "degree": [Interval(Integral, 1, 4, closed="both")],
    }

    _searches_laws: ClassVar[bool] = False

    degree: int = 3

    def _terms(self, columns: np.ndarray, prior: Prior) -> list[list[Term]]:
        return [[term] for term in monomials(prior, self.degree)]


@cache
def _compile_kernels() -> None:
    times = np.arange(float(FEWEST_TIMES))
    courses, _ = _read(times, times, None, None)
    shooting = Shooting(Segments(courses), courses.counts, Budget(None, None, None))
    with np.errstate(all="ignore"):
        shooting.fit((), np.zeros((len(courses.grid.times), 1)), iterations=0)


def _read(
    t: ArrayLike, X: ArrayLike, groups: ArrayLike | None, inputs: ArrayLike | None
) -> tuple[Courses, tuple[str, ...]]:
    times = check_array(t, ensure_2d=False, dtype=np.float64, input_name="t")
    if times.size != len(times):
        raise InputError("`t` needs one time for each row.")
    states, names = _columns(X, "x", MOST_STATES, "states")
    further, more = np.empty((len(times), 0)), ()
    if inputs is not None and np.size(inputs):
        further, more = _columns(inputs, "u", MOST_INPUTS, "inputs")
    check_consistent_length(times, states, further, groups)
    numbers = np.zeros(len(times), np.intp)
    if groups is not None:
        numbers = np.unique(np.asarray(groups), return_inverse=True)[1]
    courses = Courses.of(times.ravel(), states, numbers, further)
    courses.check(names)
    return courses, (*names, *more)


def _columns(table: Any, letter: str, most: int, what: str) -> tuple[np.ndarray, tuple[str, ...]]:
    values = check_array(table, ensure_2d=False, dtype=np.float64, ensure_all_finite="allow-nan")
    values = values.reshape(len(values), -1)
    if (width := values.shape[1]) > most:
        raise InputError(f"There are {width} {what}, and the limit is {most}. Leave some out.")
    names = list(getattr(table, "columns", [getattr(table, "name", None)]))
    if not all(isinstance(name, str) for name in names):
        names = [f"{letter}{j}" for j in range(width)]
    return values, tuple(names)
