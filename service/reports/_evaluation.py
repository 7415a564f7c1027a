"""A stored model's scores on a table of new rows with their outcomes."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._records import Json, Source
from gpq.service._text import counted, listing, rows
from gpq.service.outcomes import outcome_of
from gpq.service.outcomes._outcome import (
    FEWEST_UNITS,
    Forecast,
    Interval,
    Link,
    Metric,
    count_units,
    score_intervals,
)
from gpq.service.outcomes._regression import CHI2, judged_on
from gpq.service.outcomes._survival import kaplan_meier
from gpq.service.reports._cautions import unsupported_text
from gpq.service.reports._document import Note, Section, Table
from gpq.service.reports._estimates import range_text, score_text
from gpq.service.reports._experiment import constant_forecast
from gpq.service.runs._restoring import Model
from gpq.service.study._dataset import Column, Dataset, Observed
from gpq.service.study._groups import read_groups
from gpq.service.study._schema import (
    Schema,
    read_amounts,
    read_frequency,
    read_sigma,
    rows_of_individuals,
)
from gpq.service.study._study import as_in_training
from gpq.service.tables._cells import read_labels, read_numbers, recode
from gpq.service.tables._names import columns_meant, find_cells

_OTHER_FLAG = {"0": "1", "false": "true", "yes": "no", "no": "yes"}
_IF_LACKING = {"weights": "every row counts alike", "sigma": "there is no χ²"}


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


def evaluate(
    model: Model, training: Dataset, table: pd.DataFrame, source: Source | None, params: Json
) -> Evaluation:
    """The outcome's columns have the names and the labels that they had in `training`."""
    where, outcome = table.attrs["file"], outcome_of(training)
    if source:
        table = as_in_training(table, training, source)
        table = _as_individuals(table, source.frequency, where)
    seen = _observed(training, table, where)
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
    groups = _groups(training, table, source.group if source else None, where)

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


def _as_individuals(table: pd.DataFrame, frequency: str | None, where: str) -> pd.DataFrame:
    if frequency is None or (cells := _find(table, frequency, where)) is None:
        return table
    counts = np.nan_to_num(read_frequency(cells, where).values)
    return table.take(rows_of_individuals(counts, table.shape[1], where))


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
    if seen.values.max() < seen.horizon:
        return None
    times, spared = kaplan_meier(seen)
    return seen.mean(said.probability), float(1 - spared[times <= seen.horizon].min(initial=1))


def _find(table: pd.DataFrame, name: str, where: str) -> pd.Series | None:
    return find_cells(table, [name], where).get(name)


def _observed(training: Dataset, table: pd.DataFrame, where: str) -> Observed:
    """With NaN where a cell is missing."""
    values: dict[str, np.ndarray] = {}
    for role, column in {"target": training.target, **training.roles}.items():
        if (cells := _find(table, column.name, where)) is None:
            lacks = f"{where} lacks the {role} column {column.name!r}"
            if role not in _IF_LACKING:
                raise InputError(f"{lacks}, which the scores need. Add it, or use `gpq predict`.")
            warnings.warn(f"{lacks}, so {_IF_LACKING[role]}.", stacklevel=2)
        elif column.levels:
            values[role] = _codes(cells, column, role == "event", where)
        elif role == "sigma":
            values[role] = read_sigma(cells, where).values
        elif role != "target":
            values[role] = read_amounts(cells, f"the {role}", where).values
        elif training.task == "regression":
            values[role] = read_numbers(cells, where)
        else:
            values[role] = outcome_of(training).columns.read(cells, Schema(), where).values
    of = values.get
    return Observed(
        values["target"], of("weights"), of("event"), of("exposure"), training.horizon, of("sigma")
    )


def _codes(cells: pd.Series, trained: Column, is_event: bool, where: str) -> np.ndarray:
    known = {level: float(code) for code, level in enumerate(trained.levels)}
    if is_event:
        known = {level: float(level == trained.levels[-1]) for level in trained.levels}
    if is_event and len(known) == 1:  # no row was censored, so its flag's other value is unseen
        known = {_OTHER_FLAG.get(trained.levels[0], "0"): 0.0, **known}
    codes, levels = read_labels(cells, list(known))
    if unseen := [level for level in levels if level not in known]:
        raise InputError(
            f"{where}: column {cells.name!r} has {listing(unseen)}, but in training it had "
            f"{listing(trained.levels)}. Recode those cells."
        )
    return recode(codes, [known[level] for level in levels])


def _usable(model: Model, seen: Observed, table: pd.DataFrame, where: str) -> np.ndarray:
    given = [column for column in seen if isinstance(column, np.ndarray)]
    unusable = {"a missing outcome": np.isnan(given).any(axis=0)}
    if seen.weights is not None:
        unusable["a weight of 0"] = seen.weights == 0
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


def _groups(
    training: Dataset, table: pd.DataFrame, name: str | None, where: str
) -> np.ndarray | None:
    if training.groups is None:
        return None
    if name is None:
        problem = "This run does not record the name of a `group` column"
    elif _find(table, name, where) is None:
        problem = f"{where} lacks the `group` column {name!r}"
    else:
        groups = read_groups(table, columns_meant([name], table.columns)[0], where)[0]
        if count_units(len(table), groups) >= FEWEST_UNITS:
            return groups
        problem = f"{where} has under {FEWEST_UNITS} groups in {name!r}, too few to resample"
    warnings.warn(f"{problem}, so the intervals take the rows to be independent.", stacklevel=2)
    return None


def evaluation_section(found: Evaluation, title: str) -> Section:
    scores, lines = found.metrics.values(), []
    for score in scores:
        value, constant = (score_text(score.metric, v) for v in (score.value, score.constant))
        lines.append([score.metric.label, value, range_text(score.metric, score), constant])
    scored = counted(found.n, "row")
    scored += "" if found.n_events is None else f" with {counted(found.n_events, 'event')}"
    scored += f", weighted by {found.weights!r}" if found.weights else ""
    scored += f". The horizon is {found.horizon:.10g}." if found.horizon else "."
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
        mean = f"On average, {found.probability_of or 'the value'} is predicted as {predicted}"
        notes.insert(0, f"{mean}, against {observed} observed.")
    if found.n_unsupported:
        notes.append(f"The scores include {unsupported_text(found.n_unsupported, 'row')}.")
    if any(score.low == score.high for score in scores):
        notes.append(
            "An interval of no width means that these rows are too few to show the spread."
        )
    table = Table(["metric", "score", "95% interval", "constant"], lines, "<>")
    return Section(title, [Note(scored), table, *map(Note, notes)])
