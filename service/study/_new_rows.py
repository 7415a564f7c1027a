"""Rows from beyond the training file, read as it was: those to predict, and an external cohort."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import listing, rows, unknown
from gpq.service.study._building import checked
from gpq.service.study._dataset import Column, Dataset
from gpq.service.study._encoding import Encoding, Feature
from gpq.service.study._groups import read_groups
from gpq.service.study._schema import Schema, TargetRules, read_amounts, read_roles
from gpq.service.tables._cells import (
    Spelling,
    holds_numbers,
    in_order,
    read_categories,
    read_labels,
    read_numbers,
    with_points,
)
from gpq.service.tables._layout import check_no_summary
from gpq.service.tables._names import find_cells, find_columns

_MOST_COLUMNS_NAMED = 10


@dataclass(frozen=True)
class NewRows:
    columns: Sequence[tuple[Feature, Column]]  # those that the model uses
    imputes: bool = True
    extrapolates: bool = False  # as a law does

    def outside(self) -> list[tuple[Feature, np.ndarray]]:
        """Each column of numbers that leaves its training range, and the rows' positions."""
        found = [
            (feature, np.flatnonzero(_is_beyond(feature.span, column)))
            for feature, column in self.columns
        ]
        return [(feature, positions) for feature, positions in found if len(positions)]

    def unsupported(self) -> Iterator[tuple[np.ndarray, str]]:
        """The positions of rows that the training rows say nothing about, with the reason."""
        for feature, column in self.columns:
            known = set(feature.levels)
            for code, level in enumerate(column.levels):
                if level not in known and len(found := np.flatnonzero(column.values == code)):
                    yield found, f"{feature.name} has the unknown category {level!r}"
            if not self.extrapolates and (far := _is_beyond(feature.limits, column)).any():
                reason = f"{feature.name} is far outside the training range ({feature.span_text})"
                yield np.flatnonzero(far), reason

    def n_unsupported(self) -> int:
        return len({position for found, _ in self.unsupported() for position in found.tolist()})

    def refused(self) -> list[tuple[np.ndarray, str]]:
        """The positions of rows that get no prediction, with the reason."""
        gaps = [] if self.imputes else [(at, f"{name} is missing") for name, at in self.gaps()]
        return [*self.unsupported(), *gaps]

    def gaps(self) -> list[tuple[str, np.ndarray]]:
        found = [(f.name, np.flatnonzero(np.isnan(column.values))) for f, column in self.columns]
        return [(name, positions) for name, positions in found if len(positions)]

    def describe_outside(self, index: pd.Index) -> str:
        """Empty if all rows are inside."""
        if not (outside := self.outside()):
            return ""
        counts = [
            f"{feature.name!r} ({feature.span_text}) in {len(at):,}, first in row {index[at[0]]}"
            for feature, at in outside[:_MOST_COLUMNS_NAMED]
        ]
        if rest := outside[_MOST_COLUMNS_NAMED:]:
            counts.append(f"and {len(rest):,} more columns")
        total = len(np.unique(np.concatenate([at for _, at in outside])))
        return (
            f"{total:,} of {len(index):,} rows {'is' if total == 1 else 'are'} outside the "
            f"training range: {'; '.join(counts)}. The model is untested there. Check the units."
        )

    def notes(self) -> dict[int, str]:
        """By position: why a row has no prediction, or else what makes it doubtful."""
        doubts = [(at, f"{name} is imputed") for name, at in self.gaps()]
        doubts += [
            (at, f"{feature.name} is outside the training range ({feature.span_text})")
            for feature, at in self.outside()
        ]
        refusals = {at: f"no prediction: {why}" for at, why in _by_row(self.refused()).items()}
        return _by_row(doubts) | refusals


def _by_row(remarks: Iterable[tuple[np.ndarray, str]]) -> dict[int, str]:
    notes = defaultdict(list)
    for positions, remark in remarks:
        for position in positions.tolist():
            notes[position].append(remark)
    return {position: "; ".join(remarks) for position, remarks in notes.items()}


def _is_beyond(ends: Sequence[float] | None, column: Column) -> np.ndarray:
    low, high = ends or (-np.inf, np.inf)
    return (column.values < low) | (column.values > high)


def read_new_rows(
    encoding: Encoding, table: pd.DataFrame, where: str, used: Collection[int] | None = None
) -> tuple[np.ndarray, NewRows]:
    """The encoded matrix, with typical values in any gaps, and the columns behind it.

    Columns are matched by name. Only the encoding's inputs at the positions `used` are read.
    """
    inputs = encoding.inputs
    needed = {j: inputs[j] for j in (range(len(inputs)) if used is None else sorted(used))}
    found = find_columns([feature.name for feature in inputs], table.columns)
    if absent := [feature.name for feature in needed.values() if not found[feature.name]]:
        taken = {position for at in found.values() for position in at}
        spare = [str(name) for position, name in enumerate(table) if position not in taken]
        hint = f" It has {listing(spare)} instead." if spare else ""
        raise InputError(f"{where} lacks the model's column {listing(absent)}.{hint}")
    if repeated := [feature.name for feature in needed.values() if len(found[feature.name]) > 1]:
        raise InputError(f"{where}: duplicate column name {listing(repeated)}.")
    read = {
        j: _read(encoding, feature, table.iloc[:, found[feature.name][0]], where)
        for j, feature in needed.items()
    }
    gaps = np.full(len(table), np.nan)
    columns = [read.get(j) or Column(f.name, f.kind, gaps) for j, f in enumerate(inputs)]
    new = NewRows([(inputs[j], column) for j, column in read.items()], encoding.impute)
    return encoding.apply(columns), new


def read_exposure(
    encoding: Encoding, table: pd.DataFrame, name: str, where: str
) -> np.ndarray | None:
    """None if the table has no such column. A gap is never imputed, and stays NaN."""
    if (found := find_cells(table, [name], where).get(name)) is None:
        return None
    cells = _as_in_training(encoding, found)
    exposure = read_amounts(cells, "an exposure", where).values
    if (gaps := np.isnan(exposure)).any():
        warnings.warn(
            f"{where}: the exposure {name!r} is missing in {rows(cells.index[gaps])}, and so is "
            "the expected count.",
            stacklevel=2,
        )
    return exposure


def _as_in_training(encoding: Encoding, cells: pd.Series) -> pd.Series:
    """Cells from pandas, read in the training file's spelling. `read_table` has done so already."""
    if "file" in cells.attrs:
        return cells
    if not holds_numbers(cells):
        cells = with_points(cells.astype(object), Spelling(encoding.decimal), None)
    cells = cells.copy(deep=False)
    cells.attrs = {"na_values": encoding.na_values}
    return cells


def _read(encoding: Encoding, feature: Feature, cells: pd.Series, where: str) -> Column:
    is_blanked = cells.isna().to_numpy() & ("file" not in cells.attrs)
    cells = _as_in_training(encoding, cells)
    if feature.kind == "number":
        values = read_numbers(cells, where, "Correct the cell, or set `decimal`.")
        codes = [float(code) for code in encoding.missing_codes.get(feature.name, ())]
        return Column(feature.name, "number", np.where(np.isin(values, codes), np.nan, values))
    values, levels = read_categories(cells, feature.levels)
    # pandas reads a category such as "None" as NaN. Where training had no gaps, NaN is that.
    if (level := feature.blanked_level) and level not in levels and is_blanked.any():
        warnings.warn(f"{where}: column {feature.name!r}: {feature.blanking_note}", stacklevel=2)
        if not feature.has_gaps:
            values, levels = np.where(is_blanked, len(levels), values), (*levels, level)
    return Column(feature.name, feature.kind, values, levels)


_LEAST_DISTINCT = 0.99  # a share of the training rows


def read_external(
    table: pd.DataFrame, training: Dataset, schema: Schema, rules: TargetRules, where: str
) -> tuple[Dataset, list[str]]:
    """The cohort, whose categories are the training file's and then any new ones, and notes."""
    check_no_summary(table, where)
    subject = training.roles.get("subject")
    names = [column.name for column in training.columns if column is not subject]
    optional = [name for name in (schema.group, schema.frequency) if name]
    cells = find_cells(table, names + optional, where)
    if absent := [name for name in names if name not in cells]:
        raise InputError(
            f"{where} lacks the training file's column {listing(absent)}. Add it, or name the "
            "columns that both files have under `predictors`."
        )
    target, groups = cells[training.target.name], None
    if schema.group in cells:
        groups = read_groups(pd.DataFrame(cells), str(schema.group), where)[0][:, None]
    elif schema.group:
        groups = np.arange(len(table))[:, None]
    cohort = replace(
        training,
        features=tuple(
            read_like(column, cells[column.name], where) for column in training.features
        ),
        target=_coded(training.target, target, read_labels(target, training.target.levels), where)
        if training.target.levels
        else rules.read(target, schema, where),
        roles=read_roles(cells, schema, where, training),
        groups=groups,
    )
    if event := training.roles.get("event"):
        known = {*event.levels, *map(str, schema.censored_labels)}
        if new := [label for label in cohort.roles["event"].levels if label not in known]:
            raise InputError(
                f"{where}: column {event.name!r} has {listing(new)}, but in the training file it "
                f"has {listing(event.levels)}. Recode those cells."
            )
    if len(training.target.levels) > 2:  # it may lack some of the classes
        rules = replace(rules, review=lambda *_: [])
    cohort, notes = checked(cohort, table.index, schema, rules, where)
    return cohort, notes + [f"{where}: {note}" for note in _differences(training, cohort)]


def joined(training: Dataset, cohort: Dataset) -> Dataset:
    """The cohort's rows come last, in new groups. Its new categories are in no training row."""

    def both(first: Column, second: Column) -> Column:
        return replace(second, values=np.r_[first.values, second.values])

    roles = {r: both(c, cohort.roles[r]) for r, c in training.roles.items() if r != "subject"}
    if subject := training.roles.get("subject") or cohort.roles.get("subject"):
        first, second = (
            part.roles["subject"].values if "subject" in part.roles else np.arange(float(len(part)))
            for part in (training, cohort)
        )
        roles["subject"] = replace(subject, values=np.r_[first, second + first.max() + 1])
    groups = None
    if training.groups is not None and cohort.groups is not None:
        groups = np.r_[training.groups, cohort.groups + training.groups.max() + 1]
    return replace(
        training,
        features=tuple(map(both, training.features, cohort.features)),
        target=both(training.target, cohort.target),
        roles=roles,
        groups=groups,
        file_rows=None,
    )


def read_like(trained: Column, cells: pd.Series, where: str) -> Column:
    if trained.kind == "number":
        values = read_numbers(cells, where, "It is one in the training file. Correct the cell.")
        return replace(trained, values=values)
    return _coded(trained, cells, read_categories(cells, trained.levels), where)


def _coded(
    trained: Column, cells: pd.Series, read: tuple[np.ndarray, tuple[str, ...]], where: str
) -> Column:
    codes, found = read
    levels = tuple(dict.fromkeys([*trained.levels, *found]))
    if trained.kind == "scale" and (new := levels[len(trained.levels) :]):
        place = rows(cells.index[codes == found.index(new[0])])
        problem = unknown("category", new[0], trained.levels)
        raise InputError(f"{where}: column {trained.name!r}, {place}: {problem}")
    return replace(trained, values=in_order(codes, found, levels), levels=levels)


def _differences(training: Dataset, cohort: Dataset) -> Iterator[str]:
    learnt = list(zip(map(Feature.learn, training.features), cohort.features, strict=True))
    if outside := NewRows(learnt).describe_outside(pd.Index(cohort.file_rows)):
        yield outside
    for feature, column in learnt:
        present = np.unique(column.values[~np.isnan(column.values) & bool(column.levels)])
        if new := sorted({column.levels[int(code)] for code in present} - {*feature.levels}):
            yield f"column {column.name!r} has {listing(new)}, which the training file lacks."
    known, tested = _fingerprints(training), _fingerprints(cohort)
    # Where training rows repeat each other, as with a few yes/no columns, a match is no sign.
    if known.nunique() >= _LEAST_DISTINCT * len(known) and (count := tested.isin(known).sum()):
        yield (
            f"{count:,} of its {len(cohort):,} rows are also in the training file. If they are "
            "the same subjects, the test is not external, and its scores flatter."
        )


def _fingerprints(dataset: Dataset) -> pd.Series:
    cells = np.column_stack([column.values for column in (*dataset.features, dataset.target)])
    return pd.util.hash_pandas_object(pd.DataFrame(cells), index=False)
