"""A stored model's scores on new rows."""

import json
import math
from dataclasses import asdict

from gpq.service._records import strict
from gpq.service.outcomes._outcome import Metric
from gpq.service.outcomes._table import OUTCOMES
from gpq.service.reports._document import Note, Section, Table, counted
from gpq.service.reports.formats._plain_text import to_text
from gpq.service.reports.sections._cautions import unsupported_text
from gpq.service.reports.sections._estimates import score_text
from gpq.service.runs._evaluation import Evaluation


def render_evaluation(found: Evaluation, title: str, format: str) -> str:
    return _json(found) if format == "json" else to_text(_section(found, title))


def _interval(metric: Metric, low: float, high: float) -> str:
    return "-" if math.isnan(low) else f"{score_text(metric, low)} to {score_text(metric, high)}"


def _json(found: Evaluation) -> str:
    metrics = {
        name: {key: strict(value) for key, value in asdict(own).items()}
        | {"constant": strict(found.constant[name])}
        for name, own in found.metrics.items()
    }
    counts = {"n": found.n, "n_events": found.n_events, "n_groups": found.n_groups}
    counts["n_unsupported"] = found.n_unsupported
    predicted, observed = map(strict, found.averages or (math.nan, math.nan))
    averages = {"mean_predicted": predicted, "mean_observed": observed}
    named = {"horizon": found.horizon, "probability_of": found.probability_of or None}
    return json.dumps({**counts, **named, **averages, "metrics": metrics}, indent=2)


def _section(found: Evaluation, title: str) -> Section:
    outcome = OUTCOMES[found.task]
    by_name = {own.name: own for own in (*outcome.metrics, *outcome.occasional)}
    metrics = [by_name[name] for name in found.metrics]
    rows = [
        [
            metric.label,
            score_text(metric, (own := found.metrics[metric.name]).value),
            _interval(metric, own.low, own.high),
            score_text(metric, found.constant[metric.name]),
        ]
        for metric in metrics
    ]
    scored = counted(found.n, "row")
    scored += "" if found.n_events is None else f" with {counted(found.n_events, 'event')}"
    scored += f", weighted by {found.weights!r}" if found.weights else ""
    scored += f". The horizon is {found.horizon:.10g}." if found.horizon else "."
    units = counted(found.n_groups, "group") if found.n_groups else "rows"
    notes = [
        f"The intervals come from resampling the {units}, with the model held fixed. The constant "
        "is the model without predictors, fitted on the same training rows. These are test scores "
        "only if none of these rows was used to fit the model.",
        " ".join(metric.meaning.partition(" Splits")[0] for metric in metrics if metric.meaning),
    ]
    if found.averages:
        spelling = "{:.1%}" if found.probability_of else "{:.4g}"
        predicted, observed = map(spelling.format, found.averages)
        mean = f"On average, {found.probability_of or 'the value'} is predicted as {predicted}"
        notes.insert(0, f"{mean}, against {observed} observed.")
    if found.n_unsupported:
        notes.append(f"The scores include {unsupported_text(found.n_unsupported, 'row')}.")
    if any(own.low == own.high for own in found.metrics.values()):
        notes.append(
            "An interval of no width means that these rows are too few to show the spread."
        )
    table = Table(["metric", "score", "95% interval", "constant"], rows, "<>>>")
    return Section(title, [Note(scored), table, *map(Note, notes)])
