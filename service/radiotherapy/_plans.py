"""A grid's [[cases]] → one run for each method and combination of goals, and that run itself."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from gpq.engine._errors import InputError
from gpq.engine.radiotherapy._anatomy import Case, Goal, dose_at_volume
from gpq.service._records import Facts, Json, PlannedRun, Result, RunSpec, Snapshot
from gpq.service._text import unknown
from gpq.service.radiotherapy._case import check_goals, read_case, to_snapshot
from gpq.service.runs._table import algorithm_of
from gpq.service.tables._reader import Keys, Name

if TYPE_CHECKING:
    from gpq.service.grid._methods import Method

MAX_GOALS = 100
# Of `a` it is the size that is bounded.
_RANGES = {"a": (1e-3, 1e6), "eud": (1e-9, 1e9), "n": (1e-3, 1e4)}
_BOUNDS = ("min", "max")


class GoalEntry(Keys):
    structure: str
    bound: Literal["min", "max"]
    a: float | None = None
    eud: float | None = None
    n: float | None = None
    sweep: dict[str, list[float]] = Field(default={})

    def values(self, key: str) -> list[float]:
        return self.sweep.get(key) or [getattr(self, key)]


class CaseEntry(Keys):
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
    keys = GoalEntry.model_fields
    yield from (unknown("key", key, keys) for key in goal if key not in keys)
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


PLAN_FORMAT = 1
_HISTOGRAM_PERCENTS = np.linspace(0, 100, 201)


def run_plan(spec: RunSpec, case: Case) -> Result:
    params = dict(spec.params)
    goals = [Goal(**goal) for goal in params.pop("goals")]
    planner = algorithm_of(spec).build(params, spec.seed).fit(case, goals)
    facts = Facts(
        n_beams=len(planner.beams_),
        n_beamlets=int(np.count_nonzero(planner.weights_)),
        converged=planner.converged_,
    )
    model = {
        "format": PLAN_FORMAT,
        "tau": planner.tau_,
        "iterations": planner.n_iter_,
        "beams": planner.beams_.tolist(),
        "gantry_deg": case.gantry.tolist(),
        "couch_deg": case.couch.tolist(),
        "goals": [
            {**goal._asdict(), "achieved_eud": float(eud), "cost": float(cost)}
            for goal, eud, cost in zip(goals, planner.euds_, planner.costs_, strict=True)
        ],
        "structures": [
            _describe(name, planner.dose_[rows], case.volumes[rows])
            for name, rows in case.structures.items()
        ],
        "weights": planner.weights_.tolist(),
        "beamlet_beams": case.beams.tolist(),
    }
    return Result(scores={"objective": planner.objective_}, facts=facts, model=model)


def _describe(name: str, dose: np.ndarray, volumes: np.ndarray) -> Json:
    d95, d10, *histogram = dose_at_volume(dose, volumes, [95, 10, *_HISTOGRAM_PERCENTS]).tolist()
    return {
        "name": name,
        "d95": d95,
        "d10": d10,
        "mean": float(np.average(dose, weights=volumes)),
        "max": float(dose.max()),
        "dvh": histogram,  # Dx for x evenly spaced from 0 to 100
    }
