"""What every search is given: the tuned settings, and what the user knows of the formula."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine._curve_fit import Rival
from gpq.engine._errors import InputError
from gpq.engine._estimators import Imputed, column_position
from gpq.engine._front import FrontPoint, LikelihoodPoint
from gpq.engine._resuming import Leader, State, WarmStart
from gpq.engine.expression._parsing import Form, parse_form
from gpq.engine.expression._program import Program, Variable, is_column, summands
from gpq.engine.kernels._intervals import is_monotone_on
from gpq.engine.symbolic._terms import SMALLEST_TERM
from gpq.engine.symbolic._vocabulary import Vocabulary


class Settings(NamedTuple):
    """The tuned numbers of the generations. Users set none; the ablation benchmark varies some.

    A name that ends in `one_in` is a chance of one in so many. Capacities and guards against
    rounding are not tuned, and stand beside the code that they bound.
    """

    # The population starts small, so that seconds count, and doubles when progress stalls.
    first_population: int = 24
    largest_population: int = 768
    stall: int = 12  # generations without progress
    progress: float = 0.003  # in penalised loss: about 0.3% of the error
    renewal: float = 0.125  # the share of the population replaced in each generation
    protected_age: int = 3  # generations for a new model to grow before it can be replaced
    plain_start: float = 0.5  # the chance that a replacement starts from the plain model
    models_per_front_task: int = 24  # a few more tasks improve the smaller formulas

    # The sample of rows doubles too. It ranks the first, rough models as well as all rows do.
    first_rows: int = 2048
    row_growth: int = 2
    evaluations_per_row: int = 200  # by then the models have begun to fit their sample's noise

    # In log error. It makes terms compete for the room under the size limit.
    node_price: float = 1e-3

    # A task improves one model, in bursts of trials on one term.
    task_evaluations: int = 500
    burst: int = 32  # the other terms are factored once for all of these trials
    spare_bursts: int = 64  # beyond one for each evaluation; ends a task with few valid trials
    shake: float = 0.8  # the chance that a task begins by dropping a term, to leave an optimum
    # With these two, seven real tables were fitted as closely in about half of the time.
    crossover: float = 0.4  # the chance that it begins by taking in another model's terms
    overgrowth: float = 0.6  # the chance that a full model first grows, then loses its weakest
    slack: int = 8  # nodes beyond the limit, for that: about two terms
    slack_price: float = 3e-3  # of a node meanwhile, since it will displace another
    trimming_share: float = 0.3  # of the task's evaluations, which are left when the slack ends
    # Standard errors by which a trial may trail on a sample of rows. Few, as most trials lose.
    patience: float = 0.5

    # A trial is one small edit of the term in focus. A new term starts from an operand.
    whole_donor_one_in: int = 2  # a donor gives a whole term, at twice the chance `mixing`
    most_first_edits: int = 2  # of a term that starts from an operand
    mixing: float = 0.3  # the chance that an operand comes from a donor, and is not a column
    # One kind each has a function, a constant, a threshold or a second column. The rest are bare.
    operand_kinds: int = 10
    # One uniform draw picks the edit: the first whose bound exceeds it and that suits the node.
    rescale_below: float = 0.4  # a constant is multiplied by a factor near 1
    least_rescaling: float = 0.5  # that factor lies between this and 1 more
    redraw_below: float = 0.7  # a constant is drawn afresh
    prune_to_right_below: float = 0.075  # half of the prunings of a binary operator
    prune_below: float = 0.15  # an operator gives way to an operand, so terms can shrink
    swap_below: float = 0.25  # an operator gives way to another of its arity
    replace_below: float = 0.4  # a subtree gives way to a new operand
    combine_below: float = 0.78  # a subtree is joined to a new operand; products are built so
    any_constant_below: float = 0.82  # a subtree is joined to a constant, by any operator
    shift_below: float = 0.86  # a constant is added, which no weight can imitate
    threshold_below: float = 0.9  # a subtree is capped by min or max
    power_below: float = 0.91  # a subtree is raised to a constant; the rest apply a function
    operand_first_one_in: int = 3  # a new operand comes second more often, where it can divide

    # New constants suit the range of their other operand, so that units do not matter.
    plain_one_in: int = 4  # a plain number is drawn instead, as in laws
    slowest_rate: float = 0.5  # factor × range: below this a function is nearly a line
    fastest_rate: float = 12.0  # about two turns of a wave
    steepest_power: float = 3.0  # of a new exponent, of either sign
    nearest_origin: float = 0.01  # the zero of a shift, in ranges beyond the end of the range
    farthest_origin: float = 2.0

    # Tuning costs several evaluations, so only a trial that has won gets it.
    retuning_one_in: int = 4  # the next trial tunes a new winner, on all rows
    tuning_steps: int = 4
    shortenings: int = 3  # tries at a step that overshoots
    shortening: float = 4.0  # each is so many times shorter
    worth_another_step: float = 0.995  # as a ratio of errors

    # The penalised loss is the log of the error, plus these costs.
    freedom_cost: float = 0.5  # in nats, of a weight or constant: what it gains on noise
    operator_nats: float = 0.8  # to say which operator, among those that make sense there
    constant_nats: float = 0.7  # to say roughly where a threshold or an origin lies
    strict: float = 1.0  # the share of their description that the first searched terms pay
    lenient: float = 0.3  # the share that later terms pay
    strict_span: float = 20.0  # in nats; about three terms
    few_rows: float = 30.0  # with this many the cost doubles, as one odd row can carry a term
    wave_cost: float = 0.03  # a wave has to remove about 3% of the error
    wave_freedom: float = 30.0  # divided by the rows, a further cost: a frequency can fit noise
    unshown_wave_cost: float = 0.5  # without a period to show, it has to remove 40% more
    least_turns: float = 2.0  # over the safe range, so about one and a half in the data
    levels_per_turn: float = 3.0  # distinct values; with two, any frequency has an alias
    reach_cost: float = 0.15  # of straying far on rows beyond the training ranges
    far_rows: float = 0.02  # the weight, in rows, of a new row at the farthest point
    farthest_reach: float = 1e4  # in spreads; charged for a term that may be undefined there
    concentration_cost: float = 1.0  # of a term that rests on few rows
    safe_margin: float = 0.1  # a term must be defined this share of each range beyond its ends
    far_margin: float = 0.5  # a term pays for its reach this far beyond the ranges
    trusted_rows: int = 100  # this many count in full, even if they repeat
    trusted_weighted_rows: int = 20  # one heavy row must not leave the others no evidence at all

    # Under a likelihood, the search works on a quadratic likeness of it, renewed at each review.
    review_growth: float = 1.3  # reviews thin out, as each costs about a generation
    proposals: int = 2  # the best models that a review fits by the true likelihood
    least_curvature: float = 0.05  # of a row, beside the mean
    least_steepness: float = 0.05  # classes that a formula separates leave almost none
    least_precision: float = 0.01  # of the prior on weights; keeps them finite under separation
    least_unspent: float = 0.25  # bounds the correction of the dispersion for few groups
    fits_to_finish: float = 3.0  # the time that the finalists take, in fits of a plain model

    # The best ridge can lose to no ridge. Half of it, then one factor for all weights, seldom does.
    ridge_share: float = 0.5
    search_freedom: float = 0.5  # in weights: the overfit for each nat of description
    least_factor: float = 0.5  # a formula that has passed its test is not shrunk away

    # Finishing turns the best models into formulas.
    as_well: float = 1.01  # a smaller or rounder formula wins within this ratio of errors
    finishing_share: float = 0.25  # of `max_seconds`, at most; the front is thinned to keep to it
    least_shrinkage: float = 0.01  # below this, weights stay those of least squares
    dead_share: float = 1e-10  # a term with less of the target's spread is dropped


# Signs, doubles, halves and turns: the factors that laws have inside functions.
PLAIN_FACTORS = (-1.0, -1.0, 2.0, -2.0, 0.5, -0.5, math.pi, math.tau)
# A sum of terms adds already, so products are the operators most needed inside a term.
_FREQUENCIES = {
    "add": 4,
    "sub": 4,
    "mul": 12,
    "div": 8,
    "min": 2,
    "max": 2,
    "square": 9,
    "exp": 6,
    "log": 6,
    "sqrt": 6,
    "sin": 3,
    "cos": 3,
}
DEFINED_FREQUENCY = 9  # a user defines what the formula is likely to have


def frequency(operator: str) -> int:
    """How often an operator is drawn, beside others of its arity."""
    return _FREQUENCIES.get(operator, 1)


_MOST_GUESSES = 50
_MOST_UNKNOWNS = 20


@dataclass(frozen=True, kw_only=True)
class Knowledge:
    guesses: tuple[Form, ...] = ()
    required: tuple[int, ...] = ()
    directions: tuple[tuple[int, int], ...] = ()  # a column, and +1 or −1
    box: np.ndarray | None = None  # the training ranges
    is_positive: bool = False  # the target, on every training row
    gap_shares: Mapping[int, float] = field(default_factory=dict)  # of multiply imputed columns
    warm_start: WarmStart | None = None

    @classmethod
    def read(
        cls, estimator: Any, columns: Sequence[str], X: np.ndarray, imputed: Imputed | None
    ) -> Self:
        """From the parameters that every symbolic estimator has, once they are checked."""
        vocabulary: Vocabulary = estimator._vocabulary
        vocabulary.check_columns(columns)
        required = tuple(
            {column_position(c, columns, "require"): 0 for c in estimator.require or ()}
        )
        if constant := [columns[j] for j in required if not np.ptp(X[:, j])]:
            raise InputError(
                f"`require` has {constant[0]!r}, which has one value in all training rows, so they "
                "say nothing of its effect. Remove it from `require`."
            )
        return cls(
            guesses=tuple(
                read_form(text, columns, "guesses", vocabulary.defined)
                for text in estimator.guesses or ()
            ),
            required=required,
            directions=tuple(
                (column_position(column, columns, "monotone"), int(direction))
                for column, direction in (estimator.monotone or {}).items()
                if direction
            ),
            box=np.column_stack([X.min(axis=0), X.max(axis=0)]),
            gap_shares=imputed.gap_shares if imputed else {},
            warm_start=estimator._warm_start(),
        )

    def keeps_directions(self, program: Program) -> bool:
        box = self.box
        return all(box is None or is_monotone_on(program, box, *d) for d in self.directions)

    def is_honoured(self, program: Program) -> bool:
        return not self._missing([program]) and self.keeps_directions(program)

    def honouring(
        self, terms: Sequence[Program], fit: Callable[[Sequence[Program]], Program], max_size: int
    ) -> Program:
        """The weighted sum that `fit` makes of the terms, changed until it honours all.

        A required column that the data turn the wrong way stays in, with a weight of 0.
        """
        program, barred = fit(terms), set[Variable]()
        for _ in range(max_size if self.required or self.directions else 0):
            terms = [term for term in summands(program) if any(map(is_column, term))]
            wrong = [term for term in terms if not self.keeps_directions(term)]
            missing = self._missing(terms)
            if wrong:
                terms.remove(wrong[-1])
                barred.update(wrong[-1][-1:] if len(wrong[-1]) < SMALLEST_TERM else ())  # type: ignore[arg-type]
            elif terms and len(program) + SMALLEST_TERM * len(missing) > max_size:
                spare = [t for t in terms if self._missing([o for o in terms if o != t]) == missing]
                terms.remove((spare or [max(terms, key=len)])[-1])
            elif fresh := [column for column in missing if column not in barred]:
                terms += [(column,) for column in fresh]
                program = fit(terms)
                barred.update(column for column in fresh if column not in program)
                continue
            else:
                break
            program = fit(terms)
        for column in self._missing([program]):
            program = ("add", *program, "mul", 0.0, column)
        return program

    def _missing(self, terms: Sequence[Program]) -> list[Variable]:
        required = map(Variable, self.required)
        return [column for column in required if not any(column in term for term in terms)]


def check_knowledge(estimator: Any) -> None:
    """What can be checked before there are columns."""
    defined = estimator._vocabulary.defined
    guesses, require = estimator.guesses or (), estimator.require or ()
    if len(guesses) > _MOST_GUESSES or not all(isinstance(text, str) for text in guesses):
        raise InputError(
            f"`guesses` is a list of at most {_MOST_GUESSES} formulas, each in quotes."
        )
    for text in guesses:
        parse_form(text, (), "guesses", defined)
    if (needed := 1 + SMALLEST_TERM * len(require)) > estimator.max_size:
        raise InputError(f"`require` has {len(require)} columns, so set `max_size` to {needed}.")
    directions: Mapping[Any, Any] = estimator.monotone or {}
    for column, direction in directions.items():
        if isinstance(direction, bool) or direction not in (-1, 0, 1):
            raise InputError(
                f"`monotone` has {direction!r} for {column!r}. Use 1 if the target rises with the "
                "column, and -1 if it falls."
            )


def read_form(
    text: str, columns: Sequence[str], key: str, defined: Mapping[str, Program] | None = None
) -> Form:
    form = parse_form(text, columns, key, defined)
    if not any(isinstance(n, Variable) and n.position < len(columns) for n in form.program):
        raise InputError(
            f"`{key}` has {text[:60]!r}, which uses no column. The columns are "
            f"{', '.join(columns[:10])}{', …' * (len(columns) > 10)}."
        )
    if len(form.unknowns) > _MOST_UNKNOWNS:
        raise InputError(f"`{key}` has more than the limit of {_MOST_UNKNOWNS} constants to fit.")
    return form


Point = TypeVar("Point", FrontPoint, LikelihoodPoint)


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """What the user asked for, and the means to do it."""

    grammar: str
    max_size: int
    functions: Sequence[str]  # the built-in ones of the `vocabulary` that this search draws from
    vocabulary: Vocabulary
    settings: Settings
    budget: Budget
    rng: np.random.Generator
    threads: Executor
    n_threads: int
    knowledge: Knowledge

    def position(self) -> State:
        """How far the budget and the random numbers are."""
        return {"budget": self.budget.state() | {"trace": []}, "rng": self.rng.bit_generator.state}

    def go_to(self, position: State) -> None:
        """A part of a search that is made again from here comes out as it did."""
        self.budget.restore(position)
        self.rng.bit_generator.state = position["rng"]


class Search(ABC, Generic[Point]):
    domain: np.ndarray  # (columns, 2): the box on which its formulas are defined
    rivals: Sequence[Rival] = ()  # of the formula that `finish` chose, the nearest first

    @property
    def is_settled(self) -> bool:
        """Whether more time would be of no use."""
        return False

    def state(self) -> State | None:
        """Between two generations. None for a search that is soon done, and else starts again."""
        return None

    def restore(self, state: State) -> None:
        """On a search that has just been made. The caller then sets the `position`."""
        raise ValueError

    def population(self) -> State | None:
        """For a warm start."""
        return None

    @abstractmethod
    def leaders(self, seconds: float) -> Sequence[Leader]:
        """The front so far, as far as it can be brought up to date in that time."""

    @abstractmethod
    def advance(self) -> float:
        """Run one generation. Returns the largest share of the loss explained so far."""

    @abstractmethod
    def error(self) -> float:
        """The mean error of the model that would be chosen now; 0 if it fits exactly."""

    @abstractmethod
    def seconds_to_finish(self) -> float:
        """Roughly how long `finish` will take."""

    @abstractmethod
    def finish(self) -> tuple[list[Point], Point]:
        """The front, and the point of it that is expected to do best on new rows."""
