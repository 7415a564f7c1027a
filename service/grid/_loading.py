"""A grid's dataset entry → the dataset, and what is known of its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from gpq.service._records import Source
from gpq.service.datasets._cells import as_label, read_categories
from gpq.service.datasets._dataset import Dataset
from gpq.service.datasets._decimals import Spelling
from gpq.service.datasets._declared_units import (
    check_row_of_units,
    check_unit_of_sigma,
    settle_units,
)
from gpq.service.datasets._external import joined, read_external
from gpq.service.datasets._names import find_columns
from gpq.service.datasets._patients import build_pairs, read_distances, read_patients
from gpq.service.datasets._reader import read_table
from gpq.service.datasets._reading import Purpose
from gpq.service.datasets._sources import load_source
from gpq.service.datasets._subgroups import read_subgroups
from gpq.service.datasets._trap_notes import trap_notes
from gpq.service.grid._preview import describe_columns
from gpq.service.grid._specification import DatasetEntry
from gpq.service.outcomes._table import OUTCOMES, read_dataset


@dataclass(frozen=True, kw_only=True)
class Loaded:
    dataset: Dataset
    source: Source
    readings: Sequence[str]  # how the columns were read
    group_labels: Sequence[str] = ()  # by the groups' numbers
    columns: Sequence[str] = ()  # all that the file has
    units: Mapping[str, str] = field(default_factory=dict)  # those that a search is to use


def load_dataset(entry: DatasetEntry, folder: Path, is_relative: bool = False) -> Loaded:
    """Without its `test` file, which `with_cohort` adds. A method may fit relative errors."""

    def used(names: Sequence[str]) -> list[str]:
        unused = {entry.group, *entry.left_out(names)}
        return [name for name in names if name not in unused]

    purpose = Purpose(
        used=used,
        labels=entry.target if entry.task == "classification" else None,
    )
    units: dict[str, str] = {}
    if entry.patients and entry.distances:
        table = read_patients(folder / entry.patients, entry, purpose)
        counted = read_distances(folder / entry.distances)
        rules = OUTCOMES[entry.task].columns
        dataset, notes = build_pairs(
            table, counted, entry, rules, "symmetric" if entry.symmetric else "sides"
        )
    else:
        if entry.path is not None:
            where, schema = str(folder / entry.path), entry
            table = read_table(folder / entry.path, entry, purpose=purpose)
        else:
            where = str(entry.source)
            table, own_target = load_source(where)
            table.attrs["na_values"] = entry.na_values
            schema = entry.model_copy(update={"target": entry.target or own_target})
        dataset, notes = read_dataset(table, schema, where)
        units, remarks = settle_units(entry.units, table, dataset, where)
        check_unit_of_sigma(entry.units, table, dataset, where)
        notes += remarks + trap_notes(table, dataset, where, is_relative)
        counted = table
    left_out = [name for name in entry.left_out(table) if name != dataset.target.name]
    spelling = table.attrs.get("spelling", Spelling())
    source = Source(
        file=str(entry.path or entry.patients or entry.source),
        notes=[*table.attrs.get("notes", ()), *notes],
        decimal=spelling.decimal,
        decimal_is_given=spelling.is_given,
        na_values=entry.na_values,
        labels=_spelt_labels(table, dataset),
        n_rows=len(counted),
        kept_rows=_as_runs(counted.index.get_indexer(dataset.file_rows) + 1),
        dropped=list(dict.fromkeys([*left_out, *table.attrs.get("left_out", ())])),
        units={**units, **table.attrs.get("units", {})},  # as new files will spell them
        group=entry.group,
        subgroups={}
        if entry.test
        else read_subgroups(table, entry.subgroups, dataset, entry.label),
    )
    return Loaded(
        dataset=dataset,
        source=source,
        columns=[name for name in table if name],
        units=units,
        readings=[*describe_columns(dataset, table, entry)],
        group_labels=read_categories(table[entry.group].loc[dataset.file_rows])[1]
        if entry.group
        else (),
    )


def with_cohort(loaded: Loaded, entry: DatasetEntry, path: Path) -> Loaded:
    """The training rows, followed by those of the external cohort at `path`."""
    training, source = loaded.dataset, loaded.source
    columns = [*training.features, training.target, *training.roles.values()]
    numeric = [column.name for column in columns if column.kind == "number"]
    purpose = Purpose(
        used=lambda names: [names[j] for own in find_columns(numeric, names).values() for j in own],
        labels=entry.target if entry.task == "classification" else None,
        trained=Spelling(source.decimal, source.decimal_is_given),
    )
    table = read_table(path, entry, purpose=purpose)
    check_row_of_units(source.units, "the training file", table, str(path))
    cohort, notes = read_external(table, training, entry, OUTCOMES[entry.task].columns, str(path))
    source = replace(
        source,
        notes=[*source.notes, *table.attrs["notes"], *notes],
        test_file=entry.test,
        n_test_rows=len(table),
        kept_test_rows=_as_runs(table.index.get_indexer(cohort.file_rows) + 1),
        subgroups=read_subgroups(table, entry.subgroups, cohort, str(path), len(training)),
    )
    readings = [*loaded.readings, f"tested on {len(cohort):,} rows of {entry.test}"]
    return replace(loaded, dataset=joined(training, cohort), source=source, readings=readings)


def _spelt_labels(table: pd.DataFrame, dataset: Dataset) -> dict[str, str]:
    """The first spelling of each class, such as `TRUE` for `true` or `01` for `1`."""
    if not dataset.target.levels:
        return {}
    cells = table[dataset.target.name].dropna().unique()
    spelt = {as_label(cell): str(cell).strip() for cell in cells[::-1]}
    return {label: spelt.get(label, label) for label in dataset.target.levels}


def _as_runs(numbers: np.ndarray) -> list[list[int]]:
    """[first, last] of each run of consecutive numbers."""
    breaks = np.diff(numbers) != 1
    return np.column_stack([numbers[np.r_[True, breaks]], numbers[np.r_[breaks, True]]]).tolist()
