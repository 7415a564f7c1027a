"""One run in full: its model, scores, size-accuracy front and provenance."""

import json
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from gpq.engine._errors import GpqError, InputError
from gpq.engine.expression._formula import Formula
from gpq.service._records import Json, Plan, Result, StoredRun, strict
from gpq.service.grid._plan import FinalFit
from gpq.service.models._model import ReadableModel
from gpq.service.models._reading import (
    features_of,
    formulas_of,
    meaning_of,
    on_front,
    patterns_of,
    required_model,
    with_size,
)
from gpq.service.outcomes._outcome import Metric
from gpq.service.outcomes._regression import as_judged
from gpq.service.outcomes._table import OUTCOMES
from gpq.service.reports._document import Block, Equation, Note, Section, Table, number
from gpq.service.reports.formats._plain_text import to_text
from gpq.service.reports.sections._cautions import run_cautions
from gpq.service.reports.sections._coefficients import full_model
from gpq.service.reports.sections._estimates import score_text
from gpq.service.reports.sections._front import front_blocks
from gpq.service.reports.sections._laws import (
    chi2_notes,
    constant_blocks,
    constants_of,
    has_errors,
    loss_note,
    unit_note,
)
from gpq.service.reports.sections._plans import plan_blocks, weights_csv
from gpq.service.reports.sections._stability import final_stability
from gpq.service.reports.sections._terms import pattern_blocks, reading_notes
from gpq.service.reports.sections._validated import not_validated, validated
from gpq.service.reports.statistics._report import build_report
from gpq.service.reports.statistics._stability import shapes_of, stability_of
from gpq.service.runs._coefficients import Coefficients, coefficients_of
from gpq.service.runs._restoring import PredictionReader
from gpq.service.splits._table import read_split
from gpq.service.store._store import Store

_PARTS = ("train", "test")


def render_run(run: StoredRun, format: str, terms: Coefficients | None = None) -> str:
    """The run in one of `RUN_FORMATS`, with no final newline."""
    if format == "csv":
        return _csv(run)
    return {"text": _text, "latex": _latex, "json": _json}[format](run, terms)


def _csv(run: StoredRun) -> str:
    if run.spec.kind != "plan" or run.result is None:
        raise InputError(
            f"--format csv gives the weights of a finished plan, and run {run.id} is none. "
            "Use --format json."
        )
    return weights_csv(run.result).rstrip("\n")


def _text(run: StoredRun, terms: Coefficients | None) -> str:
    blocks = list(_outcome(run, run.result, terms) if run.result else _no_outcome(run))
    blocks.append(Section("Provenance", [Table([], list(_provenance(run)), "<<")]))
    return to_text(Section(f"Run {run.id}: {run.spec.algorithm}, {run.status}", blocks))


def _latex(run: StoredRun, terms: Coefficients | None) -> str:
    """An equation to paste into a paper, with the rest as comments."""
    from gpq.service.reports.formats._latex import equation, latex_block

    comments = textwrap.indent(_text(run, terms), "% ", lambda line: True)
    lines = [equation(f"f_{{{i}}}", f) for i, f in enumerate(features_of(run), 1)]
    if formulas := formulas_of(run):
        frame = required_model(run).frame
        link = frame.link
        lefts = [frame.left.latex()] if frame.left else [left for _, left in link.outputs]
        lines += [equation(left, f) for left, f in zip(lefts, formulas, strict=True)]
        lines += [latex_block(Note(link.usage))] if link.usage else []
    if patterns := patterns_of(run):
        return "\n".join([*map(latex_block, pattern_blocks(patterns)), comments])
    if not lines:
        return comments
    equations = "\n".join(lines)
    return f"{equations}\n% Constants are rounded above, and exact below.\n%\n{comments}"


def _json(run: StoredRun, terms: Coefficients | None) -> str:
    result = run.result or Result(metrics={}, size=None, formula=None, model={})
    place_keys, split = (
        ("experiment", "dataset", "method", "repeat", "fold"),
        read_split(run.spec.split),
    )
    content = {
        "id": run.id,
        "status": run.status,
        "attempts": run.attempts,
        "error": run.error,
        **asdict(run.spec),
        **{key: value for key, value in asdict(result).items() if key != "outputs"},
        "seconds": result.seconds if run.result else None,
        "aliases": _aliases(formulas_of(run)),
        "features": [{"formula": str(f), "aliases": f.aliases} for f in features_of(run)],
        "front": [
            {**entry, "formula": member.text, "aliases": _aliases(member.formulas)}
            for entry, member in _front(run)
        ],
        "terms": [
            {key: strict(own) if isinstance(own, float) else own for key, own in vars(row).items()}
            for row in (terms.rows if terms else ())
        ],
        "standard_errors": terms.errors if terms and not terms.obstacle else None,
        "constants": _constants(run, result),
        "places": [
            dict(zip(place_keys, (*names, *split.position(index)), strict=True))
            for *names, index in run.places
        ],
        "worker": run.worker,
        "submitted_at": run.submitted_at,
        "started_at": run.started_at,
        "finished_at": run.finished_at,
    }
    return json.dumps(content, indent=2, allow_nan=False, default=datetime.isoformat)


def _constants(run: StoredRun, result: Result) -> list[Json]:
    constants = result.model.get("constants", [])
    return [own if has_errors(run) else {**own, "standard_error": None} for own in constants]


def _front(run: StoredRun) -> list[tuple[Json, ReadableModel]]:
    if not (run.result and run.result.front):
        return []
    return [(entry, on_front(run, entry)) for entry in run.result.front]


def _aliases(formulas: Sequence[Formula]) -> dict[str, str]:
    return {alias: column for formula in formulas for alias, column in formula.aliases.items()}


def _no_outcome(run: StoredRun) -> Iterator[Block]:
    if run.status in ("queued", "running"):
        yield Note(f"This run is {run.status}, so it has no model yet.")
    else:
        yield Note("This run has no model. To run it again: gpq retry NAME")
    if run.error:
        yield Section("Cause", [Note(line) for line in run.error.splitlines() if line.strip()])


def _outcome(run: StoredRun, result: Result, terms: Coefficients | None) -> Iterator[Block]:
    if run.spec.kind == "plan":
        yield from plan_blocks(result)
        return
    if run.spec.kind not in OUTCOMES:
        yield Table([], [[name, str(value)] for name, value in result.metrics.items()], "<>")
        return
    frame, constants = required_model(run).frame, constants_of(run)
    score = as_judged(OUTCOMES[run.spec.kind], [result.metrics]).headline
    yield from run_cautions(result.metrics)
    yield from loss_note(result.metrics)
    for count, feature in enumerate(features_of(run), 1):
        caption = f"Feature {count}, size {feature.size}:"
        yield Equation(caption, str(feature), feature.aliases, exact=True)
    if formulas := formulas_of(run):
        for (meaning, _), formula in zip(frame.link.outputs, formulas, strict=True):
            caption = f"Formula, size {formula.size}{meaning}:"
            yield Equation(caption, str(formula), formula.aliases, exact=True, left=frame.left)
            if constants and formula.text() != str(formula):
                yield Equation("Rounded:", formula.text(), {}, left=frame.left)
        yield from [*unit_note(run), *reading_notes(frame, formulas)]
    elif patterns := patterns_of(run):
        yield Equation(f"Patterns{meaning_of(run)}:", str(patterns), {}, exact=True)
        yield from pattern_blocks(patterns)
    else:
        yield Note(
            "This model has no formula. It is stored as the recipe that refits it. "
            f"To use it: gpq predict {run.id} FILE"
        )
    features = frame.encoding.features
    for coded in (feature for feature in features if feature.kind in ("ordinal", "scale")):
        codes = ", ".join(f"{level!r} = {code}" for code, level in enumerate(coded.levels))
        yield Note(f"The column {coded.name!r} is coded {codes}.")
    if constants is not None:
        yield Section("Constants", list(constant_blocks(run, constants, result.metrics)))
    if isinstance(model := required_model(run), ReadableModel):
        yield from full_model(model, run.spec.kind, terms)
    yield Section(
        "Scores", [Table([], list(_scores(result, score)), "<>"), *_score_notes(result.metrics)]
    )

    if front := _front(run):
        blocks = list(front_blocks(run, result.metrics, front, score))
        aliases = _aliases([formula for _, member in front for formula in member.formulas])
        if aliases:
            blocks.append(Table(["name", "column"], list(aliases.items()), "<<"))
        yield Section("Best formula of each size", blocks)


def _score_notes(facts: Json) -> Iterator[Note]:
    yield from chi2_notes(facts)
    if facts.keys() & {"decades", "judged_by"}:
        yield Note("The largest values decide R², RMSE and MAE, which say little of the others.")
    if facts.get("ignores_sigma"):
        yield Note("This algorithm cannot use error bars, and ignored them in the fit.")


def _scores(result: Result, score: Metric) -> Iterator[tuple[str, str]]:
    for part in _PARTS:
        value = score.of(result.metrics, part)
        yield (
            f"{part} {score.label}",
            score_text(score, value) if score.is_ratio else number(value, 6),
        )
    for name, value in result.metrics.items():
        if name not in (f"{part}_{score.name}" for part in _PARTS):
            yield name, "-" if value is None else str(value)
    yield "seconds", f"{result.seconds:.2f}"


def _provenance(run: StoredRun) -> Iterator[tuple[str, str]]:
    spec = run.spec
    for experiment, dataset, method, index in run.places:
        repeat, fold = read_split(spec.split).position(index)
        place = f"dataset {dataset}, method {method}, repeat {repeat}"
        yield "experiment", f"{experiment}: {place}" + f", fold {fold}" * (fold is not None)
    yield "algorithm", f"{spec.algorithm}, revision {spec.revision}"
    yield "parameters", _settings({k: v for k, v in spec.params.items() if k != "goals"}) or "none"
    if spec.kind in OUTCOMES:
        yield "seed", str(spec.seed)
        yield "split", _settings(spec.split) if spec.split else "none: trained on all rows"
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


def _settings(settings: Json) -> str:
    return ", ".join(f"{name}={json.dumps(value)}" for name, value in settings.items())


def shown_run(store: Store, run: int, format: str, size: int | None = None) -> str:
    stored = with_size(store.run(run), size)
    try:
        terms = coefficients_of(stored, store.snapshot)
    except GpqError:  # the model can be shown even if its data or its split cannot be read
        terms = None
    return render_run(stored, format, terms)


def fitted_text(store: Store, plan: Plan, final: FinalFit | None, grid: str) -> str:
    stored = (store.run(row.id) for row in store.runs(plan.name))
    run = next(run for run in stored if run.spec.key == plan.runs[-1].spec.key)
    sections = _validation(store, final, Path(grid)) if final else []
    return "\n\n".join([shown_run(store, run.id, "text"), *(to_text(s, 1) for s in sections)])


def _validation(store: Store, final: FinalFit, grid: Path) -> list[Section]:
    submit, name = f"`gpq submit {shlex.quote(str(grid))}`", final.experiment
    rows = [
        row
        for row in store.runs(name)
        if (row.dataset, row.method) == (final.dataset, final.method)
    ]
    if not rows:
        return [
            not_validated(f"the grid has not been run with this method and dataset. Run {submit}.")
        ]
    if {store.run(row.id).spec.key for row in rows} != final.validating:
        return [
            not_validated(
                "the grid, its data or gpq's algorithm has changed since the grid was run, so the "
                f"stored scores are not those of this model. Run {submit} again."
            )
        ]
    n_done = sum(row.status == "done" for row in rows)
    unfinished = (
        f"only {n_done:,} of the {len(rows):,} runs that validate it are done. "
        f"See `gpq status {shlex.quote(name)}`."
    )
    scored = build_report(name, rows, store.run, PredictionReader(store)).datasets[0]
    if not (method := scored.methods[0]).estimates:
        return [not_validated(unfinished)]
    warning = unfinished * (n_done < len(rows))
    sections = [validated(method.estimates, f"gpq report {shlex.quote(name)}", warning)]
    if found := stability_of(method, PredictionReader(store)):
        terms = shapes_of(required_model(store.run(store.runs(final.plan.name)[-1].id)))
        blocks = final_stability(method.name, found, scored.split.combining, terms)
        sections.append(Section("Stability", list(blocks)))
    return sections
