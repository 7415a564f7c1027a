"""A finished run as the web page shows it: its front, and one model of it with its fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpq.engine._errors import GpqError
from gpq.service._own_tasks import task_of_run
from gpq.service._records import Facts, Result, StoredRun
from gpq.service._splits import read_split
from gpq.service.models._model import ReadableModel, StoredFormula, curve_per_group
from gpq.service.models._reading import formulas_of, model_of, on_front, required_model, with_size
from gpq.service.outcomes import OUTCOMES
from gpq.service.outcomes._regression import as_judged
from gpq.service.reports._analysis import PooledPredictions
from gpq.service.reports._calibration import paired
from gpq.service.reports._curves import draw_residuals, draw_risk_groups
from gpq.service.reports._document import Block, Equation, Figure, Note, Section, Table, section
from gpq.service.reports._drawing import MOST_POINTS, short
from gpq.service.reports._estimates import score_text
from gpq.service.reports._figures import prediction_figure
from gpq.service.reports._fit import fit_figures, fitted_rows
from gpq.service.reports._group_figures import group_figures
from gpq.service.reports._intervals import uncertainty_of
from gpq.service.reports._run import run_section
from gpq.service.runs._restoring import PredictionReader, Predictions, sides_of
from gpq.service.store._sources import methods_like, source_of_run
from gpq.service.store._store import Store

_LARGEST_TYPESET = 40  # nodes; a larger formula is easier to read as text


@dataclass(frozen=True, kw_only=True)
class FrontPoint:
    size: int
    formula: str
    train: float
    test: float  # NaN without test rows
    scores: str  # both in words
    is_chosen: bool  # by the run
    is_shown: bool


@dataclass(frozen=True, kw_only=True)
class RunView:
    front: Sequence[FrontPoint]
    score: str  # the label of the front's
    is_ratio: bool  # whether that score may span decades
    is_picked: bool  # whether the model is another than the run chose
    is_split: bool  # whether the run is one of a validation, and so no final model
    has_formula: bool
    own_exports: Sequence[str]  # the formats of an `OwnTask`
    validated_in: str | None  # for a fit on all rows, an experiment that tests its method
    summary: Sequence[Block]
    details: Sequence[Block]


def run_view(store: Store, run: StoredRun, size: int | None) -> RunView:
    """With a `size`, of the largest model of the front within it."""
    assert run.result
    shown = with_size(run, size)
    assert shown.result
    if not (is_picked := shown.result.formula != run.result.formula):
        shown = run  # the front's copy lacks the standard errors and the rivals
    summary, details = _sorted_out(run_section(store, shown, exact=False), shown)
    front, label, is_ratio, alike = [], "", False, []
    if model := model_of(shown):
        score = as_judged(OUTCOMES[run.spec.kind], [run.result]).headline
        front, label, is_ratio = list(_front(run, shown)), score.label, score.is_ratio
        summary += section("Fit and residuals", _fit(store, shown, is_picked))
        alike = [] if run.result.facts.n_test else methods_like(store, run.spec)
    return RunView(
        front=front,
        score=label,
        is_ratio=is_ratio,
        is_picked=is_picked,
        is_split=read_split(run.spec.split).is_of_a_validation,
        has_formula=isinstance(model, ReadableModel),
        own_exports=list(task.exports) if (task := task_of_run(run)) else [],
        validated_in=alike[0][0] if alike else None,
        summary=summary,
        details=details,
    )


def _sorted_out(document: Section, run: StoredRun) -> tuple[list[Block], list[Block]]:
    """The model and its scores, and then the other sections of `gpq show --full`, folded."""
    short = {f.text(): f for f in formulas_of(run) if f.size <= _LARGEST_TYPESET}
    model: list[Block] = []
    scores: list[Block] = []
    details: list[Block] = []
    for block in document.blocks:
        if isinstance(block, Equation):
            model.append(replace(block, formula=short.get(block.text, block.formula)))
        elif not isinstance(block, Section):
            model.append(block)
        elif block.title == "Scores":
            exact = [b for b in block.blocks if isinstance(b, Table) and not b.header]
            scores += section(block.title, (b for b in block.blocks if b not in exact))
            details += section("Exact scores", exact, folded=True)
        else:
            details.append(replace(block, folded=run.spec.kind in OUTCOMES))
    return [*model, *scores], details


def _front(run: StoredRun, shown: StoredRun) -> Iterator[FrontPoint]:
    """The run's own model is among them, though it may have been refined beyond the front."""
    assert run.result and shown.result
    result, score = run.result, as_judged(OUTCOMES[run.spec.kind], [run.result]).headline
    entries: dict[str | None, Result] = {on_front(run, e).text: e for e in result.front}
    entries |= {result.formula: result} if entries else {}
    tested = Facts(n_test=result.facts.n_test, untestable=result.facts.untestable)
    for text, entry in sorted(entries.items(), key=lambda pair: pair[1].size or 0):
        scored = replace(entry, facts=tested | entry.facts)
        train, test = score.of(scored, "train"), score.of(scored, "test")
        words = f"training {score.label} {score_text(score, train)}"
        words += f", test {score.label} {score_text(score, test)}" * (not np.isnan(test))
        formulas = formulas_of(run) if entry is result else on_front(run, entry).formulas
        yield FrontPoint(
            size=entry.size or 0,
            formula="; ".join(formula.text() for formula in formulas),
            train=train,
            test=test,
            scores=words,
            is_chosen=entry is result,
            is_shown=text == shown.result.formula,
        )


def _fit(store: Store, run: StoredRun, is_picked: bool) -> Iterator[Block]:
    reader, model = PredictionReader(store), required_model(run)
    try:
        train, test = sides_of(run, reader.dataset(run))
    except GpqError as error:
        yield Note(f"There are no figures. {error}".replace("`", ""))
        return
    parts = {"training": train, "test": test}
    if isinstance(model, StoredFormula) and (rows := fitted_rows(run, reader)):
        yield Note(f"The {len(parts.pop('training')):,} training rows:")
        if curve := curve_per_group(model):
            yield from group_figures(rows, curve, source_of_run(store, run.id))
        else:
            yield from fit_figures(rows, uncertainty_of(run, reader, is_resized=is_picked))
    stored = None if isinstance(model, ReadableModel) else reader.outputs(run.id)
    for part, positions in ((part, found) for part, found in parts.items() if len(found)):
        if isinstance(model, ReadableModel) or (stored and stored.on(positions) is not None):
            is_thinned = len(positions) > MOST_POINTS
            some = f", of which at most {MOST_POINTS:,} are drawn as points" * is_thinned
            yield Note(f"The {len(positions):,} {part} rows{some}:")
            yield from _of_predictions(reader.of_rows(run, positions), part)
        else:  # it would have to be fitted again, which can take hours
            yield Note(f"The model has not stored its predictions for all {part} rows.")


def _of_predictions(found: Predictions, part: str) -> Iterator[Block]:
    data, seen, said = found.data, found.data.observed, found.forecast
    if n_undefined := int((~np.isfinite(np.c_[found.output])).any(axis=1).sum()):
        yield Note(f"Warning: the model is undefined on {n_undefined:,} of them. None is drawn.")
        return
    facts = found.run.result.facts if found.run.result else Facts()
    if facts.start_stop or (part == "test" and facts.untestable):
        yield Note("They give no figure of their own. See the experiment's report.")
        return
    (caption, draw), each = prediction_figure(data.task), np.arange(len(data))
    caption, ones = f"{part.title()} rows: {caption}", np.ones(len(data))
    if data.task == "survival":  # the whole forecast adds the predicted risks
        yield Figure(
            part, caption, partial(draw_risk_groups, seen, said, ones, short(data.target.name))
        )
        return
    yield Figure(part, caption, partial(draw, data, said.output, part))
    tested = PooledPredictions(
        rows=each, runs=0 * each, units=each, shares=ones, observed=seen, forecast=said
    )
    if pairs := paired(data.task, tested):
        caption = f"{part.title()} rows: residuals, with their smoothed mean"
        yield Figure(f"{part} residuals", caption, partial(draw_residuals, tested, pairs, data))
