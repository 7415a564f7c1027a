"""An outcome that is one of two classes, or of more."""

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._wording import listing, unknown
from gpq.service.datasets._cells import find_category, read_labels, recode
from gpq.service.datasets._dataset import Column, Dataset
from gpq.service.datasets._schema import Schema, TargetRules
from gpq.service.outcomes._class_links import LogOdds, Margin, Softmax
from gpq.service.outcomes._class_scores import CLASS_METRICS
from gpq.service.outcomes._link import Link
from gpq.service.outcomes._outcome import Outcome, Strata

MOST_CLASSES = 30  # nobody reads more formulas, and more labels are likelier a measurement
_FEW_ROWS = 10


def _link_for(classes: tuple[str, ...], is_log_odds: bool) -> Link:
    if len(classes) > 2:
        return Softmax(classes)
    return (LogOdds if is_log_odds else Margin)(classes)


def _read_target(cells: pd.Series, schema: Schema, where: str) -> Column:
    codes, levels = read_labels(cells)
    if not 2 <= len(levels) <= MOST_CLASSES:
        count = "only one class" if len(levels) == 1 else f"{len(levels):,} classes"
        raise InputError(
            f"{where}: the target {cells.name!r} has {count}: {listing(levels)}. Classification "
            f"needs 2 to {MOST_CLASSES}: correct or merge the labels, or choose another `target`."
        )
    first = _reference_class(str(cells.name), levels, schema, where)
    order = (first, *(level for level in levels if level != first))
    return Column(
        cells.name, "scale", recode(codes, [float(order.index(own)) for own in levels]), order
    )


def _reference_class(name: str, levels: tuple[str, ...], schema: Schema, where: str) -> str:
    given = find_category(schema.reference[name], levels) if name in schema.reference else None
    if given is not None and given not in levels:
        raise InputError(f"{where}: `reference` of {name!r}: {unknown('class', given, levels)}")
    if schema.positive is None:
        return given or levels[0]
    if len(levels) > 2:
        raise InputError(
            f"{where}: the target {name!r} has {len(levels)} classes: {listing(levels)}, and "
            "`positive` is for exactly two. Correct or merge the labels, or remove `positive`."
        )
    if (positive := find_category(schema.positive, levels)) not in levels:
        raise InputError(f"{where}: `positive`: {unknown('class', positive, levels)}")
    if positive == given:
        raise InputError(f"{where}: {given!r} is both `positive` and the `reference`. Keep one.")
    return levels[positive == levels[0]]


def _review(dataset: Dataset, where: str) -> list[str]:
    target = dataset.target
    if not np.ptp(target.values):
        raise InputError(f"{where}: only one class is left once incomplete rows are dropped.")
    counts = np.bincount(target.values.astype(np.intp), minlength=len(target.levels))
    if len(counts) == 2:
        share = f"{counts[1]:,} of {len(dataset):,} rows"
        return [f"probabilities are those of the `positive` class {target.levels[1]!r}, in {share}"]
    if not counts.all():
        raise InputError(
            f"{where}: no row of the class {target.levels[counts.argmin()]!r} is left once "
            "incomplete rows are dropped. Fill its cells, or delete its rows."
        )
    notes = [f"the target has {len(counts)} classes, and the `reference` is {target.levels[0]!r}"]
    if rare := [label for label, n in zip(target.levels, counts, strict=True) if n < _FEW_ROWS]:
        notes.append(
            f"the class {listing(rare)} has under {_FEW_ROWS} rows, too few to model or score "
            "well; correct the label if it is a slip, or merge it with another"
        )
    return notes


def _constant(training: Dataset) -> float | np.ndarray:
    seen = training.observed
    totals = np.bincount(seen.values.astype(np.intp), seen.counts, len(training.target.levels))
    return np.log(totals[1:] / totals[0]).squeeze()


def _strata(dataset: Dataset) -> Strata:
    names = [f"the class {label!r}" for label in dataset.target.levels]
    return Strata(dataset.target.values.astype(np.intp), names)


CLASSIFICATION = Outcome(
    task="classification",
    columns=TargetRules(read=_read_target, review=_review, keys=("positive",)),
    metrics=CLASS_METRICS,
    constant=_constant,
    link=lambda training, _, is_log_odds: _link_for(training.target.levels, is_log_odds),
    read_link=lambda model: _link_for(tuple(map(str, model["classes"])), model["log_odds"]),
    strata=_strata,
)
