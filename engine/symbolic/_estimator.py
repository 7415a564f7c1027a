"""What the symbolic estimators share, and those for classes and for survival."""

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from gpq.engine._budget import Budget, TracePoint, symbolic_work
from gpq.engine._curve_fit import Rival
from gpq.engine._errors import InputError
from gpq.engine._estimators import (
    RESUMING_CONSTRAINTS,
    Imputed,
    Interval,
    ProbabilityClassifier,
    ResumableEstimator,
    StrOptions,
    SurvivalEstimator,
    check_parameters,
    class_codes,
    column_names,
    thread_pools,
    weighted_rows,
    with_parameters,
)
from gpq.engine._front import LikelihoodPoint, TrainingSet
from gpq.engine._resuming import State, restoring
from gpq.engine._scores import as_counts
from gpq.engine.expression._formula import Formula, doubtful_rows
from gpq.engine.expression._program import Variable
from gpq.engine.kernels._intervals import is_defined_on
from gpq.engine.kernels._primitives import PAPER_FUNCTIONS, seeded_state
from gpq.engine.likelihoods._cox import Baseline, Cox, survival_target
from gpq.engine.likelihoods._families import Likelihood, Multinomial, class_likelihood
from gpq.engine.symbolic._additive import AdditiveSearch
from gpq.engine.symbolic._constant_fit import FitRows
from gpq.engine.symbolic._likelihood_search import LikelihoodRows, LikelihoodSearch, Observations
from gpq.engine.symbolic._search import Knowledge, Search, SearchOptions, Settings, check_knowledge
from gpq.engine.symbolic._sum_search import LeastSquaresSearch
from gpq.engine.symbolic._terms import SMALLEST_TERM
from gpq.engine.symbolic._vocabulary import Vocabulary
from gpq.engine.symbolic._workspace import merged_copies, sampled_cells

# Risks and rates seldom follow a wave, but often have a threshold.
RISK_FUNCTIONS = (*PAPER_FUNCTIONS, "sqrt", "min", "max")


@with_parameters
class SymbolicEstimator(ResumableEstimator):
    _settings = Settings()
    _error_to_check = 0.0  # under `target_error`
    _constraints: ClassVar[dict[str, list[Any]]] = {
        "grammar": [StrOptions({"auto", "additive", "free"})],
        "max_size": [Interval(Integral, 1 + SMALLEST_TERM, 1000, closed="both")],
        "functions": [list, tuple],
        "define": [dict, None],
        "costs": [dict, None],
        "population_size": [Interval(Integral, 2, 10_000, closed="both"), None],
        "guesses": [list, tuple, None],
        "require": [list, tuple, None],
        "monotone": [dict, None],
        "callback": [callable, None],
        "n_jobs": [
            Interval(Integral, 1, 256, closed="both"),
            Interval(Integral, None, -1, closed="right"),
            None,
        ],
        **RESUMING_CONSTRAINTS,
    }

    grammar: str = "auto"
    max_size: int = 63
    functions: Sequence[str] = RISK_FUNCTIONS
    define: dict[str, str] | None = None
    costs: dict[str, float] | None = None
    guesses: Sequence[str] | None = None
    require: Sequence[str | int] | None = None
    monotone: dict[Any, int] | None = None
    population_size: int | None = None
    callback: Callable[[TracePoint], bool | None] | None = None
    n_jobs: int | None = None

    @property
    def expression_(self) -> Any:
        return self._point.expression

    @property
    def formula_(self) -> Any:
        return self._point.formula

    @property
    def size_(self) -> int:
        return int(self._point.size)

    def with_size(self, size: int) -> Self:
        """A fitted copy whose model is the largest formula of `front_` within `size` nodes."""
        check_is_fitted(self)
        if not size >= (least := self.front_[0].size):
            raise InputError(f"A formula has at least {least} node{'s' * (least > 1)}, not {size}.")
        other = copy.copy(self)
        other._choose([point for point in self.front_ if point.size <= size][-1])
        other.rivals_ = ()
        return other

    def _repr_latex_(self) -> str | None:
        """With more than two classes, a line for each formula."""
        if not hasattr(self, "_point"):
            return None
        formulas = getattr(self._point, "expressions", None) or [self.expression_]
        lines = r" \\ ".join(f"& {formula.latex()}" for formula in formulas)
        return rf"$\begin{{aligned}} {lines} \end{{aligned}}$"

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        """Once fitted it has no HTML, which a notebook would show in place of the formula."""
        if latex := self._repr_latex_():
            return {"text/plain": repr(self), "text/latex": latex}
        return dict(super()._repr_mimebundle_(**kwargs))

    @property
    def _repr_html_(self) -> Any:
        if hasattr(self, "_point"):
            raise AttributeError("_repr_html_")
        return super()._repr_html_

    def _choose(self, point: Any) -> None:
        self._point = point

    def _start(self) -> Budget:
        if self.monotone:
            check_parameters(self)
            self._compile(has_directions=True)
        return super()._start()

    def _search(
        self,
        search_for: Callable[[SearchOptions], Search[Any]],
        budget: Budget,
        knowledge: Knowledge,
    ) -> Self:
        settings, vocabulary = self._settings, self._vocabulary
        if size := self.population_size:
            settings = settings._replace(first_population=size, largest_population=size)
        n_threads, reserve, explained = effective_n_jobs(self.n_jobs), 0.0, 0.0
        budget.reserve = lambda: reserve
        # The matrices are small, and BLAS's own threads would spin on the search's cores.
        # A formula that overflows gets an infinite error, which needs no warning.
        with (
            ThreadPoolExecutor(n_threads) as threads,
            thread_pools().limit(limits=1),
            np.errstate(all="ignore"),
        ):
            options = SearchOptions(
                grammar=self.grammar,
                max_size=int(self.max_size),
                functions=vocabulary.functions,
                vocabulary=vocabulary,
                settings=settings,
                budget=budget,
                rng=np.random.default_rng(seeded_state(self.random_state)),
                threads=threads,
                n_threads=n_threads,
                knowledge=knowledge,
            )
            search = search_for(options)
            if checkpoint := budget.monitor.checkpoint:
                explained = self._restore(search, options, checkpoint)
            budget.show(search.leaders, partial(self._state, search, options))
            while True:
                if budget.max_seconds < math.inf:
                    reserve = search.seconds_to_finish()
                # What the plain search has found gets its point in the trace.
                if budget.is_spent() and (budget.trace or not budget.evaluations):
                    break
                explained = max(explained, search.advance())
                budget.extend_trace(explained)
                if self._is_told_to_stop(search, budget.trace[-1]) or search.is_settled:
                    break
                budget.visit()
            population = search.population()
            self.front_, chosen = search.finish()
        self._choose(chosen)
        self.rivals_: tuple[Rival, ...] = tuple(search.rivals)
        self._domain: np.ndarray | None = search.domain
        formulas = (point.expression for point in (chosen, *self.front_))
        firsts = [formula[0] if isinstance(formula, tuple) else formula for formula in formulas]
        curve = getattr(chosen, "curve", None)
        self._end(budget, firsts, population, curve.name if curve else None)
        return self

    def _state(self, search: Search[Any], options: SearchOptions) -> State | None:
        own, rng = search.state(), options.rng.bit_generator.state
        return own and {"own": own, "rng": rng, "error_to_check": self._error_to_check}

    def _restore(self, search: Search[Any], options: SearchOptions, checkpoint: State) -> float:
        """Returns the share of the loss that was explained."""
        with restoring("checkpoint"):
            state = checkpoint["search"]
            search.restore(state["own"])
            options.go_to({**checkpoint, "rng": state["rng"]})
            self._error_to_check = float(state["error_to_check"])
            return options.budget.trace[-1].train_r2

    def _search_likelihood(
        self,
        rows: np.ndarray,
        loss: Likelihood,
        groups: ArrayLike | None,
        budget: Budget,
        imputed: Imputed | None,
    ) -> Self:
        names = column_names(self)
        knowledge = Knowledge.read(self, names, rows, imputed)
        if knowledge.directions and loss.shape:
            raise InputError("`monotone` needs a target of two classes. Remove it, or merge some.")
        fit = "cox" if isinstance(loss, Cox) else "likelihood"
        budget.default_to(symbolic_work(fit, len(rows), sampled_cells(rows), math.prod(loss.shape)))
        kind = AdditiveSearch if self.grammar == "additive" else LikelihoodSearch

        def search(options: SearchOptions) -> Search[LikelihoodPoint]:
            whole = Observations(np.asfortranarray(rows), loss, names, groups, options.settings)
            return kind(LikelihoodRows(whole, options), options)

        return self._search(search, budget, knowledge)

    @property
    def _functions(self) -> Sequence[str]:
        return self.functions

    @property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary.read(self._functions, self.define, self.costs)

    def _is_told_to_stop(self, search: Search[Any], now: TracePoint) -> bool:
        return bool(self.callback and self.callback(now))

    def _outputs(self, X: ArrayLike, formulas: Sequence[Formula]) -> np.ndarray:
        """(rows, formulas), with a warning for rows where one is not known to be defined."""
        rows = self._new_rows(X)
        values = np.column_stack([formula.evaluate(rows) for formula in formulas])
        doubtful = ~np.isfinite(values).all(axis=1)
        for formula in formulas:
            doubtful |= doubtful_rows(formula, self._domain, rows)
        if doubtful.any():
            warnings.warn(
                f"{doubtful.sum():,} of {len(rows):,} rows, first row {doubtful.argmax()}, lie so "
                "far outside the training ranges that the formula is not known to be defined.",
                stacklevel=3,
            )
        return values

    def _check_values(self) -> None:
        check_knowledge(self)
        if self.guesses and self.grammar == "additive":
            raise InputError(
                '`guesses` start the free search, which grammar = "additive" leaves out. Remove '
                "one of them."
            )

    @staticmethod
    @cache
    def _compile(has_directions: bool = False) -> None:
        """Load or compile the kernels, by a search too small to take any time itself."""
        X = np.random.default_rng(0).random((16, 2))
        data = TrainingSet(X, X[:, 0] * X[:, 1], ["a", "b"])
        tiny = SymbolicEstimator(grammar="free", population_size=2, random_state=0)
        tiny.n_features_in_ = 2
        guesses = [[("mul", Variable(0), Variable(1))]]
        tiny._search(
            lambda options: LeastSquaresSearch(data, options, guesses),
            Budget(None, 1, None),
            Knowledge(directions=((0, 1),) * has_directions, box=np.ones((2, 2))),
        )
        is_defined_on(guesses[0][0], np.ones((2, 2)))
        FitRows.of_ones(1).solve((1.0,), ((0,),), [[1.0]], 1)


_MAX_CLASSES = 30  # the work grows with their square, and nobody reads more formulas


class SymbolicClassifier(ProbabilityClassifier, SymbolicEstimator):
    """A formula for the log-odds, which starts from logistic regression and adds what pays.

    The parameters are those of `SymbolicRegressor`. With more than two classes, `max_size` holds
    for each formula.

    Attributes
    ----------
    classes_
        The labels, sorted.
    formula_, expression_
        For two classes, the log-odds of `classes_[1]`. For more, a tuple with the log-odds of each
        of `classes_[1:]` against `classes_[0]`. They have the same terms, with other weights.
    size_
        The nodes of all formulas together.
    front_
        The best model of each size, with its `train_loss`: the mean log loss.
    """

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        imputed: Imputed | None = None,
    ) -> Self:
        """Only the ratios of the weights matter. Rows of one group count as less evidence."""
        budget = self._start()
        rows, labels = validate_data(self, X, y, dtype=np.float64, order="F")
        check_classification_targets(labels)
        kept, weights, groups = weighted_rows(rows, sample_weight, groups, imputed)
        classes, codes = class_codes(labels[kept])
        if len(classes) > _MAX_CLASSES:
            raise InputError(
                f"The target has {len(classes):,} classes, over the limit of {_MAX_CLASSES}. "
                "Merge some, or use regression."
            )
        self.classes_, rows = classes, rows[kept]
        firsts, groups, counts = merged_copies(
            [rows, codes], groups, as_counts(weights, imputed.effective_rows if imputed else None)
        )
        loss = class_likelihood(codes[firsts], len(classes), counts)
        return self._search_likelihood(rows[firsts], loss, groups, budget, imputed)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The log-odds against `classes_[0]`: of the other class, or with more, of each class."""
        check_is_fitted(self)
        log_odds = self._outputs(X, self._point.expressions)
        return log_odds[:, 0] if len(self.classes_) == 2 else Multinomial.with_reference(log_odds)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return Multinomial.probabilities(self._outputs(X, self._point.expressions))


class SymbolicSurvival(SurvivalEstimator, SymbolicEstimator):
    """A formula for the log relative hazard, which starts from Cox's model and adds what pays.

    Hazards are taken to be proportional, and tied times are treated as by Efron. The parameters
    are those of `SymbolicRegressor`.

    Attributes
    ----------
    formula_, expression_, size_
        The log relative hazard. It has no intercept, which the baseline hazard would absorb.
    front_
        The best formula of each size, with its `train_loss`: the negative partial log-likelihood,
        divided by the number of rows.
    """

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        imputed: Imputed | None = None,
    ) -> Self:
        """`y` is a structured array: whether the event happened, the time, and any entry."""
        budget = self._start()
        rows = validate_data(self, X, dtype=np.float64, order="F")
        check_consistent_length(rows, target := survival_target(y))
        kept, weights, groups = weighted_rows(rows, sample_weight, groups, imputed)
        loss = Cox(
            survival_target(target[kept]),
            as_counts(weights, imputed.effective_rows if imputed else None),
        )
        self._search_likelihood(rows[kept], loss, groups, budget, imputed)
        self._baselines = {
            point.size: loss.baseline(point.expression.evaluate(rows[kept]))
            for point in self.front_
        }
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The log relative hazard: the higher, the sooner the event."""
        check_is_fitted(self)
        return self._outputs(X, [self.expression_])[:, 0]

    @property
    def _baseline(self) -> Baseline:  # type: ignore[override]
        return self._baselines[self.size_]
