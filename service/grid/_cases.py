"""A grid's [[cases]] tables → one run for each method and each combination of swept goals."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gpq.engine._errors import InputError
from gpq.engine.radiotherapy._case import Goal
from gpq.service._records import PlannedRun, Snapshot
from gpq.service._wording import unknown
from gpq.service.cases._checks import check_goals
from gpq.service.cases._reader import read_case
from gpq.service.cases._snapshot import to_snapshot
from gpq.service.grid._names import Name

if TYPE_CHECKING:
    from gpq.service.grid._methods import Method

MAX_GOALS = 100
# Of `a` it is the size that is bounded.
_RANGES = {"a": (1e-3, 1e6), "eud": (1e-9, 1e9), "n": (1e-3, 1e4)}
_BOUNDS = ("min", "max")


class GoalEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    structure: str
    bound: Literal["min", "max"]
    a: float | None = None
    eud: float | None = None
    n: float | None = None
    sweep: dict[str, list[float]] = {}

    def values(self, key: str) -> list[float]:
        return self.sweep.get(key) or [getattr(self, key)]


class CaseEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    name: Name | None = None
    path: str
    goals: Annotated[list[GoalEntry], Field(min_length=1, max_length=MAX_GOALS)]

    @model_validator(mode="before")
    @classmethod
    def _has_sound_goals(cls, table: Any) -> Any:
        """Before pydantic's own checks, whose messages would not give the goal's number."""
        goals = table.get("goals") if isinstance(table, dict) else None
        for number, goal in enumerate(goals if isinstance(goals, list) else [], 1):
            if problem := next(_problems(goal), None):
                raise ValueError(f"goal {number}: {problem.removesuffix('.')}")
        return table

    @model_validator(mode="after")
    def _has_an_optimum(self) -> Self:
        if len(bounds := {goal.bound for goal in self.goals}) == 1:
            best = "no dose at all" if "max" in bounds else "an infinite dose"
            raise ValueError(f'give both a "min" and a "max" goal, or the best plan is {best}')
        return self

    @property
    def label(self) -> str:
        return self.name or Path(self.path).stem


class PlannedCase(NamedTuple):
    snapshot: Snapshot
    runs: list[PlannedRun]
    notes: list[str]


def count_variants(entry: CaseEntry) -> int:
    return math.prod(len(values) for goal in entry.goals for values in goal.sweep.values())


def plan_case(entry: CaseEntry, methods: Sequence["Method"], folder: Path) -> PlannedCase:
    path = folder / entry.path
    case, notes = read_case(path)
    try:
        check_goals(case, enumerate(next(_variants(entry))[1], 1))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    snapshot = to_snapshot(case)
    runs: list[PlannedRun] = []
    for suffix, goals in _variants(entry):
        params = {"goals": [goal._asdict() for goal in goals]}
        for method in methods:
            variant = method._replace(name=method.name + suffix, params={**method.params, **params})
            # Nothing in a plan is random, so the grid's seed is no part of it.
            runs += variant.runs(entry.label, 0, snapshot=snapshot.key, split=None, seed=0)
    return PlannedCase(snapshot, runs, notes)


def _variants(entry: CaseEntry) -> Iterator[tuple[str, list[Goal]]]:
    """Each combination of the goals' sweeps, with what it adds to a method's name."""
    labels = _goal_labels(entry.goals)
    choices = [
        [
            Goal(goal.structure, goal.bound, *map(float, values))
            for values in itertools.product(*map(goal.values, _RANGES))
        ]
        for goal in entry.goals
    ]
    for goals in itertools.product(*choices):
        swept = ", ".join(
            f"{label} {key}={str(getattr(goal, key)).removesuffix('.0')}"
            for label, given, goal in zip(labels, entry.goals, goals, strict=True)
            for key in given.sweep
        )
        yield f" [{swept}]" if swept else "", list(goals)


def _goal_labels(goals: Sequence[GoalEntry]) -> list[str]:
    """The shortest names that tell the goals apart."""
    structures = [goal.structure if goal.structure.isprintable() else "" for goal in goals]
    bounded = [f"{name} {goal.bound}" for name, goal in zip(structures, goals, strict=True)]
    labels = []
    for number, (short, longer) in enumerate(zip(structures, bounded, strict=True), 1):
        if short and structures.count(short) == 1:
            labels.append(short)
        else:
            labels.append(longer if short and bounded.count(longer) == 1 else f"goal {number}")
    return labels


def _problems(goal: Any) -> Iterator[str]:
    """Only the first is of use: each check rests on those before it."""
    if not isinstance(goal, dict):
        yield "write it as a table, in braces"
    yield from (
        unknown("key", key, GoalEntry.model_fields)
        for key in goal
        if key not in GoalEntry.model_fields
    )
    if not isinstance(goal.get("structure"), str):
        yield "give the name of its `structure`"
    if goal.get("bound") not in _BOUNDS:
        yield '`bound` must be "min" or "max"'
    sweep = goal.get("sweep", {})
    if not isinstance(sweep, dict) or not all(isinstance(v, list) and v for v in sweep.values()):
        yield "`sweep` is a table of lists, such as { eud = [10, 12] }"
    yield from (unknown("swept key", key, _RANGES) for key in sweep if key not in _RANGES)
    for key, (least, most) in _RANGES.items():
        if key in goal and key in sweep:
            yield f"`{key}` is both set and swept. Keep one"
        if key not in goal and key not in sweep:
            yield f"the key `{key}` is required"
        values = sweep.get(key) or [goal[key]]
        for value in values:
            if type(value) not in (int, float):
                yield f"`{key}` must be a number, not {value!r:.80}"
            if key == "a" and value == 0:
                yield "a = 0 has no EUD. Use a < 0 against cold spots, or a > 1 against hot spots"
            if not least <= (abs(value) if key == "a" else value) <= most:
                what = "the size of `a`" if key == "a" else f"`{key}`"
                yield f"{what} must be from {least:g} to {most:g}; got {value!r:.80}"
        if len(set(values)) < len(values):
            yield f"the sweep of `{key}` has a value twice"
