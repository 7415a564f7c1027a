"""The estimator for numbers and counts."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gpq.engine._budget import Budget, TracePoint, symbolic_work
from gpq.engine._curve_fit import Constant, CurveFit, Noise
from gpq.engine._errors import InputError
from gpq.engine._estimators import (
    Imputed,
    Interval,
    StrOptions,
    column_names,
    weighted_rows,
    with_parameters,
)
from gpq.engine._front import FrontPoint, LikelihoodPoint, TrainingSet
from gpq.engine._scores import as_counts, decades_of
from gpq.engine.expression._parsing import parse_form
from gpq.engine.likelihoods._families import (
    LossName,
    Poisson,
    checked_exposure,
)
from gpq.engine.symbolic._additive import AdditiveRegression
from gpq.engine.symbolic._constant_errors import curve_of_approximation, curve_of_constant
from gpq.engine.symbolic._estimator import RISK_FUNCTIONS, SymbolicEstimator
from gpq.engine.symbolic._forms import FormSearch, read_bounds, read_per_group
from gpq.engine.symbolic._group_search import GroupFormSearch, SharedFormSearch
from gpq.engine.symbolic._measurements import Measurements, check_units, table_units
from gpq.engine.symbolic._scheduler import SearchScheduler
from gpq.engine.symbolic._search import Knowledge, Search, SearchOptions, read_form
from gpq.engine.symbolic._workspace import (
    checked_sigma,
    merged_copies,
    sampled_cells,
    spans_decades,
)

_FUNCTIONS = (*RISK_FUNCTIONS, "sin", "cos", "pow", "abs", "tanh", "asin", "atan")
_WORTH_CHECKING = 0.98  # of the error at which the choice last missed `target_error`
_NOT_IN_LAWS = ("min", "max")  # by default
NO_IMPUTATIONS = 'cannot pool several imputations. Set `missing` to "drop" or "impute".'


@with_parameters
class SymbolicRegressor(RegressorMixin, SymbolicEstimator):
    """The best formula within `max_size` nodes and the budget, with nothing to tune.

    The model is a law, if the rows show one. Otherwise it is intercept + Σ weight·term, with shrunk
    weights and plain terms, unless a free form clearly pays for the search that found it.

    Parameters
    ----------
    grammar : {"auto", "additive", "free"}
        "additive" has only plain terms: a column, a logarithm, a simple power, a hinge at a round
        value, or the product of two. It takes no seed. "free" has no preference for them.
    loss : {"auto", "squared", "relative", "huber", "poisson"}
        "auto" chooses the noise model with the formula: even, relative or a power of the value,
        with or without outliers. An approximation stays under the squared loss.
        "huber" suits outliers. With "poisson", y is a count and the formula is the logarithm of
        its rate.
    max_size : int
        The most nodes that `formula_` may have, weights included. Up to 1,000.
    functions : sequence of str
        What terms are made of: add, sub, mul, div, square, exp, log, sqrt, min, max, sin, cos,
        pow, abs, tanh, asin, atan; and on request acos, tan, sinh, cosh, log10, erf and aq.
        For counts, the default ends at max.
    define : dict or None
        Further operators of u, or of u and v, such as {"sigmoid": "1/(1 + exp(-u))"}.
    costs : dict or None
        What operators cost in the choice of a formula, such as {"sin": 3}. The default is 1.
    units, target_units : list or dict of str; str
        As Pint reads them, for each column or by name. Dimensionless groups are searched first.
    named_forms : bool
        Whether the search starts from the curves that have names, such as Michaelis–Menten.
    form : str or None
        A formula whose names that are no columns are fitted, in place of a search.
    bounds : dict or None
        The lowest and highest value of constants of `form`, such as {"K": [0, np.inf]}.
    per_group : bool or sequence of str
        The constants of `form` that differ between the `groups` of `fit`, or True for all.
        True without a form searches for one that the groups share, and for what differs in it.
    guesses : sequence of str or None
        Formulas for the search to start from.
    require : sequence of str or int, or None
        Columns that have to appear.
    monotone : dict or None
        1 or -1 for each column in which the formula may only rise, or only fall.
    population_size : int or None
        With None it starts small, and doubles whenever progress stalls.
    max_seconds, max_generations, max_evaluations : number or None
        The first that is reached ends the search; with none, a number of evaluations that takes
        a few seconds on a table of this shape. Seconds are wall time, without compilation.
    target_error : float or None
        Also stop once the model's mean squared error, or mean deviance, is at most this.
        The automatic loss is then the squared one. It does not stop a fit under `per_group`.
    callback : callable or None
        Called after each generation with the newest point of `trace_`. Return True to stop.
    warm_start : bool
        Whether `fit` searches on from the last fit's population and front, with a new budget. The
        rows may differ, and the columns may not. A `form` and the additive grammar start afresh.
    n_jobs : int or None
        Threads; -1 is one for each core.
    random_state : int, RandomState or None
        Unless `max_seconds` ends the search, one seed gives one result for any `n_jobs`.

    Attributes
    ----------
    formula_, expression_, size_, front_, trace_, n_evaluations_
        As for `GPGOMEARegressor`, but the model is the point of `front_` that is expected to do
        best on new rows, which need not be the last.
    loss_ : str
        The nearest loss to its noise model: "huber" if outliers of even noise were left out.
    constants_ : tuple
        For a law, each fitted number with its `value`, `standard_error`, `unit` and `name`, and
        whether it is `on_bound`. Under `per_group`, these and `formula_` have the groups' means.
    covariance_ : ndarray
        Of `constants_`.
    group_constants_ : dict
        Under `per_group`, the constants that differ, by the label of each group.
    noise_
        The noise model, with its `kind`, `scale`, `power` and number of `outliers`.
    rivals_ : tuple
        Up to five other formulas that the data support, each with its `expression`, its `name`
        or None, and the `nats` by which it is behind.
    """

    _constraints: ClassVar[dict[str, list[Any]]] = {
        **SymbolicEstimator._constraints,
        "loss": [StrOptions({"auto", "squared", "relative", "huber", "poisson"})],
        "units": [list, tuple, dict, None],
        "target_units": [str, None],
        "named_forms": ["boolean"],
        "form": [str, None],
        "bounds": [dict, None],
        "per_group": ["boolean", list, tuple],
        "target_error": [Interval(Real, 0, None, closed="left"), None],
    }

    loss: str = "auto"
    functions: Sequence[str] = _FUNCTIONS
    units: Sequence[str] | dict[str, str] | None = None
    target_units: str | None = None
    named_forms: bool = True
    form: str | None = None
    bounds: dict[str, Sequence[float]] | None = None
    per_group: bool | Sequence[str] = False
    target_error: float | None = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        imputed: Imputed | None = None,
    ) -> Self:
        """Only the ratios of the weights matter, and a row of weight 0 is left out.

        `groups` has a label for each row, or two for pairs. Rows that share labels are less
        evidence than independent ones, so a larger formula has to gain more. Under `per_group` they
        share constants instead. `exposure` is the time or population over which each count was
        taken. `sigma` is each row's error bar: the standard deviation of its y.
        """
        budget, self._error_to_check = self._start(), self.target_error or 0.0
        rows, target = validate_data(self, X, y, dtype=np.float64, order="F", y_numeric=True)
        kept, weights, groups = weighted_rows(rows, sample_weight, groups, imputed)
        if sigma is not None and self.loss not in ("auto", "squared", "huber"):
            raise InputError(
                f'`sigma` already says how large each error may be, so loss="{self.loss}" cannot '
                "be used with it. Remove one of them."
            )
        if self.per_group and imputed:
            raise InputError(f"`per_group` {NO_IMPUTATIONS}")
        self._curves: dict[int, CurveFit] = {}
        self.loss_ = "squared" if self.loss == "auto" else self.loss
        if self.loss == "poisson":
            columns = [rows[kept], target[kept] * 1.0, checked_exposure(target, exposure)[kept]]
            firsts, groups, counts = merged_copies(
                columns, groups, as_counts(weights, imputed.effective_rows if imputed else None)
            )
            rows, target, exposure = (column[firsts] for column in columns)
            loss = Poisson(target, counts, exposure)
            return self._search_likelihood(rows, loss, groups, budget, imputed)
        if exposure is not None:
            raise InputError('`exposure` is for counts. Set loss="poisson".')
        bars = None if sigma is None else checked_sigma(sigma, rows)[kept]
        rows, target = np.asfortranarray(rows[kept]), target[kept].astype(np.float64)
        counts = as_counts(weights, imputed.effective_rows if imputed else None)
        evenness = 1.0 if counts is None else float(counts.mean())
        data = TrainingSet(rows, target, column_names(self), weights, groups, evenness=evenness)
        return self._search_numbers(data, bars, budget, imputed)

    @property
    def constants_(self) -> tuple[Constant, ...]:
        return getattr(self._point, "constants", None) or ()

    @property
    def covariance_(self) -> np.ndarray:
        return self._curve.covariance if self.constants_ else np.zeros((0, 0))

    @property
    def group_constants_(self) -> dict[Hashable, tuple[Constant, ...]]:
        found = self._curve.per_group if self.constants_ else None
        return {group.label: group.constants for group in found.groups} if found else {}

    @property
    def noise_(self) -> Noise:
        return self._curve.noise

    @property
    def _curve(self) -> CurveFit:
        if self.size_ not in self._curves:
            raise AttributeError("A formula for counts has no noise model, and no band.")
        return self._curves[self.size_]

    def predict_interval(
        self, X: ArrayLike, level: float = 0.95, groups: ArrayLike | None = None
    ) -> np.ndarray:
        """(rows, 2): the lows and highs between which this share of new measurements should lie.

        They take the formula's form as given. A new group's include the spread between groups.
        """
        check_is_fitted(self)
        if self.loss == "poisson":
            raise InputError("`predict_interval` is for a measured number, and not for counts.")
        if not (isinstance(level, Real) and 0 < level < 1):
            raise InputError(
                f"`level` is a share between 0 and 1, such as 0.95, and not {level!r}."
            )
        rows = self._new_rows(X)
        return self._curve.band(rows, level, labels=self._labels(rows, groups))

    def predict(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        """The formula's values, with a warning for rows where it is not known to be defined.

        For counts, the formula is the log of the rate, and this is the rate for each unit of
        exposure. Under `per_group`, a row whose label in `groups` is known gets that group's own
        constants, and any other row the mean ones.
        """
        check_is_fitted(self)
        if groups is not None and self.group_constants_:
            rows = self._new_rows(X)
            return self._curve.values(rows, self._labels(rows, groups))
        values = self._outputs(X, [self.expression_])[:, 0]
        with np.errstate(over="ignore"):
            return np.exp(values) if self.loss == "poisson" else values

    def _labels(self, rows: np.ndarray, groups: ArrayLike | None) -> list[Hashable]:
        if groups is None or not self.group_constants_:
            return []
        if (labels := np.asarray(groups, object)).shape not in [(len(rows),), (len(rows), 1)]:
            raise InputError(
                f"`groups` has shape {labels.shape}. Give one label for each of the "
                f"{len(rows):,} rows."
            )
        return list(labels.ravel())

    @property
    def _functions(self) -> Sequence[str]:
        is_for_risks = self._has_default_functions and self.loss == "poisson"
        return RISK_FUNCTIONS if is_for_risks else self.functions

    @property
    def _has_default_functions(self) -> bool:
        return set(self.functions) == set(_FUNCTIONS)

    def _search_numbers(
        self, data: TrainingSet, sigma: np.ndarray | None, budget: Budget, imputed: Imputed | None
    ) -> Self:
        self._variance = data.z.spread * data.z.spread
        vocabulary = self._vocabulary
        form = read_form(self.form, data.columns, "form", vocabulary.defined) if self.form else None
        units = table_units(self.units, self.target_units, data.columns)
        knowledge = Knowledge.read(self, data.columns, data.X, imputed)
        knowledge = replace(knowledge, is_positive=bool(data.y.min() > 0))
        if not (data.z.spread > 0 or form or self.per_group):
            mean = knowledge.honouring([], lambda _: (data.z.mean,), self.max_size)
            self.front_, self._domain, self.rivals_ = [data.scored(mean)], None, ()
            self._choose(self.front_[0])
            self._end(budget, [self.expression_], None)
            self._curves = {self.size_: curve_of_constant(self.expression_, len(data.y))}
            return self
        left_out = _NOT_IN_LAWS if self._has_default_functions else ()
        law_functions = [name for name in vocabulary.functions if name not in left_out]
        chooses_noise = self.loss == "auto" and sigma is None and self.target_error is None
        # Weights may be precisions, which would already have evened the noise.
        chooses_noise &= data.weights is None or (
            decades_of(data.y) > 0 and not spans_decades(data.weights)
        )
        searches: list[
            AdditiveRegression | FormSearch | GroupFormSearch | SearchScheduler | SharedFormSearch
        ] = []
        scheduler = partial(
            SearchScheduler, law_functions=law_functions, chooses_noise=chooses_noise
        )

        def search(options: SearchOptions) -> Search[FrontPoint]:
            measurements = Measurements(data, cast(LossName, self.loss_), sigma, units, options)
            bounds, has_names = self.bounds or {}, self.named_forms
            if form and self.per_group:
                is_own = read_per_group(self.per_group, form.unknowns)
                ends = read_bounds(bounds, form.unknowns)
                searches.append(
                    GroupFormSearch(form, is_own, ends, measurements, options, chooses_noise)
                )
            elif form:
                searches.append(FormSearch(form, measurements, options, bounds, chooses_noise))
            elif self.per_group:
                searches.append(
                    SharedFormSearch(
                        measurements,
                        options,
                        partial(scheduler, has_named_forms=False),
                        has_named_forms=has_names,
                        chooses_noise=chooses_noise,
                    )
                )
            elif self.grammar == "additive":
                searches.append(AdditiveRegression(measurements, options))
            else:
                searches.append(scheduler(measurements, options, has_named_forms=has_names))
            return searches[0]

        budget.default_to(symbolic_work("squared", len(data.X), sampled_cells(data.X)))
        self._search(search, budget, knowledge)
        self._describe(searches[0].measurements)
        return self

    def _describe(self, measurements: Measurements) -> None:
        """Each formula of the front gets its bands, and the loss its nearest name."""
        self._curves = {
            point.size: point.curve
            or curve_of_approximation(point.expression._program, measurements)
            for point in self.front_
        }
        is_robust = measurements.kind == "squared" and measurements.noise.reach < math.inf
        self.loss_ = "huber" if is_robust else measurements.kind

    def _check_values(self) -> None:
        super()._check_values()
        check_units(self.units, self.target_units)
        if self.loss == "poisson" and (self.units or self.target_units):
            raise InputError(
                "Units guide the search for a measured target, and not that for counts. Remove "
                "`units` and `target_units`."
            )
        if self.loss == "poisson" and (self.per_group or self.bounds):
            key = "per_group" if self.per_group else "bounds"
            raise InputError(
                f"`{key}` is for a measured number, and not for counts. Remove it, or fit the "
                'counts as numbers, with task = "regression" or in Python another `loss`.'
            )
        if self.form is None:
            self._check_search()
        else:
            parse_form(self.form, (), "form", self._vocabulary.defined)
            read_bounds(self.bounds or {}, [*(self.bounds or ())])  # the names need the columns
            if self.loss == "poisson":
                raise InputError("`form` is not available for counts. Give it under `guesses`.")
            if self.guesses:
                raise InputError("`form` leaves nothing to search for. Remove it or `guesses`.")

    def _check_search(self) -> None:
        if self.bounds:
            raise InputError("`bounds` holds the constants of a `form`. Give one, or remove it.")
        if self.per_group and isinstance(self.per_group, list | tuple):
            raise InputError(
                "A list under `per_group` names constants of a `form`. Give the form, or set "
                "`per_group` to true to search for one."
            )
        if self.per_group and self.grammar == "additive":
            raise InputError(
                '`per_group` searches for a law, which grammar = "additive" leaves out. Remove one '
                "of them."
            )

    def _is_told_to_stop(self, search: Search[Any], now: TracePoint) -> bool:
        if super()._is_told_to_stop(search, now):
            return True
        if self.target_error is None or (error := search.error()) > self._error_to_check:
            return False
        if not error:
            return True
        # The criterion may prefer a plainer formula to the search's best.
        self._error_to_check, point = _WORTH_CHECKING * error, search.finish()[1]
        if isinstance(point, LikelihoodPoint):
            return 2 * point.train_loss <= self.target_error
        error = (
            (1 - point.train_r2) * self._variance if point.train_loss is None else point.train_loss
        )
        return bool(error <= self.target_error)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags
