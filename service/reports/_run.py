"""One run, as `show` and `fit` print it: its model, scores, provenance and validation."""

import math
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np

from gpq.engine._errors import GpqError
from gpq.engine.expression._formula import Formula
from gpq.service._own_tasks import OWN_TASKS, task_of_run
from gpq.service._records import OF_ONE_RUN, Facts, Json, Result, StoredRun, flattened
from gpq.service._splits import read_split
from gpq.service._text import counted, number, significant
from gpq.service.models._model import ReadableModel, StoredFormula, StoredPoints
from gpq.service.models._reading import (
    features_of,
    formulas_of,
    meaning_of,
    model_of,
    on_front,
    patterns_of,
    required_model,
)
from gpq.service.outcomes import OUTCOMES
from gpq.service.outcomes._outcome import Metric, Outcome
from gpq.service.outcomes._regression import as_judged, loss_of_run
from gpq.service.reports._cautions import parent_text, run_cautions, settings_text, status_text
from gpq.service.reports._coefficients import coefficients_of
from gpq.service.reports._constants import constant_blocks, constants_of, law_record, lettered_form
from gpq.service.reports._document import (
    Answer,
    Block,
    Caution,
    Equation,
    Note,
    Section,
    Table,
    section,
)
from gpq.service.reports._estimates import (
    interval_text,
    pooled_labels,
    range_text,
    score_text,
    stored_interval,
)
from gpq.service.reports._experiment import build_report
from gpq.service.reports._fit import (
    FittedRows,
    fitted_rows,
    noise_notes,
    noise_record,
    outlier_score_note,
)
from gpq.service.reports._formulas import pattern_blocks, reading_notes, setting_notes
from gpq.service.reports._method import MethodReport, aliases_of
from gpq.service.reports._parts import unscored_part
from gpq.service.reports._per_group import scores_per_group
from gpq.service.reports._proportional_hazards import hazards_section, proportional_hazards
from gpq.service.reports._rivals import close_rivals_note, rival_blocks, rival_records
from gpq.service.reports._stability import final_stability, shapes_of, stability_of
from gpq.service.reports._terms import full_model, term_records
from gpq.service.runs._restoring import PredictionReader
from gpq.service.store._sources import source_of_run
from gpq.service.store._store import Store

if TYPE_CHECKING:
    from gpq.service.grid._plan import FinalFit

_DIGITS = range(3, 10)
_UNLIKELY = 0.005  # in each tail of χ²
_SQUARED = "the mean squared error"
_LOSSES = {
    "relative": "the mean of log(predicted/observed)²",
    "huber": "the mean squared error, with the misses of outliers capped",
}
_PARTS = ("train", "test")
_VALIDATED = "Validated scores"
_REPEATED = (
    "They are of the method, with every step repeated on each split, and estimate how this model "
    "does on new rows."
)
_BASES = {
    "mean": f"These are mean test scores. {_REPEATED}",
    "corrected": f"These scores are corrected for optimism by the bootstrap. {_REPEATED}",
    "out-of-bag": f"These are out-of-bag scores, which are a little pessimistic. {_REPEATED}",
    "pooled": f"These scores are pooled over the groups that were left out. {_REPEATED}",
    "out-of-fold": f"These are test scores. {_REPEATED}",
    "external": "These are the scores of this very model on the external cohort.",
}


def run_section(store: Store, run: StoredRun, *, exact: bool = True) -> Section:
    """Unless `exact`, formulas are rounded as far as their values allow."""
    if (result := run.result) is None:
        blocks = list(_no_model(run))
    elif run.spec.kind in OUTCOMES:
        rows = _rows_if_needed(store, run)
        blocks = [*_model(run, result, rows, exact), *_details(store, run, result, rows)]
    elif task := task_of_run(run):
        blocks = list(task.run_blocks(store, run, exact))
    elif (part := unscored_part(run.spec.kind)) and part.run_blocks:
        blocks = list(part.run_blocks(result))
    else:
        values = flattened(result.scores, result.facts).items()
        blocks = [Table([], [[name, str(value)] for name, value in values], "<>", on_screen=True)]
    blocks.append(Section("Provenance", [Table([], list(_provenance(run)))]))
    status = status_text(run.status, result.facts if result else Facts())
    return Section(f"Run {run.id}: {run.spec.algorithm}, {status}", blocks)


def _rows_if_needed(store: Store, run: StoredRun) -> FittedRows | None:
    """Only outliers and the rivals of a law are worth reading the table for."""
    if not isinstance(model := model_of(run), StoredFormula):
        return None
    is_needed = (model.curve and model.rivals) or (model.noise and model.noise.outliers)
    with suppress(GpqError):  # a run is shown even if its rows cannot be read
        return fitted_rows(run, PredictionReader(store)) if is_needed else None
    return None


def _no_model(run: StoredRun) -> Iterator[Block]:
    if run.status in ("queued", "running"):
        yield Answer(f"This run is {run.status}, so it has no model yet.")
    else:
        yield Answer("This run has no model. To run it again: gpq retry NAME")
    if run.error:
        yield Section("Cause", [Answer(line) for line in run.error.splitlines() if line.strip()])


def _model(run: StoredRun, result: Result, rows: FittedRows | None, exact: bool) -> Iterator[Block]:
    yield from run_cautions(result.facts)
    if run.spec.resumes:
        yield Note(f"It searched on from {parent_text(run)}.", on_screen=True)
    if result.facts.tuned:
        yield Note(f"Tuning chose {settings_text(result.facts.tuned)}.", on_screen=True)
    yield from (replace(block, on_screen=True) for block in _equations(run, exact))
    if isinstance(model := required_model(run), StoredFormula):
        yield from close_rivals_note(model, f"in: gpq show {run.id} --full")
        yield from noise_notes(model, result.facts, rows)


def _equations(run: StoredRun, exact: bool) -> Iterator[Note | Table | Equation]:
    frame, spell = required_model(run).frame, str if exact else Formula.text
    for count, feature in enumerate(features_of(run), 1):
        caption = f"Feature {count}, size {feature.size}:"
        yield Equation(caption, spell(feature), feature.aliases, exact=exact)
    if isinstance(model_of(run), StoredPoints):
        return  # its card of points follows
    if formulas := formulas_of(run):
        for (meaning, _), formula in zip(frame.link.outputs, formulas, strict=True):
            caption = f"Formula, size {formula.size}{meaning}:"
            yield Equation(caption, spell(formula), formula.aliases, exact=exact, left=frame.left)
            if constants_of(run) and formula.text() != spell(formula):
                yield Equation("Rounded:", formula.text(), {}, left=frame.left)
        if isinstance(model := model_of(run), StoredFormula):
            yield from lettered_form(model)
        yield from [*setting_notes(run), *reading_notes(frame, formulas)]
    elif patterns := patterns_of(run):
        caption = f"Patterns{meaning_of(run)}:"
        yield Equation(caption, str(patterns), {}, exact=True) if exact else Note(caption)
        yield from pattern_blocks(patterns)
    else:
        yield Note(
            "This model has no formula. It is stored as the recipe that refits it. "
            f"To use it: gpq predict {run.id} FILE"
        )
    for coded in (f for f in frame.encoding.features if f.kind in ("ordinal", "scale")):
        codes = ", ".join(f"{level!r} = {code}" for code, level in enumerate(coded.levels))
        yield Note(f"The column {coded.name!r} is coded {codes}.")


def _details(
    store: Store, run: StoredRun, result: Result, rows: FittedRows | None
) -> Iterator[Block]:
    if (constants := constants_of(run)) is not None:
        source = source_of_run(store, run.id)
        yield from section("Constants", constant_blocks(run, constants, result.facts, source))
    if isinstance(model := required_model(run), StoredFormula):
        yield from section("Rivals", rival_blocks(model, rows))
    if isinstance(model, ReadableModel):
        yield from full_model(model, run.spec.kind, coefficients_of(run, store))
        yield from hazards_section(run, PredictionReader(store))
    outcome = as_judged(OUTCOMES[run.spec.kind], [result])
    yield from section("Scores", [*_scores(result, outcome), *outlier_score_note(rows)])
    yield from section("Best formula of each size", _front(run, result, outcome.headline))


def _scores(result: Result, outcome: Outcome) -> Iterator[Block]:
    facts = result.facts
    metrics = [metric for metric in outcome.metrics if f"train_{metric.name}" in result.scores]
    parts = _PARTS if facts.n_test else _PARTS[:1]

    def cell(metric: Metric, part: str) -> str:
        # Only the leading score counts as non-finite where it is lacking.
        is_lacking = result.scores.get(f"{part}_{metric.name}") is None
        is_shown = metric == outcome.headline or not is_lacking
        return score_text(metric, metric.of(result, part)) if is_shown else "-"

    rows = [[part, *(cell(metric, part) for metric in metrics)] for part in parts]
    if f"test_{outcome.headline.name}_low" in result.scores:
        rows.append(["95%", *(range_text(m, stored_interval(m, result)) for m in metrics)])
    header = ["rows", *(m.label for m in metrics)]
    yield from scores_per_group(Table(header, rows, "<>", on_screen=True), result, metrics)
    exact = flattened(result.scores, facts) | {"seconds": f"{result.seconds:.2f}"}
    yield Table([], [[name, "-" if v is None else str(v)] for name, v in exact.items()], "<>")
    yield from _chi2_note(result)
    if facts.decades or facts.judged_by:
        yield Caution("The largest values decide R², RMSE and MAE, which say little of the others.")
    if facts.ignores_sigma:
        yield Caution("This algorithm cannot use error bars, and ignored them in the fit.")


def _chi2_note(result: Result) -> Iterator[Note]:
    from scipy.special import chdtrc

    if not result.facts.sigma or (reduced := result.scores.get("train_reduced_chi2")) is None:
        return
    n_rows, freedom = result.facts.n_train or 0, round(result.scores["train_freedom"] or 0)
    text = (
        f"χ² per degree of freedom is {reduced:.3g} on the training rows, with {freedom:,} degrees "
        f"of freedom: {counted(n_rows, 'row')} less "
        f"{counted(n_rows - freedom, 'fitted constant')}."
    )
    chance = chdtrc(freedom, reduced * freedom)
    if chance < _UNLIKELY:
        text += " That is too high for chance: the formula is wrong, or the error bars too small."
    elif chance > 1 - _UNLIKELY:
        text += (
            " That is too low for chance: the error bars are too large, or the formula overfits."
        )
    yield Caution(text)


def _front(run: StoredRun, result: Result, score: Metric) -> Iterator[Block]:
    if not result.front:
        return
    facts, models = result.facts, [on_front(run, entry) for entry in result.front]
    # The run's count of test rows tells a non-finite test score from the lack of such rows.
    front = [replace(e, facts=Facts(n_test=facts.n_test) | e.facts) for e in result.front]
    train, test = ([score.of(entry, part) for entry in front] for part in _PARTS)
    spell = _significant if score.is_ratio else number
    digits = _digits_needed(train, spell)
    columns = {"size": [str(entry.size) for entry in front]}
    losses = np.array([entry.scores.get("train_loss") for entry in front], dtype=float)
    is_score = np.isclose(losses, train, rtol=1e-6, atol=0) & (run.spec.kind == "regression")
    if has_loss := not (np.isnan(losses) | is_score).all():
        loss_digits = _digits_needed(losses.tolist(), _significant)
        columns["train loss"] = [_significant(loss, loss_digits) for loss in losses]
    columns[f"train {score.label}"] = [spell(value, digits) for value in train]
    if facts.n_test or not score.is_ratio:
        columns[f"test {score.label}"] = [spell(value, digits) for value in test]
    columns["formula, rounded"] = ["; ".join(f.text() for f in model.formulas) for model in models]
    yield Table.of_columns(columns, ">" * (len(columns) - 1) + "<")
    if has_loss:
        yield Note(f"The search was judged by the train loss: {_loss_meaning(run, facts)}.")
    if aliases := aliases_of([formula for model in models for formula in model.formulas]):
        yield Table(["name", "column"], list(aliases.items()))


def _significant(value: float, digits: int) -> str:
    return significant(value, digits) if math.isfinite(value) else number(value)


def _digits_needed(values: Sequence[float], spell: Callable[[float, int], str]) -> int:
    """The fewest digits that tell as many of the values apart as the most would."""
    return max(_DIGITS, key=lambda digits: len({spell(value, digits) for value in values}))


def _loss_meaning(run: StoredRun, facts: Facts) -> str:
    if run.spec.kind != "regression":
        return "the negative log-likelihood of a row, on average"
    name, model = loss_of_run(run.spec.params, facts), model_of(run)
    loss = _LOSSES.get(str(name), _SQUARED)
    if facts.loss_used and isinstance(model, StoredFormula) and (noise := model.noise):
        loss = _LOSSES["relative"] if noise.kind == "relative" else _SQUARED
        loss += f", with each miss divided by |value|**{noise.power:g}" * (noise.kind == "power")
        loss += ", without the outliers" * bool(noise.outliers)
    return loss + ", in units of the error bars" * bool(facts.sigma)


def _provenance(run: StoredRun) -> Iterator[tuple[str, str]]:
    spec = run.spec
    for experiment, dataset, method, index in run.places:
        repeat, fold = read_split(spec.split).position(index)
        place = f"dataset {dataset}, method {method}, repeat {repeat}"
        yield "experiment", f"{experiment}: {place}" + f", fold {fold}" * (fold is not None)
    yield "algorithm", f"{spec.algorithm}, revision {spec.revision}"
    if spec.resumes:
        yield "parent", parent_text(run)
    params = {
        name: value for name, value in spec.params.items() if name not in ("goals", *OF_ONE_RUN)
    }
    yield "parameters", settings_text(params) or "none"
    if spec.kind in OUTCOMES or spec.kind in OWN_TASKS:
        yield "seed", str(spec.seed)
        yield "split", settings_text(spec.split) if spec.split else "none: trained on all rows"
    yield "data", spec.snapshot
    if run.result:
        yield "versions", ", ".join(f"{name} {v}" for name, v in run.result.versions.items())
    yield "attempts", str(run.attempts)
    if run.worker:
        yield "worker", run.worker
    times = {"submitted": run.submitted_at, "started": run.started_at, "finished": run.finished_at}
    for event, time in times.items():
        if time:
            yield event, time.isoformat(" ", "seconds")


def run_record(store: Store, run: StoredRun) -> Json:
    terms, model, rows = coefficients_of(run, store), model_of(run), _rows_if_needed(store, run)
    result, split = run.result or Result(scores={}, model={}), read_split(run.spec.split)
    models = [on_front(run, entry) for entry in result.front]
    place_keys = "experiment", "dataset", "method", "repeat", "fold"
    return {
        **{key: value for key, value in vars(run).items() if key not in ("spec", "result")},
        **asdict(run.spec),
        "metrics": flattened(result.scores, result.facts),
        **{key: getattr(result, key) for key in ("size", "formula", "model", "trace", "versions")},
        "seconds": result.seconds if run.result else None,
        "aliases": aliases_of(formulas_of(run)),
        "features": [{"formula": str(f), "aliases": f.aliases} for f in features_of(run)],
        "front": [
            {**entry.to_front_entry(), "formula": own.text, "aliases": aliases_of(own.formulas)}
            for entry, own in zip(result.front, models, strict=True)
        ],
        "terms": terms.rows if terms else [],
        **term_records(model, terms),
        "proportional_hazards": proportional_hazards(run, PredictionReader(store)),
        "standard_errors": terms.errors if terms and not terms.obstacle else None,
        **law_record(run, source_of_run(store, run.id)),
        "noise": noise_record(model, rows) if isinstance(model, StoredFormula) else None,
        "rivals": rival_records(model, rows) if isinstance(model, StoredFormula) else [],
        "places": [
            dict(zip(place_keys, (*names, *split.position(index)), strict=True))
            for *names, index in run.places
        ],
        **(task.run_record(run) if (task := task_of_run(run)) else {}),
    }


def basis_of(method: MethodReport) -> str:
    """What its validated scores are. Empty if it has none."""
    pooled = pooled_labels(method.estimates)
    basis = _BASES[method.estimate.basis] if method.estimate else ""
    return basis + f" The folds' predictions are pooled for {pooled}." * bool(pooled)


def _not_validated(reason: str) -> list[Section]:
    return [
        Section(_VALIDATED, [Caution(f"There are none: {reason} The training scores flatter.")])
    ]


def validation_sections(
    store: Store, run: StoredRun, final: "FinalFit | None", grid: str
) -> list[Section]:
    """What the runs of the `grid` file say about `run`. `final` is None for the fit of a table."""
    if run.result is None or task_of_run(run) or (final is None and run.result.facts.n_test):
        return []
    if run.result.facts.stopped_early and final:
        return _not_validated("the grid validates the full search, and this one was stopped early.")
    if final is None:
        return _not_validated("no rows were held out. `gpq init` writes a grid that does so.")
    submit, name = f"`gpq submit {shlex.quote(grid)}`", shlex.quote(final.experiment)
    place = final.dataset, final.method
    rows = [row for row in store.runs(final.experiment) if (row.dataset, row.method) == place]
    if not rows:
        return _not_validated(
            f"the grid has not been run with this method and dataset. Run {submit}."
        )
    if {store.run(row.id).spec.key for row in rows} != final.validating:
        return _not_validated(
            "the grid, its data or gpq's algorithm has changed since the grid was run, so the "
            f"stored scores are not those of this model. Run {submit} again."
        )
    n_done, predictions = sum(row.status == "done" for row in rows), PredictionReader(store)
    unfinished = (
        f"only {n_done:,} of the {len(rows):,} runs that validate it are done. "
        f"See `gpq status {name}`."
    )
    (dataset,) = build_report(final.experiment, rows, predictions).datasets
    (method,) = dataset.methods
    if method.estimate is None:
        return _not_validated(unfinished)
    cells = [[e.metric.label, interval_text(e.metric, e)] for e in method.estimates.values()]
    blocks: list[Block] = [
        Table(["metric", "estimate [95% interval]"], cells, on_screen=True),
        Caution(
            f"{basis_of(method)} Quote them in place of the training scores. "
            f"For the details: gpq report {name}"
        ),
        *[Caution(f"Warning: {unfinished}")] * (n_done < len(rows)),
    ]
    sections = [Section(_VALIDATED, blocks)]
    if found := stability_of(method, predictions):
        terms, combining = shapes_of(required_model(run)), dataset.split.combining
        sections += section("Stability", final_stability(method.name, found, combining, terms))
    return sections
