"""The estimators for differential equations."""

from collections.abc import Iterator, Sequence
from functools import cache
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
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
from gpq.engine.dynamics._criterion import SystemFit
from gpq.engine.dynamics._equations import (
    Layout,
    in_order,
    terms_in,
    untied,
    without_unit_factor,
    written,
)
from gpq.engine.dynamics._ranking import Ranking, distinct
from gpq.engine.dynamics._search import SystemSearch, on_all_rows
from gpq.engine.dynamics._sensitivities import Segments
from gpq.engine.dynamics._shooting import Shooting
from gpq.engine.dynamics._smoothing import smoothed
from gpq.engine.dynamics._system import System
from gpq.engine.dynamics._terms import Term, monomials, usual_terms
from gpq.engine.expression._formula import Formula, telling_rows
from gpq.engine.expression._program import fold
from gpq.engine.symbolic._criterion import MOST_RIVALS, RIVAL_NATS
from gpq.engine.symbolic._law_prior import Prior
from gpq.engine.symbolic._regressor import SymbolicRegressor
from gpq.engine.symbolic._vocabulary import Vocabulary

_EVALUATIONS_OF_A_STATE = 4000  # at most about 5 s
_FINISH_SHARE = 0.05  # of `max_seconds`, kept for the last fits


class RivalSystem(NamedTuple):
    expressions: tuple[Formula, ...]
    nats: float  # its odds against the chosen system are exp(-nats)


class RateTerm(NamedTuple):
    state: int  # whose rate has it
    term: Formula
    coefficient: float
    standard_error: float | None  # None if it was rounded
    inner: tuple[tuple[float, float], ...] = ()  # each fitted constant of `term`, with its error


@with_parameters
class SymbolicDynamics(BudgetedEstimator):
    """The differential equations dx/dt = f(x, u) that best describe some time courses.

    Parameters
    ----------
    max_seconds, max_generations, max_evaluations : number or None
        The first that is reached ends the search, unless it has stopped improving before. An
        evaluation is one integration of a system, or other work that takes as long. By default
        there are 4,000 for each state. A generation tries new terms in every equation.
    random_state : int, RandomState or None
        Unless `max_seconds` ends the search, one seed gives one result.

    Attributes
    ----------
    expressions_ : tuple of Formula
        Each state's rate. Its columns are the states, and then the inputs.
    terms_ : list
        Each term's `state`, `term`, `coefficient` and `standard_error`, and the value and error
        of each of its `inner` constants. The errors take the equations as given.
    conserved_ : list of Formula
        The weighted sums of states that the equations keep constant.
    rivals_ : list
        Up to five other systems that the data support, with their `expressions`, and the `nats`
        by which they are behind.
    starts_, ends_ : ndarray
        The fitted states at each trajectory's first and last time, in the order of the groups.
    """

    _constraints: ClassVar[dict[str, list[Any]]] = BUDGET_CONSTRAINTS
    _searches_laws: ClassVar[bool] = True

    def fit(
        self,
        t: ArrayLike,
        X: ArrayLike,
        groups: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
    ) -> Self:
        """`X` has a row for each time of `t`, and a column for each state, with NaN for gaps.

        `groups` names each row's trajectory. Rows may come in any order, and those of one
        trajectory and time are replicates. `inputs` are further columns that the rates may use.
        """
        budget = self._start()
        courses, names = _read(t, X, groups, inputs)
        budget.default_to(Work(_EVALUATIONS_OF_A_STATE * courses.n_states))
        budget.reserve = lambda: _FINISH_SHARE * budget.max_seconds
        prior = Prior(Vocabulary(functions=()), len(names))
        seed = check_random_state(self.random_state).randint(2**30)
        # The matrices are small, and a system that overflows needs no warning.
        with thread_pools().limit(limits=1), np.errstate(all="ignore"):
            path = smoothed(sample := courses.thinned())
            columns = np.c_[path.states, sample.grid.inputs]
            families, laws = self._terms(columns, prior), prior if self._searches_laws else None
            ranking = SystemSearch(sample, path, families, budget, laws, seed).run()
            if sample is not courses:
                ranking = on_all_rows(courses, ranking)
            self._finish(ranking, names, telling_rows(columns))
        self.n_evaluations_ = budget.evaluations
        return self

    def simulate(
        self, start: ArrayLike, t: ArrayLike, inputs: ArrayLike | None = None
    ) -> np.ndarray:
        """(times, states) from `start` at t[0], with NaN from where the solver fails.

        `inputs` has a row for each time, or one row for all.
        """
        check_is_fitted(self)
        return self.system_.simulate(start, t, inputs)

    @classmethod
    def _compile(cls) -> None:
        SymbolicRegressor._compile()
        _compile_kernels()

    def _terms(self, columns: np.ndarray, prior: Prior) -> list[Sequence[Term]]:
        return usual_terms(columns, prior)

    def _finish(self, ranking: Ranking, names: tuple[str, ...], rows: np.ndarray) -> None:
        courses, (fit, *others) = ranking.segments.courses, distinct(ranking.ranked())

        def formulas(system: SystemFit) -> tuple[Formula, ...]:
            rates = (written(system.equations, state) for state in range(courses.n_states))
            return tuple(Formula(rate, names, rows) for rate in rates)

        self.expressions_ = formulas(fit)
        self.system_ = System(self.expressions_, courses.held)
        self.conserved_ = self.system_.conserved_sums()
        fitted = fit.states[courses.grid.points]
        self.starts_ = fitted[[own.start for own in courses.slices]]
        self.ends_ = fitted[[own.stop - 1 for own in courses.slices]]
        self.terms_ = list(_terms_of(fit, names, rows))
        # The same terms and more are no other explanation.
        others = [o for o in others if not terms_in(fit.equations) < terms_in(o.equations)]
        behind = (
            (other, ranking.nats(other) - ranking.nats(fit)) for other in others[:MOST_RIVALS]
        )
        self.rivals_ = [
            RivalSystem(formulas(other), nats) for other, nats in behind if nats < RIVAL_NATS
        ]


@with_parameters
class PolynomialDynamics(SymbolicDynamics):
    """A sparse system of polynomials, of at most this `degree`."""

    _constraints: ClassVar[dict[str, list[Any]]] = {
        **BUDGET_CONSTRAINTS,
        "degree": [Interval(Integral, 1, 4, closed="both")],
    }

    _searches_laws: ClassVar[bool] = False

    degree: int = 3

    def _terms(self, columns: np.ndarray, prior: Prior) -> list[Sequence[Term]]:
        return [[term] for term in monomials(prior, self.degree)]


def _terms_of(fit: SystemFit, names: tuple[str, ...], rows: np.ndarray) -> Iterator[RateTerm]:
    """Weights may be equal or round by chance, so the errors count on neither."""
    equations = untied(fit.equations)
    layout = Layout(tuple(flux._replace(is_round=False) for flux in equations), fit.states.shape[1])
    shooting = Shooting(fit.segments, fit.noise.roots, Budget(None, None, None))
    errors = shooting.linearised(layout, fit.states)[0].standard_errors.tolist()
    for state in range(fit.states.shape[1]):
        for k in in_order(equations, state):
            term, weight, _, is_round = equations[k]
            inner = tuple(zip(term.values, errors[layout.firsts[term.shape] :], strict=False))
            formula = Formula(fold(term.program, without_unit_factor), names, rows)
            yield RateTerm(state, formula, weight, None if is_round else errors[k], inner)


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
    if np.asarray(t).dtype.kind in "mM":
        raise InputError("`t` has dates or durations. Give numbers, in the unit of the rates.")
    times = check_array(t, ensure_2d=False, dtype=np.float64, input_name="t")
    if times.size != len(times):
        raise InputError("`t` needs one time for each row.")
    states, names = _columns(X, "x", MOST_STATES, "states")
    further, more = np.empty((len(times), 0)), tuple[str, ...]()
    if inputs is not None and np.size(inputs):
        further, more = _columns(inputs, "u", MOST_INPUTS, "inputs")
    check_consistent_length(times, states, further, groups)
    numbers = np.zeros(len(times), np.intp)
    if groups is not None:
        labels = np.asarray(groups)
        is_mixed = labels.dtype == object and len({isinstance(label, str) for label in labels}) > 1
        if labels.ndim != 1 or is_mixed or (labels != labels).any():
            raise InputError("`groups` needs a label for each row: all text or all numbers.")
        numbers = np.unique(labels, return_inverse=True)[1]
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
