"""New rows with value labels → the values that the model knows, whichever codes they have."""

from collections import Counter
from collections.abc import Mapping, Sequence

import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._records import Source
from gpq.service.study._dataset import Dataset
from gpq.service.study._encoding import Feature
from gpq.service.study._labels import event_signs, flag_order
from gpq.service.tables._cells import as_label, as_number, category_key
from gpq.service.tables._names import find_columns
from gpq.service.tables._value_labels import Labelled, legend, numbers_in

_RECODE = "Recode the column as in training. If its codes are right, remove its labels."


def outcome_features(training: Dataset) -> list[Feature]:
    """One for each of the file's columns that tell what happened."""
    roles = [c for role, c in training.roles.items() if role not in ("competing", "subject")]
    return [Feature.learn(column) for column in (training.target, *roles)]


def as_coded_in_training(
    table: pd.DataFrame,
    features: Sequence[Feature],
    source: Source | None,
    training: Dataset | None = None,
) -> pd.DataFrame:
    """The `features` were `modelled` in reading the table. `training` is for its outcome."""
    stored, where = table.attrs.get("stored_labels", {}), table.attrs["file"]
    notes: list[str] = []
    by_name = {feature.name: feature for feature in features}
    for trained, found in find_columns(list(by_name), table.columns).items():
        if len(found) == 1 and (labels := stored.get(name := table.columns[found[0]])):
            column = Labelled(table[name], labels, table.attrs["na_values"], notes)
            known = source.code_labels.get(trained, {}) if source else {}
            table[name] = _recoded(column, by_name[trained], known, training, where)
    table.attrs["notes"] = [*table.attrs["notes"], *(f"{where}: {note}." for note in notes)]
    return table


def _recoded(
    column: Labelled,
    feature: Feature,
    known: Mapping[str, str],
    training: Dataset | None,
    where: str,
) -> pd.Series:
    """`known` are the training file's labels, if the model takes its codes."""
    name, matched = column.cells.name, _matched(column.answers, known)
    has = f"{where}: column {name!r} has {legend(column.answers or column.labels)}, but"
    before = f"the training file has {legend(known)}" if known else ""
    if any(code != value for code, value in matched.items()):
        if column.counts.keys() - column.unanswered.keys() - matched.keys():
            raise InputError(f"{has} {before}, and not all values can be matched. {_RECODE}")
        column.notes.append(f"{name!r} is matched by its labels, since {before}")
        return column.as_amounts(matched)
    if not matched and (cells := _by_labels(column, feature, has)) is not None:
        return cells
    column.check_no_stray(
        where, "remove its label", [*matched, *feature.levels], feature.span or ()
    )
    unchecked = {c: text for c, text in column.used.items() if c not in matched and c != text}
    if unchecked:
        if reason := _by_numbers(column, feature) or _by_outcome(column, feature, training):
            raise InputError(f"{has} {reason}. {_RECODE}")
        column.notes.append(
            f"the model takes the codes of {name!r}, where {legend(unchecked)}; "
            + (before or "check that they meant the same in training")
        )
    return column.as_amounts()


def _matched(labels: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    """Each code → the training file's code with the same label."""
    keys = {code: category_key(text) for code, text in known.items()}
    counts = Counter(keys.values())
    by_key = {key: code for code, key in keys.items() if counts[key] == 1}
    return {
        code: value
        for code, key in zip(labels, map(category_key, labels.values()), strict=True)
        if (value := code if keys.get(code) == key else by_key.get(key))
    }


def _seen(feature: Feature, values: Sequence[str]) -> list[bool]:
    """For each, whether it is among the training rows' categories, or within their range."""
    if feature.levels:
        keys = set(map(category_key, feature.levels))
        return [category_key(value) in keys for value in values]
    low, high = feature.span or (1, 0)
    return [(x := as_number(value)) is not None and low <= x <= high for value in values]


def _by_labels(column: Labelled, feature: Feature, has: str) -> pd.Series | None:
    """None if the model takes the codes."""
    codes = [code for code in column.counts if code not in column.unanswered]
    fit_as_labels = any(_seen(feature, [*column.labels.values()]))
    fit_as_codes = bool(codes) and not fit_as_labels and all(_seen(feature, codes))
    if None in map(as_number, feature.levels):
        return None if fit_as_codes else column.as_texts()
    if all(as_number(x) is None or as_label(x) == code for code, x in column.answers.items()):
        if not (feature.levels and fit_as_labels):
            return None
    elif fit_as_codes and codes[1:]:
        raise InputError(f"{has} the training rows fit its codes, and not its labels. {_RECODE}")
    # Categories keep their spelling, so that 038 is not 38.
    return column.as_amounts(column.numbers or column.used, as_text=bool(feature.levels))


def _by_numbers(column: Labelled, feature: Feature) -> str | None:
    """Why labels such as `yes` or `grade 2` contradict their codes, if they do."""
    labels = column.answers
    if flags := flag_order([*labels.values()]):
        is_flag = {*feature.levels, *map(as_label, feature.span or ())} == {"0", "1"}
        if is_flag and any(code != str(flags.index(text)) for code, text in labels.items()):
            return "the training file has 0 and 1, which are taken for no and yes"
        return None
    named = [found[0] for text in labels.values() if len(found := numbers_in(text)) == 1]
    fit_as_named = len(named) == len(labels) > 1 and all(_seen(feature, named))
    if fit_as_named and not all(_seen(feature, [*labels])):
        return "the training rows fit the numbers in its labels, and not its codes"
    return None


def _by_outcome(column: Labelled, feature: Feature, training: Dataset | None) -> str | None:
    """Why the words for the outcome contradict their codes, if they do."""
    if training is None or flag_order([*column.answers.values()]):  # yes may mean censored
        return None
    signs = dict(zip(column.answers, event_signs([*column.answers.values()]), strict=True))
    if (event := training.roles.get("event")) and event.name == feature.name:
        *others, positive = event.levels
        causes = training.roles["competing"].levels if "competing" in training.roles else ()
        # Some causes may be censored on purpose, and a discharge may be the event.
        censored = [signs.get(code, 0) for code in others if code not in causes] or [-1]
        is_spared = any(signs.get(code, 0) < 0 for code in (positive, *causes))
        if min(censored) > signs.get(positive, 0) or (is_spared and max(censored) > 0):
            ends = " or ".join(code for code in others if code not in causes)
            return f"in training {positive} marked the event, and {ends} marked none"
    # A class says what its codes mean only by its name, as `died` does.
    is_named = feature.name == training.target.name and event_signs([feature.name]) == [1]
    if is_named and {*feature.levels} == {"0", "1"} and signs.get("0", 0) > 0 > signs.get("1", 0):
        return "under that name, 1 is taken for yes"
    return None
