"""Patients and the distances between them → a dataset with a row for each pair."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._wording import listing, rows, unknown
from gpq.service.datasets._cells import read_numbers
from gpq.service.datasets._dataset import SIDES, Column, Dataset, Pairing
from gpq.service.datasets._limits import check_shape
from gpq.service.datasets._reader import Reading, read_table
from gpq.service.datasets._reading import Purpose
from gpq.service.datasets._schema import Schema, TargetRules, check_table, checked, read_features

_NOT_FEATURES = ("id", "ct", "mask", "roi")
_AGREEMENT = 1e-9


def read_patients(
    path: Path, reading: Reading | None = None, purpose: Purpose | None = None
) -> pd.DataFrame:
    return _in_lower_case(read_table(path, reading, ["id"], purpose), ["id"])


def read_distances(path: Path) -> pd.DataFrame:
    return _in_lower_case(read_table(path, verbatim=SIDES), [*SIDES, "distance"])


def _in_lower_case(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The columns that gpq asks for by name may be in any case, unless two are then alike."""
    spellings = {name: [own for own in table if own.lower() == name] for name in names}
    return table.rename(columns={own[0]: name for name, own in spellings.items() if len(own) == 1})


def read_ids(table: pd.DataFrame, where: str) -> list[str]:
    ids = _labels(table, "id", where)
    if (repeated := ids.duplicated(keep=False)).any():
        raise InputError(
            f"{where}: duplicate id {listing(ids[repeated].unique())}, in "
            f"{rows(table.index[repeated])}. Give each patient one row."
        )
    return ids.tolist()


def build_pairs(
    patients: pd.DataFrame,
    distances: pd.DataFrame,
    schema: Schema,
    rules: TargetRules,
    pairing: Pairing,
) -> tuple[Dataset, list[str]]:
    """The dataset, and notes. The order of the distances, and of the two in a pair, is lost."""
    where, pairs_where = patients.attrs["file"], distances.attrs["file"]
    ids = read_ids(patients, where)
    dropped = [name for name in schema.drop if name.lower() not in _NOT_FEATURES]
    schema = schema.model_copy(update={"drop": dropped})
    measures = patients.drop(columns=[*_NOT_FEATURES], errors="ignore")
    check_table(measures, schema, where)
    features = [
        column if column.name in schema.one_hot else _as_integer_codes(column)
        for column in read_features(measures, schema, where)
    ]
    if schema.missing == "refuse":
        for column in features:
            if (gaps := np.isnan(column.values)).any():
                raise InputError(
                    f"{where} has missing cells: column {column.name!r}, "
                    f"{rows(patients.index[gaps])}. "
                    'Fill them, or set `missing` to "drop" or "impute".'
                )
    pairs = _read_pairs(distances, ids, pairs_where, where)
    check_shape(f"The pairs of {where}", len(pairs), 2 * len(features))
    members = pairs[list(SIDES)].to_numpy()
    # Otherwise, in a file sorted by age, age_b − age_a would pass for the distance.
    members = np.where(members.sum(axis=1, keepdims=True) % 2, members, members[:, ::-1])
    sides = tuple(
        replace(column.take(patient), name=f"{column.name}_{side}")
        for side, patient in zip(SIDES, members.T, strict=True)
        for column in features
    )
    target = Column("distance", "number", pairs["distance"].to_numpy())
    dataset = Dataset("regression", sides, target, schema.missing == "impute", members, pairing)
    dataset, notes = checked(dataset, pairs.index, schema, rules, pairs_where)
    if unused := sorted(set(range(len(ids))).difference(members.flat)):
        notes.append(f"{pairs_where} has no pair with {rows(patients.index[unused])} of {where}.")
    return dataset, notes


def _as_integer_codes(column: Column) -> Column:
    return replace(column, kind="scale") if column.levels else column


def _read_pairs(table: pd.DataFrame, ids: list[str], where: str, ids_where: str) -> pd.DataFrame:
    """Each pair once, as positions among `ids` with a < b, indexed by its row in the file."""
    positions = {id: position for position, id in enumerate(ids)}
    members = []
    for side in SIDES:
        labels = _labels(table, side, where)
        if (strangers := ~labels.isin(ids)).any():
            problem = unknown("id", labels[strangers].iloc[0], ids)
            raise InputError(
                f"{where}: column {side!r}, {rows(table.index[strangers])}: {problem} "
                f"Each id needs a row in {ids_where}."
            )
        members.append(labels.map(positions).to_numpy(np.intp))
    distances = read_numbers(_column(table, "distance", where), where)
    a, b = np.sort(members, axis=0)
    if (impossible := (distances < 0) | ((a == b) & (distances > 0))).any():
        raise InputError(
            f"{where}, {rows(table.index[impossible])}: a distance cannot be negative, and that "
            "of a patient to itself is 0. Correct or remove the rows."
        )
    pairs = pd.DataFrame({"a": a, "b": b, "distance": distances}, table.index)[a != b]
    of_pair = pairs.groupby(list(SIDES))["distance"]
    highest = of_pair.transform("max")
    if (conflicts := highest - of_pair.transform("min") > _AGREEMENT * highest).any():
        first = pairs[conflicts].iloc[0]
        own = pairs.index[(pairs["a"] == first["a"]) & (pairs["b"] == first["b"])]
        raise InputError(
            f"{where}, {rows(own)}: conflicting distances for the pair {ids[int(first['a'])]!r} "
            f"and {ids[int(first['b'])]!r}. Keep one, such as the mean of both directions."
        )
    return pairs.sort_values([*SIDES, "distance"]).drop_duplicates(list(SIDES))


def _column(table: pd.DataFrame, name: str, where: str) -> pd.Series:
    if name not in table:
        raise InputError(f"{where} needs a column {name!r}. It has {listing(table.columns)}.")
    return table[name]


def _labels(table: pd.DataFrame, name: str, where: str) -> pd.Series:
    cells = _column(table, name, where)
    # The mark that keeps a spreadsheet from computing an id is no part of it.
    labels = cells.astype(str).str.strip().str.replace(r"^'([=+@-])", r"\1", regex=True)
    if (gaps := cells.isna() | (labels == "")).any():
        raise InputError(
            f"{where}: column {name!r} is empty in {rows(table.index[gaps])}. Fill it."
        )
    return labels.astype(object)
