"""A commented first grid for a user's table."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpq.engine.baselines._splines import FEWEST_VALUES
from gpq.service._own_tasks import own_task
from gpq.service._records import Json
from gpq.service._splits import most_folds
from gpq.service._text import listing, printable
from gpq.service.grid._loading import Loaded, load_dataset, notes_of
from gpq.service.grid._methods import able_algorithms
from gpq.service.grid._specification import check_grid, for_each_target, toml_line
from gpq.service.outcomes import outcome_of
from gpq.service.study._columns import measured_columns, unit_in_name
from gpq.service.study._dataset import Dataset

_SPLITS = 10  # for each method, so that the formula takes under a minute on one core
_FOLDS = 5

_FORMULA = """
[[methods]]
name = "Formula"
algorithm = "symbolic"
# max_evaluations = 20_000_000    # more work than the default few seconds finds better formulas
"""
_PLAIN = """
[[methods]]
name = "{}"
algorithm = "{}"    # the plain model, which a formula has to beat
"""
_SPARSE = """
[[methods]]
name = "Sparse"
algorithm = "logistic-l1"    # a few columns; n_terms = 3 would set how many
relaxed = true    # refits the chosen columns without the penalty, which would shrink the risks
"""
_SPLINES = "# splines = 4    # lets each continuous column bend, as a spline with so many knots\n"
_POINTS = """
# [[methods]]
# name = "Points"
# algorithm = "points"    # a score of small whole numbers, with its table of risks
"""
# On 13 tables its calibration slope was 0.84 to 1.09, and that of a forest 0.07 to 1.66.
_BLACK_BOX = """
[[methods]]
name = "Boosting"
algorithm = "boosting"    # has no formula, but shows how much the columns can tell
"""


def starter_grid(keys: Json, grid: Path) -> tuple[str, Sequence[str]]:
    """The text of a grid, to be saved as `grid`, and notes. `keys` are those of its dataset."""
    file = Path(keys["path"])
    content = {"name": "init", "datasets": [keys], "methods": [{"algorithm": "symbolic"}]}
    entries = for_each_target(check_grid(content, "gpq init").datasets[0])
    tables = [load_dataset(entry, Path()) for entry in entries]
    final = f"gpq fit {shlex.quote(str(grid))} --method Formula"
    final += f" --dataset {shlex.quote(entries[0].label)}" * (len(entries) > 1)
    datasets = [loaded.dataset for loaded in tables]
    if task := own_task(datasets[0].task):
        validation, methods = task.starter(datasets[0])
    else:
        validation, methods = "\n".join(_validation_lines(datasets)), _methods(datasets)
    lines = [
        _comment(f"Check it with: gpq submit {grid.name} --dry-run"),
        _setting("name", printable(file.stem)[:100].strip() or "experiment"),
        validation,
        *(line for loaded in tables for line in _dataset_lines(loaded, keys, grid)),
        "",
        _comment(f"The final model, on all rows: {final}"),
    ]
    notes = notes_of({loaded.entry.label: loaded.source for loaded in tables})
    return "\n".join(lines) + "\n" + methods, notes


def _dataset_lines(loaded: Loaded, keys: Json, grid: Path) -> Iterator[str]:
    """Each of several targets gets its own table, as what is settled differs between them."""
    settled, entry = dict(_settled_lines(loaded)), loaded.entry
    given = {key: getattr(entry, key) for key in keys if key not in {"path", *settled}}
    yield "\n[[datasets]]"
    yield from [_setting("name", entry.name)] if entry.name else []
    yield _setting("path", os.path.relpath(keys["path"], grid.parent), "relative to this file")
    yield from settled.values()
    yield from (_setting(key, value) for key, value in given.items())
    yield from (_comment(line) for key, line in _offers(loaded) if key not in {*settled, *given})


def _settled_lines(loaded: Loaded) -> Iterator[tuple[str, str]]:
    """What the study has decided, by key."""
    entry, dataset = loaded.entry, loaded.dataset
    classes, event = dataset.target.levels, dataset.roles.get("event")
    causes = dataset.roles.get("competing")
    reasons = {
        "target": "",
        "task": "regression, classification, survival, count or dynamics",
        "time": "the clock; the rates are per unit of it",
        "event": "says whether the event happened",
        "positive": "marks the event" if event else f"the other is {listing(classes[:1])}",
        "censored": "follow-up ended without an event"
        + (f"; competing events: {listing(causes.levels[1:])}" if causes else ""),
        "origin": "time counts from this date, in days",
        "entry": "each row is at risk only after this time",
        "other_time": "has the time where the target is empty",
        "exposure": "the time or population over which each row was counted",
        "frequency": "how many individuals each row stands for",
        "sigma": "the target's error bars, of one standard deviation",
        "group": "keeps a subject's rows on one side of a split; false for none",
        "id": "is no predictor, and `gpq predict` copies it",
    }
    together = {"target": entry.targets} if entry.targets and not entry.other_targets else {}
    for key, why in reasons.items():
        if (value := together.get(key, getattr(entry, key))) is not None:
            yield key, _setting(key, value, why)
    if loaded.units:
        yield "units", _setting("units", loaded.units, "{} would use none")
    if entry.predictors is None:
        why = "add any other column that is not known before the outcome"
        found = loaded.source.reasons.items()
        lines = [
            _comment(f"{name}: {reason}. To use it, move it to `keep`.") for name, reason in found
        ]
        yield "drop", "\n".join([*lines, _setting("drop", entry.drop + entry.other_targets, why)])
    why = "numeric columns that are categories; text ones already are"
    yield "one_hot", _setting("one_hot", entry.one_hot, why)
    if dataset.impute:
        other = '"impute" the median' if dataset.imputes_multiply else '"multiple" imputation'
        yield (
            "missing",
            _setting("missing", entry.missing, f'or {other}, or "drop" the rows with gaps'),
        )


def _offers(loaded: Loaded) -> Iterator[tuple[str, str]]:
    """Keys that the user may want to add."""
    dataset = loaded.dataset
    if (event := dataset.roles.get("event")) and "subject" not in dataset.roles:
        middle = np.quantile(dataset.target.values[event.values == 1], 0.5, method="higher")
        when = "so many days" if loaded.entry.origin else "this time"
        why = f"predict the risk by {when}; half of the events are earlier"
        yield "horizon", _setting("horizon", int(middle) if middle % 1 == 0 else float(middle), why)
    if dataset.task == "count":
        why = "the time or population over which each row was counted"
        yield "exposure", _setting("exposure", "column", why)
    named = {name: unit for name in measured_columns(dataset) if (unit := unit_in_name(name))}
    if named and dataset.task == "regression":
        yield "units", _setting("units", named, "add the others, unless they are pure numbers")
    yield "group", _setting("group", "column", "keeps a subject's rows on one side of a split")


def _validation_lines(datasets: Sequence[Dataset]) -> Iterator[str]:
    most = min(most_folds(dataset, by_groups=dataset.groups is not None) for dataset in datasets)
    folds = min(_FOLDS, max(most, 2))
    yield _setting("validation", "k-fold", 'or "bootstrap", "leave-group-out" or "resplit"')
    yield _setting("folds", folds, "each is tested in turn, by a model fitted on the others")
    yield _setting("repeats", _SPLITS // folds, "of all the folds; take 10 for a paper")


def _methods(datasets: Sequence[Dataset]) -> str:
    plain = dict.fromkeys(outcome_of(dataset).plain_model for dataset in datasets)
    text = _FORMULA + "".join(_PLAIN.format(*model) for model in plain)
    able = set.intersection(*(set(able_algorithms(dataset)) for dataset in datasets))
    columns = (c for dataset in datasets for c in dataset.features)
    numbers = (c.values[~np.isnan(c.values)] for c in columns if c.kind == "number")
    text += _SPLINES * any(len(np.unique(values)) >= FEWEST_VALUES for values in numbers)
    return text + _SPARSE * ("logistic-l1" in able) + _BLACK_BOX + _POINTS * ("points" in able)


def _setting(key: str, value: Any, why: str = "") -> str:
    return toml_line(key, value) + (f"    {_comment(why)}" if why else "")


def _comment(text: str) -> str:
    return f"# {printable(text)}"
