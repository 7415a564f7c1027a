"""A stored system of equations, and its simulation along measured trajectories."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.engine.dynamics._courses import averaged, knots_of
from gpq.engine.dynamics._system import System
from gpq.engine.expression._formula import Formula
from gpq.engine.expression._program import Variable
from gpq.service._records import Json, StoredRun
from gpq.service._splits import EndLeftOut, Split
from gpq.service.study._dataset import Column, Dataset
from gpq.service.study._encoding import Encoding, Feature

_FORMAT = 1
ROW_VALUES = "starts", "ends"


def states_of(dataset: Dataset) -> list[Column]:
    return [dataset.roles[role] for role in sorted(dataset.roles)]


def measured(dataset: Dataset) -> np.ndarray:
    return np.column_stack([state.values for state in states_of(dataset)])


def encoded(encoding: Encoding, columns: Sequence[Column]) -> np.ndarray:
    """Gaps stay gaps, as they are filled along their trajectory."""
    gaps = [columns[encoding.origin(j).inputs[0]].values for j in range(len(encoding.names))]
    return np.where(np.isnan(gaps).T, np.nan, encoding.apply(columns))


def first_state(t: np.ndarray, X: np.ndarray) -> tuple[float, np.ndarray, np.ndarray] | None:
    """Where the simulation of new rows starts: the time, the state, and the cells left to score.

    It is the first time by which every state has been measured. A state with a gap just then is
    interpolated. No cell that went into the start is scored. None if a state has no value.
    """
    means = [pd.Series(x).groupby(t).mean().dropna() for x in X.T]
    if any(mean.empty for mean in means):
        return None
    time = max(mean.index[0] for mean in means)
    start = np.array([np.interp(time, mean.index, mean) for mean in means])
    last_used = [min(mean.index[mean.index >= time], default=time) for mean in means]
    return time, start, (t[:, None] > last_used) & ~np.isnan(X)


def scorable(dataset: Dataset) -> np.ndarray:
    """rows × states: the cells that are scored when their trajectory is left out."""
    t, X = dataset.target.values, measured(dataset)
    cells = np.zeros(X.shape, bool)
    for at in pd.Series(t).groupby(np.asarray(dataset.groups)[:, 0]).indices.values():
        if origin := first_state(t[at], X[at]):
            cells[at] = origin[2]
    return cells


def equations_of(rates: Sequence[Formula]) -> list[tuple[Formula, Formula]]:
    """Each rate with its left side, such as dx/dt. If a column is named t, the clock is time."""
    names = rates[0]._names
    clock = "dtime" if "t" in names else "dt"
    quotient = "div", Variable(0), Variable(1)
    return [
        (Formula(quotient, (f"d{name}", clock)), rate)
        for name, rate in zip(names, rates, strict=False)
    ]


class Course(NamedTuple):
    """The rows of one trajectory on one side of a split, and where their simulation starts."""

    number: int  # of the trajectory
    is_test: bool
    rows: np.ndarray
    time: float
    start: np.ndarray
    is_scored: np.ndarray  # rows × states
    input_times: np.ndarray
    inputs: np.ndarray


class Term(NamedTuple):
    state: int
    term: Formula
    coefficient: float
    standard_error: float | None  # None if it was rounded, and infinite if it is undetermined
    inner: Sequence[tuple[float, float]]  # each fitted constant of `term`, with its error


class Errors(NamedTuple):
    """Of the test rows, for each state. Those of several splits add up."""

    n: np.ndarray
    squared: np.ndarray  # infinite if a simulation failed
    unchanged: np.ndarray  # the squared errors of keeping each state at its start
    # The squares about the state's mean. If whole trajectories take turns, that is the mean of all.
    total: np.ndarray
    usual: np.ndarray  # `n` times the variance of the training rows


@dataclass(frozen=True, kw_only=True)
class StoredSystem:
    clock: str
    encoding: Encoding  # of the states, and then the inputs
    system: System
    terms: Sequence[Term]
    conserved: Sequence[Formula]
    rivals: Sequence[tuple[Sequence[Formula], float]]  # with the nats that each is behind
    # The fitted states at the first and the last time of each training trajectory.
    starts: np.ndarray
    ends: np.ndarray
    errors: Errors | None = None

    @property
    def states(self) -> list[str]:
        return self.encoding.names[: len(self.system.rates)]

    @property
    def used(self) -> list[int]:
        """The encoded columns of the inputs that the equations have."""
        found = {column for rate in self.system.rates for column in rate._variables}
        return sorted(found - {*range(len(self.states))})

    @property
    def inputs(self) -> list[Feature]:
        """The table's columns that `used` comes from."""
        return [self.encoding.inputs[j] for j in sorted(self.encoding.inputs_of(self.used))]

    def to_json(self) -> Json:
        errors = self.errors._asdict().items() if self.errors else ()
        return {
            "format": _FORMAT,
            "time": self.clock,
            "encoding": self.encoding.to_json(),
            "rates": [rate.to_json() for rate in self.system.rates],
            "held": list(map(bool, self.system.held)),
            "terms": [
                [int(s), term.to_json(), float(c), _spelt(e), [[*map(_spelt, k)] for k in inner]]
                for s, term, c, e, inner in self.terms
            ],
            "conserved": [total.to_json() for total in self.conserved],
            "rivals": [
                {"rates": [rate.to_json() for rate in rates], "nats": float(nats)}
                for rates, nats in self.rivals
            ],
            "starts": [list(map(_spelt, state)) for state in self.starts],
            "ends": [list(map(_spelt, state)) for state in self.ends],
            "errors": {name: list(map(_spelt, values)) for name, values in errors},
        }

    @classmethod
    def from_json(cls, data: Json) -> Self:
        """Raises `ValueError` if the parts do not fit together."""
        if data["format"] > _FORMAT:
            raise InputError("This model needs a newer gpq.")
        encoding, n_states = Encoding.from_json(data["encoding"]), len(data["rates"])

        def formula(stored: Json) -> Formula:
            if list((read := Formula.from_json(stored)).columns) != encoding.names:
                raise ValueError("A formula does not fit its columns.")
            return read

        def rates(system: Json) -> tuple[Formula, ...]:
            return tuple(formula(f) for f, _ in zip(system["rates"], range(n_states), strict=True))

        def term(state: int, stored: Json, value: float, error: Any, inner: Any) -> Term:
            error = None if error is None else float(error)
            inner = [(float(constant), float(its_error)) for constant, its_error in inner]
            return Term(range(n_states)[state], formula(stored), float(value), error, inner)

        def by_state(values: Sequence[object]) -> np.ndarray:
            return np.array(values, float).reshape(-1, n_states)

        if n_states + len(data["held"]) != len(encoding.names):
            raise ValueError("The inputs do not fit the columns.")
        errors = {name: by_state(values)[0] for name, values in data["errors"].items()}
        return cls(
            clock=str(data["time"]),
            encoding=encoding,
            system=System(rates(data), tuple(map(bool, data["held"]))),
            terms=[term(*stored) for stored in data["terms"]],
            conserved=list(map(formula, data["conserved"])),
            rivals=[(rates(r), float(r["nats"])) for r in data["rivals"]],
            starts=by_state(data.get("starts", [])),
            ends=by_state(data.get("ends", [])),
            errors=Errors(**errors) if errors else None,
        )

    @classmethod
    def of(cls, run: StoredRun) -> Self:
        assert run.result
        return cls.from_json(run.result.model)

    def courses(self, dataset: Dataset, split: Split) -> Iterator[Course]:
        """Those that trained it, from their fitted starts, and then those that test it."""
        t, groups = dataset.target.values, np.asarray(dataset.groups)[:, 0]
        values = encoded(self.encoding, [*states_of(dataset), *dataset.features])
        X, inputs = np.hsplit(values, [len(self.states)])
        train, test = split.rows(dataset)
        for number, start in zip(np.unique(groups[train]), self.starts, strict=True):
            at = train[groups[train] == number]
            yield Course(number, False, at, t[at].min(), start, ~np.isnan(X[at]), t[at], inputs[at])
        for number in np.unique(groups[test]):
            at, whole = test[groups[test] == number], groups == number
            origin = first_state(t[at], X[at])
            if isinstance(split, EndLeftOut):
                origin = t[train].max(), self.ends[0], ~np.isnan(X[at])
            if origin:
                yield Course(number, True, at, *origin, t[whole], inputs[whole])

    def simulate(self, course: Course, times: np.ndarray) -> np.ndarray:
        """times × states. NaN before the course's start, and from where the solver fails."""
        steps, keys = np.unique(np.r_[course.input_times, course.time, times], return_inverse=True)
        given = np.full((len(keys), len(self.system.held)), np.nan)
        is_used = np.isin(range(len(self.states), len(self.encoding.names)), self.used)
        given[: len(course.inputs)] = np.where(is_used, course.inputs, 0.0)
        # Filled before the steps are cut, as a condition may stand in the first row only.
        inputs = knots_of(steps, averaged(keys, given)[0], self.system.held)[:, 1::2]
        is_kept = (steps >= course.time) & (steps <= max(times.max(), course.time))
        states = np.full((len(steps), len(self.states)), np.nan)
        states[is_kept] = self.system.simulate(course.start, steps[is_kept], inputs[is_kept])
        return states[steps.searchsorted(times)]


def _spelt(number: float | None) -> float | str | None:
    """JSON has no number for what is not finite."""
    return None if number is None else float(number) if np.isfinite(number) else str(number)
