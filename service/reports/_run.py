"""One run in full, as `show` and `fit` print it: its model, scores, front and provenance."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np

from gpq.engine._errors import GpqError
from gpq.engine.expression._formula import Formula
from gpq.service._records import Facts, Json, Result, StoredRun, flattened
from gpq.service._splits import read_split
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
from gpq.service.outcomes import OUTCOMES
from gpq.service.outcomes._outcome import Metric, Outcome
from gpq.service.outcomes._regression import as_judged, loss_of_run
from gpq.service.reports._cautions import run_cautions, settings_text
from gpq.service.reports._coefficients import (
    constant_blocks,
    constants_of,
    full_model,
    has_errors,
    unit_note,
)
from gpq.service.reports._document import (
    Answer,
    Block,
    Caution,
    Equation,
    Note,
    Section,
    Table,
    counted,
    number,
    section,
    significant,
)
from gpq.service.reports._estimates import range_text, score_text, stored_interval
from gpq.service.reports._formulas import pattern_blocks, reading_notes
from gpq.service.reports._parts import UNSCORED_PARTS
from gpq.service.runs._coefficients import Coefficients, coefficients_of
from gpq.service.store._store import Store

_FEWEST_DIGITS, _MOST_DIGITS = 3, 9
_UNLIKELY = 0.005  # in each tail of χ²
_LOSSES = {
    "relative": "the mean of log(predicted/observed)²",
    "huber": "the mean squared error, with the misses of outliers capped",
}
_PARTS = ("train", "test")


def run_with_terms(
    store: Store, id: int, size: int | None
) -> tuple[StoredRun, Coefficients | None]:
    """The run within a size, and the table of its terms."""
    run = with_size(store.run(id), size)
    try:
        return run, coefficients_of(run, store.snapshot)
    except GpqError:  # the model can be shown even if its data or its split cannot be read
        return run, None


def run_section(run: StoredRun, terms: Coefficients | None, *, exact: bool = True) -> Section:
    """Unless `exact`, formulas are rounded as far as their values allow."""
    if (result := run.result) is None:
        blocks = list(_no_model(run))
    elif run.spec.kind in OUTCOMES:
        blocks = [*_model(run, result, exact), *_details(run, result, terms)]
    elif (part := UNSCORED_PARTS.get(run.spec.kind)) and part.run_blocks:
        blocks = list(part.run_blocks(result))
    else:
        rows = [
            [name, str(value)] for name, value in flattened(result.scores, result.facts).items()
        ]
        blocks = [Table([], rows, "<>", on_screen=True)]
    blocks.append(Section("Provenance", [Table([], list(_provenance(run)), "<<")]))
    return Section(f"Run {run.id}: {run.spec.algorithm}, {run.status}", blocks)


def _no_model(run: StoredRun) -> Iterator[Block]:
    if run.status in ("queued", "running"):
        yield Answer(f"This run is {run.status}, so it has no model yet.")
    else:
        yield Answer("This run has no model. To run it again: gpq retry NAME")
    if run.error:
        yield Section("Cause", [Answer(line) for line in run.error.splitlines() if line.strip()])


def _model(run: StoredRun, result: Result, exact: bool) -> Iterator[Block]:
    yield from run_cautions(result.facts)
    yield from _loss_note(result.facts)
    if result.facts.tuned:
        yield Note(f"Tuning chose {settings_text(result.facts.tuned)}.", on_screen=True)
    yield from (replace(block, on_screen=True) for block in _equations(run, exact))


def _equations(run: StoredRun, exact: bool) -> Iterator[Note | Table | Equation]:
    frame, spell = required_model(run).frame, str if exact else Formula.text
    for count, feature in enumerate(features_of(run), 1):
        caption = f"Feature {count}, size {feature.size}:"
        yield Equation(caption, spell(feature), feature.aliases, exact=exact)
    if formulas := formulas_of(run):
        for (meaning, _), formula in zip(frame.link.outputs, formulas, strict=True):
            caption = f"Formula, size {formula.size}{meaning}:"
            yield Equation(caption, spell(formula), formula.aliases, exact=exact, left=frame.left)
            if constants_of(run) and formula.text() != spell(formula):
                yield Equation("Rounded:", formula.text(), {}, left=frame.left)
        yield from [*unit_note(run), *reading_notes(frame, formulas)]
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


def _details(run: StoredRun, result: Result, terms: Coefficients | None) -> Iterator[Block]:
    if (constants := constants_of(run)) is not None:
        yield from section("Constants", constant_blocks(run, constants, result.facts))
    if isinstance(model := required_model(run), ReadableModel):
        yield from full_model(model, run.spec.kind, terms)
    outcome = as_judged(OUTCOMES[run.spec.kind], [result])
    yield from section("Scores", _scores(result, outcome))
    yield from section("Best formula of each size", _front(run, result, outcome.headline))


def _scores(result: Result, outcome: Outcome) -> Iterator[Block]:
    facts = result.facts
    metrics = [metric for metric in outcome.metrics if f"train_{metric.name}" in result.scores]
    parts = _PARTS if facts.n_test else _PARTS[:1]

    def cell(metric: Metric, part: str) -> str:
        # Only the leading score counts as non-finite where it is lacking.
        is_lacking = (
            metric != outcome.headline and result.scores.get(f"{part}_{metric.name}") is None
        )
        return "-" if is_lacking else score_text(metric, metric.of(result, part))

    rows = [[part, *(cell(metric, part) for metric in metrics)] for part in parts]
    if f"test_{outcome.headline.name}_low" in result.scores:
        rows.append(["95%", *(range_text(m, stored_interval(m, result)) for m in metrics)])
    yield Table(
        ["rows", *(m.label for m in metrics)], rows, "<" + ">" * len(metrics), on_screen=True
    )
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


def _loss_note(facts: Facts) -> Iterator[Note]:
    """Where the automatic loss had a choice to make."""
    if facts.loss_used == "relative":
        yield Caution(
            "Loss: relative. The target spans decades and follows a law, so errors count as shares "
            'of it. loss = "squared" overrules that.'
        )
    elif facts.loss_used and facts.decades and not facts.sigma:
        yield Caution(
            "Loss: squared. The target spans decades, but no law with relative noise was found. "
            'loss = "relative" overrules that.'
        )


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
    if aliases := _aliases([formula for model in models for formula in model.formulas]):
        yield Table(["name", "column"], list(aliases.items()), "<<")


def _significant(value: float, digits: int) -> str:
    return significant(value, digits) if math.isfinite(value) else number(value)


def _digits_needed(values: Sequence[float], spell: Callable[[float, int], str]) -> int:
    """The fewest digits that tell as many of the values apart as the most would."""
    counts = {
        digits: len({spell(value, digits) for value in values})
        for digits in range(_FEWEST_DIGITS, _MOST_DIGITS + 1)
    }
    return max(counts, key=lambda digits: counts[digits])


def _loss_meaning(run: StoredRun, facts: Facts) -> str:
    if run.spec.kind != "regression":
        return "the negative log-likelihood of a row, on average"
    loss = _LOSSES.get(str(loss_of_run(run.spec.params, facts)), "the mean squared error")
    return loss + ", in units of the error bars" * bool(facts.sigma)


def _aliases(formulas: Sequence[Formula]) -> dict[str, str]:
    return {alias: column for formula in formulas for alias, column in formula.aliases.items()}


def _provenance(run: StoredRun) -> Iterator[tuple[str, str]]:
    spec = run.spec
    for experiment, dataset, method, index in run.places:
        repeat, fold = read_split(spec.split).position(index)
        place = f"dataset {dataset}, method {method}, repeat {repeat}"
        yield "experiment", f"{experiment}: {place}" + f", fold {fold}" * (fold is not None)
    yield "algorithm", f"{spec.algorithm}, revision {spec.revision}"
    yield (
        "parameters",
        settings_text({k: v for k, v in spec.params.items() if k != "goals"}) or "none",
    )
    if spec.kind in OUTCOMES:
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


def run_record(run: StoredRun, terms: Coefficients | None) -> Json:
    result, split = run.result or Result(scores={}, model={}), read_split(run.spec.split)
    models = [on_front(run, entry) for entry in result.front]
    place_keys = "experiment", "dataset", "method", "repeat", "fold"
    return {
        **{key: value for key, value in vars(run).items() if key not in ("spec", "result")},
        **asdict(run.spec),
        "metrics": flattened(result.scores, result.facts),
        **{key: getattr(result, key) for key in ("size", "formula", "model", "trace", "versions")},
        "seconds": result.seconds if run.result else None,
        "aliases": _aliases(formulas_of(run)),
        "features": [{"formula": str(f), "aliases": f.aliases} for f in features_of(run)],
        "front": [
            {**entry.to_front_entry(), "formula": model.text, "aliases": _aliases(model.formulas)}
            for entry, model in zip(result.front, models, strict=True)
        ],
        "terms": terms.rows if terms else [],
        "standard_errors": terms.errors if terms and not terms.obstacle else None,
        "constants": [
            constant if has_errors(run) else {**constant, "standard_error": None}
            for constant in result.model.get("constants", [])
        ],
        "places": [
            dict(zip(place_keys, (*names, *split.position(index)), strict=True))
            for *names, index in run.places
        ],
    }
