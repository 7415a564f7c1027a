"""A grid's dataset entry → the dataset, what is known of its file, and how each column was read."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._own_tasks import own_task
from gpq.service._records import Source
from gpq.service._text import listing
from gpq.service.grid._specification import DatasetEntry
from gpq.service.outcomes import OUTCOMES, read_dataset
from gpq.service.radiotherapy._matching import build_pairs, read_distances, read_patients
from gpq.service.study._columns import check_row_of_units, check_unit_of_sigma, settle_units
from gpq.service.study._dataset import Column, Dataset, Pairing
from gpq.service.study._encoding import Feature
from gpq.service.study._follow_up import with_subjects
from gpq.service.study._groups import read_groups, read_subgroups
from gpq.service.study._leaks import lone_predictor_notes
from gpq.service.study._new_rows import joined, read_external
from gpq.service.study._recoding import as_coded_in_training, outcome_features
from gpq.service.study._schema import Schema
from gpq.service.study._study import Study, as_in_training, decide, purpose_of
from gpq.service.tables._cells import Spelling, as_number, find_category
from gpq.service.tables._files import load_source
from gpq.service.tables._names import columns_meant
from gpq.service.tables._reader import read_table


@dataclass(frozen=True, kw_only=True)
class Loaded:
    entry: DatasetEntry  # with every key settled
    dataset: Dataset
    source: Source
    readings: Sequence[str]  # how the columns were read
    decisions: Sequence[str]  # those of the study, which the source's notes have too
    group_labels: Sequence[str]  # by the groups' numbers
    columns: Sequence[str]  # all that the file has
    units: Mapping[str, str]  # those that a search is to use
    may_impute: bool = False  # the user has not set `missing`, so a cohort's gaps are imputed too


@contextmanager
def explained(decisions: Sequence[str]) -> Iterator[None]:
    """An error may follow from what gpq decided, so it comes with those decisions."""
    try:
        yield
    except InputError as error:
        raise InputError("\n".join([str(error), *decisions])) from error


def load_dataset(entry: DatasetEntry, folder: Path, asked: Collection[str] = ()) -> Loaded:
    """Without its `test` file, which `with_cohort` adds. The methods have `asked` for columns."""
    if task := own_task(entry.task):
        return task.load(entry, folder, asked)
    if entry.patients and entry.distances:
        return _load_pairs(entry, folder / entry.patients, folder / entry.distances)
    if entry.path is not None:
        where = str(folder / entry.path)
        table = read_table(folder / entry.path, entry, purpose=purpose_of(entry))
    else:
        where = str(entry.source)
        table, its_target = load_source(where)
        table.attrs["na_values"] = entry.na_values
        entry = entry.model_copy(update={"target": entry.target or its_target})
    study = decide(table, entry, where, asked)
    with explained(study.decisions):
        dataset, notes = read_dataset(study.table, study.schema, where)
        if study.schema.group is not False:
            dataset, more = with_subjects(dataset, study.table, study.subject, where)
            notes += more
        units, remarks = settle_units(study.schema.units, study.table, dataset, where)
        check_unit_of_sigma(study.schema.units, study.table, dataset, where)
        with np.errstate(all="ignore"):
            remarks += [f"{where}: {note}." for note in lone_predictor_notes(dataset)]
        loaded = loaded_from(study, dataset, study.table, notes + remarks, units)
    return replace(loaded, may_impute=entry.missing is None)


def _load_pairs(entry: DatasetEntry, patients: Path, distances: Path) -> Loaded:
    if entry.missing == "multiple":
        raise InputError(
            'pairs share their patients, so `missing = "multiple"` cannot impute them row by row. '
            'Set it to "impute" or "drop".'
        )
    entry = entry.model_copy(update={"task": "regression", "missing": entry.missing or "refuse"})
    table, pairs = read_patients(patients, entry, purpose_of(entry)), read_distances(distances)
    pairing: Pairing = "symmetric" if entry.symmetric else "sides"
    dataset, notes = build_pairs(table, pairs, entry, OUTCOMES["regression"].columns, pairing)
    return loaded_from(Study(table, entry, str(patients)), dataset, pairs, notes, {})


def loaded_from(
    study: Study[DatasetEntry],
    dataset: Dataset,
    rows: pd.DataFrame,
    notes: Sequence[str],
    units: Mapping[str, str],
) -> Loaded:
    """`rows` is the table whose rows the dataset has: for pairs, that of the distances."""
    table, entry = study.table, study.schema
    left_out = [name for name in entry.left_out(table) if name != entry.target]
    spelling = table.attrs.get("spelling", Spelling())
    kept = rows.index.get_indexer(dataset.file_rows)
    subgroups = [] if entry.test else entry.subgroups  # `with_cohort` reads those of a cohort
    coded = {n: x for n, x in table.attrs.get("code_labels", {}).items() if n != study.subject}
    source = Source(
        file=str(entry.path or entry.patients or entry.source),
        notes=[*table.attrs.get("notes", ()), *study.decisions, *notes],
        decimal=spelling.decimal,
        decimal_is_given=spelling.is_given,
        na_values=entry.na_values,
        labels=_spelt_labels(table, dataset),
        n_rows=len(rows),
        kept_rows=as_runs(kept + 1),
        dropped=list(dict.fromkeys([*left_out, *table.attrs.get("left_out", ()), *study.left_out])),
        reasons=study.left_out,
        missing_codes=_missing_codes(study, dataset),
        code_labels={c.name: coded[c.name] for c in dataset.columns if coded.get(c.name)},
        headers=dict(table.attrs.get("headers", {})),
        other_time=entry.other_time or None,
        origin=entry.origin or None,
        end=entry.target if entry.origin else None,
        subject=study.subject or (entry.entry and entry.group is not False and entry.id) or None,
        frequency=entry.frequency or None,
        id=entry.id or None,
        units={**units, **table.attrs.get("units", {})},  # as new files will spell them
        group=entry.group or None,
        subgroups=read_subgroups(table, subgroups, dataset, entry.target, entry.label),
    )
    group_labels = []
    if entry.group:
        codes, labels = read_groups(table, entry.group, "")
        group_labels = [labels[code] for code in np.unique(codes[kept])]
    return Loaded(
        entry=entry,
        dataset=dataset,
        source=source,
        readings=[*_describe_columns(dataset, table, entry)],
        decisions=study.decisions,
        group_labels=group_labels,
        columns=list(study.columns),
        units=units,
    )


def notes_of(sources: Mapping[str, Source]) -> list[str]:
    """Each note once. One that holds for only some datasets of a file names them."""
    owners, counts = defaultdict(list), Counter(source.file for source in sources.values())
    for label, source in sources.items():
        for note in dict.fromkeys(source.notes):
            owners[source.file, note].append(label)
    return [
        note + f" This is for {listing(labels)}." * (len(labels) < counts[file])
        for (file, note), labels in owners.items()
    ]


def with_cohort(loaded: Loaded, path: Path) -> Loaded:
    """The training rows, followed by those of the external cohort at `path`."""
    entry, training, source = loaded.entry, loaded.dataset, loaded.source
    numeric = [c.name for c in training.columns if None not in map(as_number, c.levels)]
    features = [*map(Feature.learn, training.features), *outcome_features(training)]
    purpose = replace(
        purpose_of(entry),
        used=lambda names: columns_meant(numeric, names),
        trained=Spelling(source.decimal, source.decimal_is_given),
        modelled=[feature.name for feature in features],
    )
    table = as_coded_in_training(
        read_table(path, entry, purpose=purpose), features, source, training
    )
    check_row_of_units(source.units, "the training file", table, str(path))
    table = as_in_training(table, training, source)
    rules = OUTCOMES[training.task].columns
    imputing = replace(training, impute=training.impute or loaded.may_impute)
    cohort, notes = read_external(table, imputing, entry, rules, str(path))
    if entry.group is not False:
        cohort, more = with_subjects(cohort, table, source.subject, str(path))
        notes += more
    if any(np.isnan(column.values).any() for column in cohort.features):
        training = imputing
    source = replace(
        source,
        notes=[*source.notes, *table.attrs["notes"], *notes],
        test_file=entry.test,
        n_test_rows=len(table),
        kept_test_rows=as_runs(table.index.get_indexer(cohort.file_rows) + 1),
        subgroups=read_subgroups(
            table, entry.subgroups, cohort, entry.target, str(path), len(training)
        ),
    )
    readings = [*loaded.readings, f"tested on {len(cohort):,} rows of {entry.test}"]
    return replace(loaded, dataset=joined(training, cohort), source=source, readings=readings)


def _missing_codes(study: Study[DatasetEntry], dataset: Dataset) -> dict[str, list[str]]:
    """With those that a label marked, since new rows may come without labels."""
    codes, labelled = dict(study.missing_codes), study.table.attrs.get("missing_codes", {})
    for name in (c.name for c in dataset.columns if c.kind == "number" and c.name in labelled):
        codes[name] = [*codes.get(name, ()), *labelled[name]]
    return codes


def _spelt_labels(table: pd.DataFrame, dataset: Dataset) -> dict[str, str]:
    """The usual spelling of each class, such as `TRUE` for `true` or `01` for `1`."""
    if not dataset.target.levels:
        return {}
    levels, counts = dataset.target.levels, table[dataset.target.name].value_counts()
    spelt = {find_category(cell, levels): str(cell).strip() for cell in counts.index[::-1]}
    return {label: spelt.get(label, label) for label in levels}


def as_runs(numbers: np.ndarray) -> list[list[int]]:
    """[first, last] of each run of consecutive numbers."""
    breaks = np.diff(numbers) != 1
    return np.column_stack([numbers[np.r_[True, breaks]], numbers[np.r_[breaks, True]]]).tolist()


def _describe_columns(dataset: Dataset, table: pd.DataFrame, schema: Schema) -> Iterator[str]:
    how = ", ".join(table.attrs.get("read_as", ["from scikit-learn"]))
    yield f"{len(table):,} rows × {table.shape[1]:,} columns ({how})"
    if dataset.pairing:
        yield f"{len(dataset):,} pairs"
    stated = {**table.attrs.get("units", {}), **(schema.units or {})}
    units = {name: f" [{unit}]" for name, unit in stated.items()}
    for column in dataset.features:
        yield f"{column.name}{units.get(column.name, '')}: {column_content(column)}"
    target = dataset.target
    content = (
        f"negative and positive {listing(target.levels)}"
        if target.levels
        else column_content(target)
    )
    if len(target.levels) > 2:
        content = f"{len(target.levels)} classes, the reference first: {listing(target.levels)}"
    yield f"{target.name}{units.get(target.name, '')}: the target, {content}"
    for role in filter(dataset.roles.__contains__, schema.roles):
        column = dataset.roles[role]
        content = f"marked by {column.levels[-1]!r}" if column.levels else column_content(column)
        yield f"{column.name}: the {'error bars' if role == 'sigma' else role}, {content}"
    if competing := dataset.roles.get("competing"):
        yield f"{competing.name}: the competing events, {listing(competing.levels[1:])}"
    if schema.origin:
        yield f"{schema.origin}: the origin, from which the days to {schema.target} are counted"
    if schema.group and dataset.groups is not None:
        yield f"{schema.group}: {dataset.groups.max() + 1:,} groups"
    yield from (f"{name}: dropped" for name in schema.left_out(table) if name != schema.target)
    yield from (f"{name}: left out, as another target" for name in schema.other_targets)


def column_content(column: Column) -> str:
    gaps = np.isnan(column.values).sum()
    missing = f"; {gaps:,} missing" if gaps else ""
    if column.kind == "number":
        return f"numbers from {np.nanmin(column.values):g} to {np.nanmax(column.values):g}{missing}"
    coding = "one-hot" if column.kind == "one_hot" else "coded in order"
    return f"{len(column.levels):,} categories, {coding}: {listing(column.levels)}{missing}"
