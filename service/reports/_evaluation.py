"""A stored model's scores on a table of new rows with their outcomes."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._records import Facts, Json, Source
from gpq.service._text import counted, rows
from gpq.service.outcomes import outcome_of
from gpq.service.outcomes._observing import as_individuals, read_clusters, read_observed
from gpq.service.outcomes._outcome import Forecast, Link, Metric
from gpq.service.outcomes._regression import CHI2, judged_on
from gpq.service.outcomes._resampling import Interval, count_units, score_intervals
from gpq.service.outcomes._risk_sets import case_mix, observed_risk
from gpq.service.outcomes._survival_scores import follow_up_facts, has_risks, scoring_sentences
from gpq.service.reports._cautions import unsupported_text
from gpq.service.reports._document import Note, Section, Table
from gpq.service.reports._estimates import range_text, score_text
from gpq.service.reports._experiment import constant_forecast
from gpq.service.runs._restoring import Model
from gpq.service.study._dataset import Dataset, Observed
from gpq.service.study._study import as_in_training


@dataclass(frozen=True)
class EvaluatedScore(Interval):
    constant: float  # the score of the training rows' best constant
    metric: Metric = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    n: int
    n_events: int | None  # for survival and for two classes
    n_groups: int | None  # if groups were resampled
    n_unsupported: int  # rows that `predict` would give no number, and that are scored all the same
    horizon: float | None
    probability_of: str | None
    # A model can be wrong by a constant and still have a slope of 1.
    mean_predicted: float | None
    mean_observed: float | None
    metrics: Mapping[str, EvaluatedScore]
    weights: str | None = field(repr=False)
    follow_up: Facts = field(repr=False)


def evaluate(
    model: Model, training: Dataset, table: pd.DataFrame, source: Source | None, params: Json
) -> Evaluation:
    """The outcome's columns have the names and the labels that they had in `training`."""
    where, outcome = table.attrs["file"], outcome_of(training)
    if source:
        table = as_in_training(table, training, source)
        table = as_individuals(table, source.frequency, where)
    seen = read_observed(training, table, where, source.subject if source else None)
    usable = _usable(model, seen, table, where)
    table, seen = table[usable], seen.take(usable)
    if len(table) < 2:
        raise InputError(f"{where} has {len(table)} usable rows, and scores need at least 2.")
    judged = judged_on(outcome, training, params).metrics
    lacks_bars = seen.sigma is None  # weights do not stand in for them
    metrics = [m for m in judged if m.applies(seen) and not (m is CHI2 and lacks_bars)]
    outcome = replace(outcome, metrics=metrics)
    matrix, new = model._read(table)
    output = model._output(table, matrix, new, np.ones(len(table), bool))
    if not np.isfinite(output).all():
        warnings.warn(f"{where}: no score is defined while a prediction is not.", stacklevel=2)
    link = model._stored.frame.link
    forecast = link.forecast(output)
    groups = read_clusters(training, table, source.group if source else None, where)

    events = seen.values if len(training.target.levels) == 2 else seen.events
    scores = score_intervals(outcome, seen, forecast, groups)
    constant = outcome.scores(seen, constant_forecast(outcome, training, len(table)))
    predicted, observed = _averages(training, link, seen, forecast) or (None, None)
    return Evaluation(
        n=len(table),
        n_unsupported=new.n_unsupported(),
        n_events=None if events is None else int(events.sum()),
        n_groups=None if groups is None else count_units(len(table), groups),
        horizon=training.horizon,
        follow_up=follow_up_facts(seen),
        weights=None if seen.weights is None else training.roles["weights"].name,
        metrics={
            m.name: EvaluatedScore(**vars(scores[m.name]), constant=constant[m.name], metric=m)
            for m in metrics
            if m.name in scores
        },
        mean_predicted=predicted,
        mean_observed=observed,
        probability_of=link.probability_of or None,
    )


def _averages(
    training: Dataset, link: Link, seen: Observed, said: Forecast
) -> tuple[float, float] | None:
    if seen.events is None and not training.target.levels:
        predicted = link.prediction(said.output) * (1 if seen.exposure is None else seen.exposure)
        return seen.mean(predicted), seen.mean(seen.values)
    if said.probability is None or said.probability.ndim > 1:
        return None
    if seen.horizon is None:
        return seen.mean(said.probability), seen.mean(seen.values)
    if not has_risks(seen) or math.isnan(risk := observed_risk(seen)):
        return None
    return float(np.average(said.probability, weights=case_mix(seen, said.probability))), risk


def _usable(model: Model, seen: Observed, table: pd.DataFrame, where: str) -> np.ndarray:
    given = [column for column in seen if isinstance(column, np.ndarray)]
    unusable = {"a missing outcome": np.isnan(given).any(axis=0)}
    if seen.weights is not None:
        unusable["a weight of 0"] = seen.weights == 0
    if seen.entries is not None:
        unusable["no time at risk after entry"] = seen.entries == seen.values
    if seen.exposure is not None:
        unusable["no exposure"] = seen.exposure == 0
    if not model._stored.frame.encoding.impute:
        for feature, column in model._read(table)[1].columns:
            unusable[f"a missing {feature.name!r}"] = np.isnan(column.values)
    for reason, found in unusable.items():
        if found.any():
            warnings.warn(
                f"{where}: left out {found.sum():,} of {len(table):,} rows for {reason}: "
                f"{rows(table.index[found])}.",
                stacklevel=2,
            )
    return ~np.any(list(unusable.values()), axis=0)


def evaluation_section(found: Evaluation, title: str) -> Section:
    scores, lines = found.metrics.values(), []
    for score in scores:
        value, constant = (score_text(score.metric, v) for v in (score.value, score.constant))
        lines.append([score.metric.label, value, range_text(score.metric, score), constant])
    scored = counted(found.n, "row")
    scored += "" if found.n_events is None else f" with {counted(found.n_events, 'event')}"
    scored += f", weighted by {found.weights!r}" if found.weights else ""
    scored = " ".join([f"{scored}.", *scoring_sentences(found.follow_up)])
    units = counted(found.n_groups, "group") if found.n_groups else "rows"
    notes = [
        f"The intervals come from resampling the {units}, with the model held fixed. The constant "
        "is the model without predictors, fitted on the same training rows. These are test scores "
        "only if none of these rows was used to fit the model.",
        " ".join(s.metric.meaning.partition(" Splits")[0] for s in scores if s.metric.meaning),
    ]
    if found.mean_observed is not None:
        spelling = "{:.1%}" if found.probability_of else "{:.4g}"
        predicted, observed = map(spelling.format, (found.mean_predicted, found.mean_observed))
        estimate = "Aalen–Johansen" if found.follow_up.competing else "Kaplan–Meier"
        by = f" ({estimate})" * bool(found.horizon)
        mean = f"On average, {found.probability_of or 'the value'} is predicted as {predicted}"
        notes.insert(0, f"{mean}, against {observed} observed{by}.")
    if found.n_unsupported:
        notes.append(f"The scores include {unsupported_text(found.n_unsupported, 'row')}.")
    if any(score.low == score.high for score in scores):
        notes.append(
            "An interval of no width means that these rows are too few to show the spread."
        )
    table = Table(["metric", "score", "95% interval", "constant"], lines, "<>")
    return Section(title, [Note(scored), table, *map(Note, notes)])
