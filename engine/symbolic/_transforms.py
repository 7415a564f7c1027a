"""Transforms of the target and inputs under which a law may be simple, and the search of each."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._front import TrainingSet
from gpq.engine._resuming import State, restored_programs, saved_programs
from gpq.engine.expression._program import Program, Variable, run
from gpq.engine.symbolic._ansatz import (
    Ansatz,
    Exponents,
    LogPlane,
    exponents_of,
    plain_ansatz,
    unit_ansatzes,
)
from gpq.engine.symbolic._atoms import monomial
from gpq.engine.symbolic._measurements import Measurements
from gpq.engine.symbolic._risks import EXACT
from gpq.engine.symbolic._search import Knowledge, SearchOptions
from gpq.engine.symbolic._sum_search import LeastSquaresSearch
from gpq.engine.symbolic._terms import MAX_TERMS, SMALLEST_TERM

_LOG = 0  # as the power of a transform
POWERS = (1, _LOG, -1, 2, -2)
_UNDOING: dict[int, Program] = {
    1: (),
    _LOG: ("exp",),
    -1: ("div", 1.0),
    2: ("sqrt",),
    -2: ("div", 1.0, "sqrt"),
}
_MOST_LEFT_OUT = 0.25  # of the rows
_FEWEST_ROWS = 8


@dataclass(frozen=True)
class Transform:
    """(target/prefactor)**power, or its logarithm, as a function of the inputs."""

    prefactor: Program
    inputs: tuple[Program, ...]
    power: int

    @classmethod
    def of(cls, ansatz: Ansatz, bases: Sequence[Program], power: int) -> Self:
        inputs = tuple(_product_of(powers, bases) for powers in ansatz.inputs)
        return cls(_product_of(ansatz.prefactor, bases), inputs, power)

    @property
    def operators(self) -> set[str]:
        """Those that it adds to a formula."""
        parts = self.prefactor, _UNDOING[self.power], *self.inputs
        return {node for part in parts for node in part if isinstance(node, str)}


@dataclass(frozen=True)
class TransformedRows:
    """Transformed rows. A row's weight makes its small errors those of the target itself."""

    transform: Transform
    data: TrainingSet
    unit: float  # the target over the prefactor was divided by this, which has its sign
    log_scale: float  # the log of the error on the target, where the transform's is 1

    def formula(self, program: Program) -> Program:
        """The formula for the target, from one for the transform."""
        inputs = self.transform.inputs
        inner = (
            n for o in program for n in (inputs[o.position] if isinstance(o, Variable) else (o,))
        )
        return (
            "mul",
            "mul",
            self.unit,
            *self.transform.prefactor,
            *_UNDOING[self.transform.power],
            *inner,
        )


def transformed_rows(
    transform: Transform,
    X: np.ndarray,
    y: np.ndarray,
    roots: np.ndarray,
    noise: float,
    groups: ArrayLike | None = None,
) -> TransformedRows | None:
    """None if the transform is undefined. Rows within `noise` of zero say little about a power."""
    with np.errstate(all="ignore"):
        inputs = np.column_stack([run(program, X) for program in transform.inputs])
        prefactor = run(transform.prefactor, X)
        ratios, sizes = y / prefactor, np.abs(y)
        kept = np.isfinite(ratios)
        if transform.power != 1:
            kept &= sizes > min(noise, np.quantile(sizes, _MOST_LEFT_OUT / 2))
        if not (ratios[kept].any() and np.isfinite(inputs).all()):
            return None
        unit = float(np.median(np.abs(ratios[kept & (ratios != 0)])))
        unit = math.copysign(unit, np.median(ratios[kept]))
        ratios = ratios / unit
        if transform.power not in (1, -1):
            if (kept & (ratios < 0) & (sizes > noise)).any():
                return None
            kept &= ratios > 0
        target = ratios**transform.power if transform.power else np.log(ratios)
        derivatives = (
            np.abs(prefactor * unit * ratios ** (1 - transform.power) / (transform.power or 1))
            * roots
        )
        derivatives, target = derivatives[kept], target[kept]
        is_enough = kept.sum() >= max((1 - _MOST_LEFT_OUT) * len(kept), _FEWEST_ROWS)
        if not (is_enough and np.isfinite(target).all() and 0 < derivatives.max() < math.inf):
            return None
    weights = ((derivatives / derivatives.max()) ** 2).clip(1e-200)
    names = [f"x{j}" for j in range(len(transform.inputs))]
    groups = None if groups is None else np.asarray(groups)[kept]
    data = TrainingSet(inputs[kept], target, names, weights, groups, are_precisions=True)
    if not data.z.spread > 0:
        return None
    scale = 2 * (math.log(data.z.spread) + math.log(derivatives.max())) + math.log(weights.mean())
    return TransformedRows(transform, data, unit, scale)


def _transforms_of(ansatzes: Iterable[Ansatz], bases: Sequence[Program]) -> Iterator[Transform]:
    for ansatz in ansatzes:
        yield from (Transform.of(ansatz, bases, power) for power in POWERS if ansatz.inputs)


def _product_of(exponents: Exponents, bases: Sequence[Program]) -> Program:
    return monomial(*zip(bases, exponents, strict=True))


_MOST_COLUMNS = 30  # no law has more, and the plane's cost grows with their cube
_FEWEST_NONZERO = 4


class TransformProposer:
    """Says which transforms are worth a search, and how the noise grows.

    Noise is proportional to the target above a floor, which is either next to 0 or infinite.
    """

    def __init__(self, measurements: Measurements) -> None:
        self._units, self._loss = measurements.units, measurements.rows.loss
        self._X, y = measurements.sample.X, measurements.sample.y
        self._bases = [measurements.base(j) for j in range(self._X.shape[1])]
        self._inputs = np.column_stack([run(base, self._X) for base in self._bases])
        sizes = np.abs(y[y != 0])
        self.is_applicable = len(sizes) >= _FEWEST_NONZERO and self._X.shape[1] <= _MOST_COLUMNS
        self._typical = float(np.median(sizes)) if len(sizes) else 1.0
        self.floors = [min(self._loss.floor, sizes.min(initial=1e300)), math.inf]
        self._roots = np.array([self.roots(floor) for floor in self.floors])

    def roots(self, floor: float) -> np.ndarray:
        """Of the rows' weights, with a geometric mean of 1, so that errors can be compared."""
        y, given = self._loss.y, self._loss.roots.clip(1e-300)
        roots = np.log(given) - (np.log(np.hypot(y, floor)) if floor < math.inf else 0.0)
        return np.exp(roots - roots.mean())

    def likeliest_floor(self, predictions: np.ndarray) -> tuple[float, float]:
        """The floor under which these residuals are likeliest, and their size under it."""
        with np.errstate(all="ignore"):
            residuals = (self._loss.winsorised(predictions) - predictions) / self._typical
            errors = np.nan_to_num(((self._roots * residuals) ** 2).mean(axis=1), nan=math.inf)
        return self.floors[errors.argmin()], float(errors.min())

    @cached_property
    def plane(self) -> LogPlane:
        return LogPlane(self._inputs, self._loss.y, self.floors[0])

    @cached_property
    def unexplained(self) -> float:
        return self.plane.unexplained()

    def power_product(self) -> Program:
        return self.scaled(_product_of(exponents_of(self.plane.exponents()), self._bases))

    def scaled(self, product: Program) -> Program:
        with np.errstate(all="ignore"):
            ratios = self._loss.y / run(product, self._X)
        finite = ratios[np.isfinite(ratios)]
        return ("mul", float(np.median(finite)) * (1 + 1e-9) if len(finite) else 1.0, *product)

    def logarithm(self) -> Transform:
        return Transform((1.0,), tuple((Variable(j),) for j in range(len(self._bases))), _LOG)

    def proposals(self, y: np.ndarray, floor: float) -> tuple[list[Transform], list[Program]]:
        """The transforms, the likeliest first; and formulas that need no search."""
        ansatzes = list(dict.fromkeys(self._ansatzes(y, min(floor, self._typical))))
        products = [self.scaled(_product_of(ansatz.prefactor, self._bases)) for ansatz in ansatzes]
        transforms: dict[object, Transform] = {}
        for transform in _transforms_of(ansatzes, self._bases):
            # In logarithms a prefactor is a sum of terms, which the search starts from.
            transforms.setdefault(
                transform.inputs if transform.power == _LOG else transform, transform
            )
        return list(transforms.values()), products

    def _ansatzes(self, y: np.ndarray, floor: float) -> Iterator[Ansatz]:
        if self._units and not self._units.target.offset:
            yield from unit_ansatzes(self._units.columns, self._units.target, self._inputs)
        yield from LogPlane(self._inputs, y, floor).ansatzes()
        yield plain_ansatz(len(self._bases))


LONGEST_LAW = 45  # nodes; a transform that needs more does not suit the law
_FOLDED_NODES = 2  # the transform's own constants merge with the formula's
# Laws are short and precise, so nodes are dear, and the guards against noisy tables are off.
_FOR_LAWS: dict[str, Any] = {
    "largest_population": 48,
    "node_price": 0.02,
    "safe_margin": 0.0,
    "reach_cost": 0.0,
    "concentration_cost": 0.0,
    "wave_cost": 0.0,
    "wave_freedom": 4.0,
    "unshown_wave_cost": 0.0,
}


class TransformedSearch:
    """The search of one transform of the target."""

    def __init__(
        self, transformed: TransformedRows, options: SearchOptions, *, seeks_law: bool
    ) -> None:
        self.transformed, self.seeks_law = transformed, seeks_law
        self.spent = 0
        # A transform of the plain columns keeps their directions, or turns all of them round.
        sign, known = 1 if transformed.unit > 0 else -1, options.knowledge
        known = replace(
            known, directions=tuple((j, sign * d) for j, d in known.directions), is_positive=False
        )
        self._options = replace(options, knowledge=Knowledge() if seeks_law else known)
        self._room = options.max_size - len(transformed.formula((0.0,))) + _FOLDED_NODES

    @cached_property
    def inner(self) -> LeastSquaresSearch:
        """Made at the first turn, which many never get."""
        options, data = self._options, self.transformed.data
        if not self.seeks_law:
            room = max(self._room, 1 + SMALLEST_TERM)
            return LeastSquaresSearch(data, replace(options, max_size=room))
        settings, guesses = options.settings._replace(**_FOR_LAWS), []
        size = min(options.max_size, LONGEST_LAW)
        options = replace(options, grammar="free", max_size=size, settings=settings)
        if self.transformed.transform.power == _LOG:
            positive = np.flatnonzero(data.X.min(axis=0) > 0)[:MAX_TERMS].tolist()
            guesses = [[("log", Variable(j)) for j in positive]]
        return LeastSquaresSearch(data, options, guesses, starts_plain=False)

    @property
    def has_started(self) -> bool:
        return self.spent > 0

    def advance(self) -> None:
        budget = self._options.budget
        before = budget.evaluations
        self.inner.advance()
        self.spent += max(budget.evaluations - before, 1)

    def state(self) -> State:
        return {"spent": self.spent, "inner": self.inner.state() if self.has_started else None}

    def restore(self, state: State) -> None:
        self.spent = int(state["spent"])
        if self.has_started:
            self._options.go_to(state["inner"]["origin"])
            self.inner.restore(state["inner"])

    def log_errors(self) -> np.ndarray:
        """On the target, for each size."""
        errors = np.maximum(self.inner.evolution.archive["error"], EXACT)
        return np.log(errors) + self.transformed.log_scale

    def formula(self, size: int) -> Program:
        return self.transformed.formula(self.inner.draft(size))


_NOISE_WIDTH = 4.0  # root-mean-square errors


class TransformedSearches:
    """That of the logarithm under the relative loss, and those for a law."""

    def __init__(
        self,
        measurements: Measurements,
        proposer: TransformProposer,
        options: SearchOptions,
        law_options: SearchOptions,
    ) -> None:
        self._all, self._proposer, self._law_options = measurements, proposer, law_options
        self.for_laws: list[TransformedSearch] = []
        self._began_with: tuple[Program, float] | None = None
        self.logarithm = self._of_logarithm(options) if measurements.kind == "relative" else None

    @property
    def started(self) -> list[TransformedSearch]:
        return [search for search in self._searches if search.has_started]

    def start_laws(self, leader: Program, floor: float) -> list[Program]:
        """Afresh, with the rows' weights under this floor. Returns formulas that need no search."""
        self._began_with, X = (leader, floor), self._all.sample.X
        predictions = run(leader, X)
        y, roots = self._all.rows.loss.winsorised(predictions), self._proposer.roots(floor)
        residuals = (y - predictions) * (roots / roots.max())
        noise = _NOISE_WIDTH * math.hypot(*residuals) / math.sqrt(len(y))
        transforms, products = self._proposer.proposals(y, floor)
        self.for_laws = [
            TransformedSearch(rows, self._law_options, seeks_law=True)
            for transform in filter(self._is_allowed, transforms)
            if (rows := transformed_rows(transform, X, y, roots, noise))
        ]
        return products

    def state(self) -> State:
        began = self._began_with and (saved_programs(self._began_with[:1]), self._began_with[1])
        return {"began_with": began, "searches": [search.state() for search in self._searches]}

    def restore(self, state: State) -> None:
        if began := state["began_with"]:
            self.start_laws(restored_programs(began[0], self._all.sample.X.shape[1])[0], began[1])
        for search, own in zip(self._searches, state["searches"], strict=True):
            search.restore(own)

    @property
    def _searches(self) -> list[TransformedSearch]:
        return [*filter(None, [self.logarithm]), *self.for_laws]

    def _is_allowed(self, transform: Transform) -> bool:
        return self._law_options.vocabulary.allowed >= transform.operators

    def _of_logarithm(self, options: SearchOptions) -> TransformedSearch | None:
        """With the guards of the plain search, for a noisy table."""
        data, transform = self._all.data, self._proposer.logarithm()
        if not self._is_allowed(transform):
            return None
        roots = self._all.loss.linear_roots
        if not (rows := transformed_rows(transform, data.X, data.y, roots, 0.0, data.groups)):
            return None
        rows.data.evenness = data.evenness
        return TransformedSearch(rows, options, seeks_law=False)
