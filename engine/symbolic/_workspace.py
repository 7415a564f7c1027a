"""The rows that a search sees, and all that one thread needs to work on them."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._errors import InputError
from gpq.engine._front import TrainingSet
from gpq.engine._scores import effective_rows, standardise
from gpq.engine._splits import count_groups, distinct_rows, label_numbers
from gpq.engine.expression._formula import widened_ranges
from gpq.engine.kernels._compilation import Array, Records, dtype_of
from gpq.engine.kernels._machine import Machine, build_machine, padded_length
from gpq.engine.kernels._primitives import FUNCTIONS, MOST_DEFINED, N_OPERATORS, arity_of, symbol_of
from gpq.engine.kernels._simd import LANES
from gpq.engine.symbolic._definitions import VALUE_CAPACITY, Definition, compiled
from gpq.engine.symbolic._least_squares import (
    FIRST_TERM,
    INTERCEPT,
    LEVELS,
    SLOTS,
    TARGET,
    GramFactor,
    level_stops,
)
from gpq.engine.symbolic._search import DEFINED_FREQUENCY, Settings, frequency
from gpq.engine.symbolic._terms import LONGEST_TERM, TERM_CAPACITY, Summand, SumModel
from gpq.engine.symbolic._vocabulary import Vocabulary

_STACK_DEPTH = LONGEST_TERM // 2 + 1
MEMORY_BITS = 11  # room for the hashes of a task's trials, with few collisions


class Urn(TypedDict):
    """Operators to draw from, each as many times as its frequency. There is room for all."""

    count: int
    symbols: Annotated[
        np.ndarray, Array(int, sum(map(frequency, FUNCTIONS)) + MOST_DEFINED * DEFINED_FREQUENCY)
    ]


class State(TypedDict):
    # Fixed for the whole search.
    settings: Settings
    n_rows: float  # effective: fewer if weights are uneven
    distinct_share: float  # under 1 if each row stands for several
    n_columns: int
    column_nats: float  # to say which column
    steepness: float  # the weight of the log error: 1, unless it stands for a likelihood
    no_term: Summand
    allowed: Annotated[np.ndarray, Array(np.uint8, N_OPERATORS)]  # numba nests no booleans
    costs: Annotated[np.ndarray, Array(float, N_OPERATORS + 1)]  # and 0 for any terminal
    binary: Urn
    unary: Urn
    scratch: Annotated[np.ndarray, Array(int, _STACK_DEPTH)]  # addresses of intermediate outputs

    # The task in hand.
    rng: Annotated[np.ndarray, Array(np.uint64, 1)]
    evaluations_left: int
    model: SumModel
    fit: GramFactor
    slots: Annotated[np.ndarray, Array(int, SLOTS)]  # of the model's terms, then the spare ones
    forbidden: Annotated[np.ndarray, Array(int, SLOTS)]  # by slot: signs that break a direction
    tried: Annotated[np.ndarray, Array(np.uint64, 2**MEMORY_BITS)]  # hashes of whole models

    # The burst in hand.
    focus: int  # the term being varied, or `n_terms` for a new one
    n_basis: int  # the intercept and the other terms
    others_hash: np.uint64  # a hash of the other terms
    to_beat: Annotated[np.ndarray, Array(float, LEVELS)]  # the model's error on each level

    # The trial in hand, and room to edit, plan and tune it.
    trial: Summand
    operand: Summand
    backup: Summand
    stack: Annotated[np.ndarray, Array(int, TERM_CAPACITY)]
    derivatives: Annotated[np.ndarray, Array(float, (VALUE_CAPACITY, 2))]
    tuned_nodes: Annotated[np.ndarray, Array(int, TERM_CAPACITY)]
    wants_tight_bounds: int  # on calls. They are slow, so only a trial that has won gets them
    definitions: Annotated[Records[Definition], Array(Definition, MOST_DEFINED)]


class Task(TypedDict):
    """An order to improve one model."""

    parent: int
    mate: int  # a second parent, or 0
    seed: np.uint64
    evaluations: int
    max_size: int
    slack: int  # nodes by which the model may exceed that at first
    price: float  # of a node: makes terms compete for the room under `max_size`


_STATE, TASK = dtype_of(State), dtype_of(Task)


# A formula of this size is settled long before so many rows; its weights are fitted on all.
MAX_SEARCH_ROWS = 32_768
_MAX_SEARCH_CELLS = 2**24
_LEVEL_ROWS = 2048  # enough to tell a few levels from many
_WORTH_SAMPLING = 0.7  # a share of the rows
_UNEVEN = 1e-6  # of the mean weight
_MEASURED = 0.9  # a target with more values for each distinct row does not recur by chance


class Sample(NamedTuple):
    """Distinct rows in random order. Equal rows are merged into one of greater weight."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    safe_ranges: np.ndarray  # a term has to be defined on these
    far_ranges: np.ndarray  # a term pays for how far it strays on these
    effective_rows: float  # how many independent rows they are worth
    n_observations: int = 0  # the rows that are no mere copies of another


class WorkingTarget(NamedTuple):
    """What the models are to fit, on the sample's rows."""

    y: np.ndarray
    weights: np.ndarray  # they sum to 1
    steepness: float
    effective_rows: float

    def on_first(self, n_rows: float) -> "WorkingTarget":
        """On rows that are worth so many of even weight; or on all, if that would save little."""
        share = n_rows * float(self.weights @ self.weights)
        if share > _WORTH_SAMPLING:
            return self
        rows = slice(padded_length(math.ceil(share * len(self.y))))
        weights = self.weights[rows] / self.weights[rows].sum()
        return WorkingTarget(
            self.y[rows],
            weights,
            self.steepness,
            min(self.effective_rows, max(self.effective_rows * share, n_rows)),
        )


class Workspace(NamedTuple):
    machine: Machine
    far_ranges: np.ndarray
    levels: np.ndarray  # how many distinct values each column has, or enough
    directed: np.ndarray | None  # rows of a column and its direction, +1 or −1
    state: Records[State]  # one record


def most_search_rows(n_columns: int) -> int:
    return min(MAX_SEARCH_ROWS, _MAX_SEARCH_CELLS // n_columns)


def sampled_cells(X: np.ndarray) -> int:
    return min(len(X), most_search_rows(X.shape[1])) * X.shape[1]


def spans_decades(weights: np.ndarray) -> bool:
    return bool(weights.min() < _UNEVEN * weights.mean())


def fixed_rng() -> np.random.Generator:
    """For the sample of a search that takes no seed."""
    return np.random.default_rng(0)


def data_ranges(X: np.ndarray) -> np.ndarray:
    return np.column_stack([X.min(axis=0), X.max(axis=0)])


def guarded_ranges(X: np.ndarray, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The safe ranges and the far ones."""
    ranges = data_ranges(X)
    return widened_ranges(ranges, settings.safe_margin), widened_ranges(ranges, settings.far_margin)


def draw_sample(
    data: TrainingSet, settings: Settings, rng: np.random.Generator, limit: int = MAX_SEARCH_ROWS
) -> Sample:
    n_rows, n_columns = data.X.shape
    limit = min(limit, most_search_rows(n_columns))
    rows = np.sort(rng.choice(n_rows, limit, replace=False)) if n_rows > limit else slice(None)
    table = np.column_stack([data.X[rows], data.y[rows]])
    firsts, copies = distinct_rows(table)
    given = None if data.weights is None else data.weights[rows]
    groups = None if data.groups is None else label_numbers(data.groups, n_rows)[rows]
    repeats = _repeats(copies, table[firsts, -1], groups)
    effective = max(effective_rows(repeats), min(len(copies), settings.trusted_rows))
    if data.are_precisions:
        effective = len(repeats)
    if data.evenness < 1:
        effective = max(effective * data.evenness, min(effective, settings.trusted_weighted_rows))
    if data.groups is not None:
        # The rows of a group are worth more than one row, and less than as many independent ones.
        effective = math.sqrt(effective * min(count_groups(data.groups, n_rows), effective))
    order, weights = rng.permutation(len(firsts)), np.bincount(copies, given)
    table, weights = table[firsts[order]], weights[order] / weights.max()
    safe, far = guarded_ranges(data.X, settings)
    shares = weights / weights.sum()
    return Sample(table[:, :-1], table[:, -1], shares, safe, far, effective, len(repeats))


def _repeats(copies: np.ndarray, distinct_y: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """How often each observation is in the table. `copies` numbers the distinct rows.

    Equal rows are separate observations, unless they share a group. They are also copies if the
    target's values recur in hardly any other rows, since chance then cannot explain them.
    """
    if len(np.unique(distinct_y)) > _MEASURED * len(distinct_y):
        return np.bincount(copies)
    if groups is None:
        return np.ones(len(copies))
    return np.unique(np.column_stack([copies, groups]), axis=0, return_counts=True)[1]


def build_workspaces(
    sample: Sample,
    vocabulary: Vocabulary,
    settings: Settings,
    directions: Sequence[tuple[int, int]] = (),
    n_threads: int = 1,
) -> list[Workspace]:
    """They share the rows and the target. Each has its own outputs."""
    blank = _new_state(sample.X.shape[1], vocabulary, settings)
    n_scratch = _STACK_DEPTH + int(blank["definitions"]["length"].max())
    n_private = SLOTS - FIRST_TERM + n_scratch
    machine, addresses = build_machine(
        sample.X,
        np.arange(len(sample.y)),
        n_values=VALUE_CAPACITY * n_threads,
        n_outputs=FIRST_TERM + n_private * n_threads,
    )
    directed = np.array(directions, np.int64) if directions else None
    levels = 1 + np.count_nonzero(np.diff(np.sort(sample.X[:_LEVEL_ROWS], axis=0), axis=0), axis=0)
    spaces = []
    for thread, private in enumerate(np.split(addresses[FIRST_TERM:], n_threads)):
        records = blank.copy()
        records["fit"]["addresses"] = np.r_[addresses[:FIRST_TERM], private[n_scratch:]]
        records["scratch"] = private[:_STACK_DEPTH]
        for_steps = private[_STACK_DEPTH:n_scratch]
        records["definitions"]["addresses"][..., : len(for_steps)] = for_steps
        view = machine._replace(
            ranges=sample.safe_ranges,
            values=machine.values.copy(),
            code=machine.code.copy(),
            first_constant=machine.first_constant + thread * VALUE_CAPACITY * LANES,
        )
        spaces.append(Workspace(view, sample.far_ranges, levels, directed, records))
    return retargeted(spaces, WorkingTarget(sample.y, sample.weights, 1.0, sample.effective_rows))


def retargeted(spaces: Sequence[Workspace], working: WorkingTarget) -> list[Workspace]:
    """Set to work on as many of their first rows as the target has."""
    roots, n_rows = np.sqrt(working.weights), padded_length(len(working.y))
    memory, addresses = spaces[0].machine.memory, spaces[0].state[0]["fit"]["addresses"]
    target = roots * standardise(working.y, working.weights).values
    for slot, column in (INTERCEPT, roots), (TARGET, target):
        memory[addresses[slot] :][:n_rows] = np.pad(column, (0, n_rows - len(column)))
    stops = level_stops(n_rows)
    for space in spaces:
        state: State = space.state[0]
        state["steepness"], state["n_rows"] = working.steepness, working.effective_rows
        state["distinct_share"] = min(len(working.y) / working.effective_rows, 1)
        state["fit"]["shifts"] = not spans_decades(working.weights)
        state["fit"]["n_levels"], state["fit"]["stops"][: len(stops)] = len(stops) - 1, stops
    return [space._replace(machine=space.machine._replace(n_rows=n_rows)) for space in spaces]


def _new_state(n_columns: int, vocabulary: Vocabulary, settings: Settings) -> np.ndarray:
    records = np.zeros(1, _STATE)
    state: State = records[0]
    state["settings"], state["n_columns"] = settings, n_columns
    state["column_nats"] = math.log(max(n_columns, 2))
    for number, body in enumerate(vocabulary.defined.values()):
        records["definitions"][0, number] = compiled(body)
    built_in = {name: symbol_of(name) for name in FUNCTIONS if name in vocabulary.functions}
    for name, symbol in (built_in | vocabulary.symbols).items():
        state["allowed"][symbol], state["costs"][symbol] = True, vocabulary.cost_of([name])
        urn = state["binary"] if arity_of(symbol) == 2 else state["unary"]
        for _ in range(frequency(name) if name in built_in else DEFINED_FREQUENCY):
            urn["symbols"][urn["count"]] = symbol
            urn["count"] += 1
    return records


def checked_sigma(sigma: ArrayLike, rows: np.ndarray) -> np.ndarray:
    bars = np.asarray(sigma, np.float64)
    if bars.shape not in ((), (len(rows),)):
        raise InputError(f"`sigma` has shape {bars.shape}, but there are {len(rows):,} rows.")
    bars = np.broadcast_to(bars, len(rows))
    if (is_bad := ~((bars > 0) & np.isfinite(bars))).any():
        raise InputError(
            f"`sigma` is {bars[is_bad][0]} in row {is_bad.argmax()}. An error bar must be positive."
        )
    return bars


def merged_copies(
    columns: list[np.ndarray], groups: np.ndarray | None, counts: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The first row of each set that agrees in all `columns`, its group, and the set's count."""
    n_rows = len(columns[0])
    if n_rows > MAX_SEARCH_ROWS:  # the search takes a sample, so merging would save nothing
        return np.arange(n_rows), groups, counts
    labels = [] if groups is None else [label_numbers(groups, n_rows)]
    firsts, copies = distinct_rows(np.column_stack([*columns, *labels]).astype(np.float64))
    return firsts, None if groups is None else groups[firsts], np.bincount(copies, counts) * 1.0
