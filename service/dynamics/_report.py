"""How well systems simulate their courses, in an experiment's report and on a run's page."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from gpq.engine._errors import GpqError
from gpq.engine.expression._formula import Formula
from gpq.service._records import Json, RunRow, StoredRun
from gpq.service._splits import EndLeftOut, External, Split, read_split
from gpq.service._text import counted, listing, number, significant, some
from gpq.service.dynamics._equations import (
    constant_blocks,
    equation_blocks,
    rival_blocks,
    system_record,
)
from gpq.service.dynamics._figures import course_figures
from gpq.service.dynamics._run import scores_of
from gpq.service.dynamics._system import Errors, StoredSystem
from gpq.service.models._terms import split_terms
from gpq.service.outcomes._regression import R2
from gpq.service.reports._document import (
    Answer,
    Block,
    Caution,
    Note,
    Table,
    section,
)
from gpq.service.reports._experiment import UnscoredReport
from gpq.service.reports._validation import validation_of
from gpq.service.runs._restoring import PredictionReader
from gpq.service.store._store import Store

_MOST_IN_DETAIL = 4  # methods
_FLAT = 0.1  # a share of the training rows' variance
_POOR = 0.5  # an R²
_REMEDY = (
    "A state or an input may be missing from the table: one state by itself can only rise, or only "
    "fall."
)
_UNSEEN = "some test rows have a category that training lacked, which counts as the first one."
_MEANING = (
    "R² compares the simulated trajectory with the measurements, and is the mean of the states' "
    "own. The pooled R² adds their squared errors first, so the state with the largest numbers "
    "decides it."
)


@dataclass(frozen=True)
class _Validated:
    """One method's runs on one dataset, of which at least one is done."""

    rows: Sequence[RunRow]
    reader: PredictionReader

    @cached_property
    def done(self) -> list[RunRow]:
        return [row for row in self.rows if row.status == "done"]

    @cached_property
    def models(self) -> dict[int, StoredSystem]:
        return {row.id: StoredSystem.of(self.reader.run(row.id)) for row in self.done}

    @cached_property
    def median(self) -> StoredRun:
        ordered = sorted(self.done, key=lambda row: _rank(R2.of(row, "test")))
        return self.reader.run(ordered[(len(ordered) - 1) // 2].id)

    @cached_property
    def errors(self) -> Errors | None:
        found = [model.errors for model in self.models.values() if model.errors]
        return Errors(*np.sum(found, axis=0)) if found else None

    @property
    def name(self) -> str:
        return self.rows[0].method

    @property
    def model(self) -> StoredSystem:
        return self.models[self.median.id]

    @property
    def split(self) -> Split:
        return read_split(self.median.spec.split)

    @cached_property
    def scores(self) -> dict[str, float]:
        return scores_of(self.errors, self.model.states) if self.errors else {}

    @property
    def unchanged(self) -> dict[str, float]:
        """The scores of keeping every state at its start."""
        errors = self.errors and self.errors._replace(squared=self.errors.unchanged)
        return scores_of(errors, self.model.states) if errors else {}

    @property
    def scope(self) -> str:
        if isinstance(self.split, EndLeftOut):
            return "the end of the trajectory, which was left out"
        if isinstance(self.split, External):
            return "the trajectories of the `test` file"
        return "the trajectories that were left out"


def _methods(runs: UnscoredReport) -> list[_Validated]:
    names = dict.fromkeys(row.method for row in runs.rows)
    found = (_Validated([r for r in runs.rows if r.method == n], runs.predictions) for n in names)
    return [method for method in found if method.done]


def report_blocks(runs: UnscoredReport) -> Iterator[Block]:
    if not (methods := _methods(runs)):
        return
    if not methods[0].errors:
        for method in methods:
            yield from run_blocks(runs.predictions.store, method.median, False)
        return
    ranked = sorted(methods, key=lambda method: -_rank(method.scores["r2"]))
    yield Answer(_finding(ranked))
    yield from section("Scores", _validated_scores(methods))
    for method in ranked[:_MOST_IN_DETAIL]:
        is_on_screen = method is ranked[0] or method is methods[0]
        blocks = [*_median_system(method, is_on_screen), *_left_out_figures(method)]
        yield from section(f"Equations of {method.name}", blocks)
    if notes := getattr(runs.predictions.sources(runs.experiment).get(runs.name), "notes", ()):
        yield from section("How the table was read", map(Note, notes))


def _finding(ranked: Sequence[_Validated]) -> str:
    best, *others = ranked
    text = f"On {best.scope}, R² is {_score(best.scores['r2'])} for {best.name}"
    for other in others[:1]:
        theirs = {row.repeat: _rank(R2.of(row, "test")) for row in other.done}
        ours = {row.repeat: _rank(R2.of(row, "test")) for row in best.done}
        pairs = [(ours[split], theirs[split]) for split in ours.keys() & theirs.keys()]
        text += f", and {_score(other.scores['r2'])} for {other.name}."
        ahead, behind = sum(a > b for a, b in pairs), sum(a < b for a, b in pairs)
        if pairs and not (ahead or behind):
            text += " They are level in every split." * (len(pairs) > 1)
        elif len(pairs) > 1:
            text += (
                f" Of {len(pairs)} splits, {best.name} is ahead in {ahead} and behind in {behind}. "
                "No test of significance is made."
            )
        else:
            text += " One split cannot show that either is better."
    return text + "." * (not others)


def _rank(score: float) -> float:
    """Scores that are printed alike are level."""
    return -math.inf if math.isnan(score) else round(score, 3)


def _score(value: float) -> str:
    return "−∞" if math.isinf(value) else number(value)


def _score_tables(
    first: str, rows: Mapping[str, Mapping[str, float]], states: Sequence[str]
) -> Iterator[Table]:
    keys = {"R²": "r2"}
    if states[1:]:
        keys |= {"pooled R²": "r2_pooled"} | {f"R² of {s}": f"r2[{s}]" for s in states}
    cells = [[name, *(_score(row[key]) for key in keys.values())] for name, row in rows.items()]
    yield Table([first, *keys], cells, "<>", on_screen=True)
    cells = [[name, *(_rmse(row[f"rmse[{s}]"]) for s in states)] for name, row in rows.items()]
    yield Table([first, *(f"RMSE of {state}" for state in states)], cells, "<>")


def _rmse(value: float) -> str:
    return significant(value, 3) if math.isfinite(value) else number(value)


def _validated_scores(methods: Sequence[_Validated]) -> Iterator[Block]:
    fullest = max(methods, key=lambda method: len(method.done))
    rows = {method.name: method.scores for method in methods} | {"(no change)": fullest.unchanged}
    yield from _score_tables("method", rows, states := fullest.model.states)
    text = _MEANING if states[1:] else "R² is that of the simulated trajectory."
    models = [model for method in methods for model in method.models.values()]
    if given := dict.fromkeys(feature.name for model in models for feature in model.inputs):
        text += f" The simulations are given the measured {listing(given)}."
    yield Note(text, on_screen=True)
    start = "its first row, which is not scored, and whose noise counts against the equations"
    if isinstance(fullest.split, EndLeftOut):
        start = "the fitted state at the last training time"
    yield Note(
        f"Each simulation starts from {start}. The row (no change) keeps the states there. The "
        "errors of all splits are added up, and set against the variance of all scored rows."
    )
    yield from _flat_states(fullest.errors, states)
    yield from _poor_scores(max(methods, key=lambda method: _rank(method.scores["r2"])))
    for method in methods:
        scores = {row.id: R2.of(row, "test") for row in method.done}
        if failed := [id for id, score in scores.items() if math.isinf(score)]:
            yield Caution(
                f"Warning: the simulation of {method.name} failed in {len(failed)} of "
                f"{counted(len(scores), 'split')} (run {some(failed)}), so its R² is −∞."
            )
        if len(method.done) < len(method.rows):
            yield Caution(
                f"Warning: the scores of {method.name} cover only {len(method.done)} of its "
                f"{len(method.rows)} splits, so they cannot be set against those of all splits."
            )
        if any(row.facts.n_unsupported for row in method.done):
            yield Caution(f"{method.name}: {_UNSEEN}")
        if len(scores) > 1:
            each = some([_score(score) for score in scores.values()], most=20)
            yield Note(f"R² of {method.name} in each split, against its own variance: {each}.")


def _poor_scores(best: _Validated) -> Iterator[Caution]:
    if not (errors := best.errors):
        return
    # On a plateau, even the right equations leave all of the little variance unexplained.
    is_poor = errors.squared > (1 - _POOR) * np.maximum(errors.total, _FLAT * errors.usual)
    if poor := list(compress(best.model.states, is_poor)):
        yield Caution(f"Warning: {best.name} predicts {listing(poor)} poorly. {_REMEDY}")
    elif best.scores["r2"] <= best.unchanged["r2"]:
        yield Caution("Warning: the equations do no better than keeping each state at its start.")


def _flat_states(errors: Errors | None, states: Sequence[str]) -> Iterator[Caution]:
    is_flat = errors.total < _FLAT * errors.usual if errors else ()
    if flat := list(compress(states, is_flat)):
        yield Caution(
            f"The test rows of {listing(flat)} hardly vary, so they are a weak test, and R² there "
            "may be low even for the right equations. See the RMSE, with --full."
        )


def _median_system(method: _Validated, on_screen: bool) -> Iterator[Block]:
    run, model = method.median, method.model
    shapes = Counter(_shape(one.system.rates) for one in method.models.values())
    text = f"{method.name}, run {run.id}"
    if len(method.done) > 1:
        text += (
            f", which has the median score. {shapes[_shape(model.system.rates)]} of the "
            f"{len(method.done)} splits found these terms"
        )
    if not isinstance(method.split, External):
        text += f". To fit all rows: gpq fit GRID --method {shlex.quote(method.name)}"
    yield Note(text, on_screen=on_screen)
    yield from equation_blocks(model, run.id, False, on_screen)
    yield from constant_blocks(model, False)
    yield from rival_blocks(model)


def _shape(rates: Sequence[Formula]) -> tuple[frozenset[str], ...]:
    return tuple(
        frozenset([*(term.shape for term in parts.terms), *["1"] * bool(parts.intercept)])
        for parts in map(split_terms, rates)
    )


def _left_out_figures(method: _Validated) -> Iterator[Block]:
    """Each trajectory is simulated by the first run that left it out."""
    with suppress(GpqError):  # an export may have left the rows out
        dataset, found = method.reader.dataset(method.median), {}
        for id, model in reversed(method.models.items()):
            for course in model.courses(dataset, read_split(method.reader.run(id).spec.split)):
                if course.is_test or isinstance(method.split, EndLeftOut):
                    found[course.number, course.is_test] = model, course
        yield from course_figures(method.name, dataset, [found[key] for key in sorted(found)])


def run_blocks(store: Store, run: StoredRun, exact: bool) -> Iterator[Block]:
    assert run.result
    model, reader, facts = StoredSystem.of(run), PredictionReader(store), run.result.facts
    yield from equation_blocks(model, run.id, exact, True)
    yield from section("Constants", constant_blocks(model, True))
    yield from section("Rivals", rival_blocks(model))
    yield from section("Scores", _run_scores(run, model))
    with suppress(GpqError):  # an export may have left the rows out
        courses = model.courses(dataset := reader.dataset(run), read_split(run.spec.split))
        figures = course_figures(f"Run {run.id}", dataset, [(model, c) for c in courses])
        yield from section("Courses", figures)
    if not facts.n_test:
        yield from section("Validated scores", _validation(run, reader))


def _run_scores(run: StoredRun, model: StoredSystem) -> Iterator[Block]:
    assert run.result
    facts, stored = run.result.facts, run.result.scores
    rows = {
        part: {
            name.removeprefix(f"{part}_"): math.nan if value is None else value
            for name, value in stored.items()
            if name.startswith(f"{part}_")
        }
        | {"r2": R2.of(run.result, part)}
        for part in (("train", "test") if facts.n_test else ("train",))
    }
    yield from _score_tables("rows", rows, model.states)
    yield Note("Training trajectories are simulated from fitted starts.", on_screen=True)
    yield Note(_MEANING)
    if math.isinf(rows.get("test", rows["train"])["r2"]):
        yield Caution(
            "Warning: the simulation failed, as the solver could not follow it to the end."
        )
    elif poor := [state for state in model.states if rows["train"][f"r2[{state}]"] < _POOR]:
        yield Caution(f"Warning: these equations explain little of {listing(poor)}. {_REMEDY}")
    if facts.n_unsupported:
        yield Caution(f"Warning: {_UNSEEN}")
    yield from _flat_states(model.errors, model.states)


def _validation(run: StoredRun, reader: PredictionReader) -> Iterator[Block]:
    found = validation_of(reader.store, run)
    if not found.tested:
        yield Caution(
            "There are none: no grid has tested this method on these rows. `gpq init` writes one, "
            "and `gpq submit` runs it. The training scores flatter."
        )
        return
    method = _Validated(found.rows, reader)
    yield from _validated_scores([method])
    yield Caution(
        f"They are of the method, on {method.scope}. Quote them in place of the training scores. "
        f"For the details: gpq report {shlex.quote(found.experiment)}"
    )


def report_records(runs: UnscoredReport) -> Json:
    methods = [
        {
            "name": method.name,
            "validation": method.split.validation,
            "runs": Counter(row.status for row in method.rows),
            "test": method.scores,
            "no_change": method.unchanged,
            "median_run": {"id": method.median.id, **system_record(method.model)},
        }
        for method in _methods(runs)
    ]
    return {"methods": methods}


def report_estimates(runs: UnscoredReport) -> Iterator[Json]:
    for method in _methods(runs):
        basis = "external" if isinstance(method.split, External) else "out-of-fold"
        for metric, value in method.scores.items():
            place = {"dataset": runs.name, "method": method.name, "metric": metric, "basis": basis}
            unknown = dict.fromkeys(["low", "high", "constant"])
            yield {**place, "value": value, "n": len(method.done), **unknown}
