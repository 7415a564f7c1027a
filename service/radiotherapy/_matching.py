"""Patients and their distances → a dataset of pairs, and the matches that its model makes."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.engine._scores import standardise
from gpq.service._records import Json, strict
from gpq.service._text import listing, rows, unknown
from gpq.service.study._building import check_table, checked, read_features
from gpq.service.study._dataset import SIDES, Column, Dataset, Pairing
from gpq.service.study._new_rows import read_new_rows
from gpq.service.study._schema import Schema, TargetRules
from gpq.service.tables._cells import read_numbers
from gpq.service.tables._files import check_shape
from gpq.service.tables._reader import Purpose, Reading, read_table

if TYPE_CHECKING:
    from gpq.service.runs._problem import Predictor, Problem
    from gpq.service.runs._restoring import Model

_NOT_FEATURES = ("id", "ct", "mask", "roi")
_AGREEMENT = 1e-9
_MOST_WARNINGS = 10
_NEGATIVE = "Some predicted distances are below 0, so the model does not fit those patients well."


def read_patients(
    path: Path, reading: Reading | None = None, purpose: Purpose | None = None
) -> pd.DataFrame:
    return _in_lower_case(read_table(path, reading, ["id"], purpose), ["id"])


def read_distances(path: Path) -> pd.DataFrame:
    return _in_lower_case(read_table(path, verbatim=SIDES), [*SIDES, "distance"])


def _in_lower_case(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The columns that gpq asks for by name may be in any case, unless two are then alike."""
    spellings = {name: [column for column in table if column.lower() == name] for name in names}
    return table.rename(
        columns={found[0]: name for name, found in spellings.items() if len(found) == 1}
    )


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
        replace(c, kind="scale") if c.levels and c.name not in schema.one_hot else c
        for c in read_features(measures, schema, where)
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
        same = pairs.index[(pairs["a"] == first["a"]) & (pairs["b"] == first["b"])]
        raise InputError(
            f"{where}, {rows(same)}: conflicting distances for the pair {ids[int(first['a'])]!r} "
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


def cohort_ranges(problem: "Problem") -> list[list[float]]:
    """The lowest and highest value of each encoded feature among the training patients."""
    features, held_out = _patients(problem), problem.held_out_groups
    features = features if held_out is None else features[~held_out]
    return np.column_stack([features.min(axis=0), features.max(axis=0)]).tolist()


def matching_scores(predict: "Predictor", problem: "Problem") -> Json:
    """Mean true distance from each held-out patient to a training patient, picked in four ways."""
    held_out, distances, pairs = problem.held_out_groups, problem.test.y, problem.test.data.groups
    if not problem.dataset.pairing or pairs is None or held_out is None:
        return {}
    if not (across := held_out[pairs].sum(axis=1) == 1).any():
        return {}
    pairs, distances = pairs[across], distances[across]
    queries, candidates = np.where(held_out[pairs[:, :1]], pairs, pairs[:, ::-1]).T

    features = _patients(problem)
    spreads = np.array([standardise(column).spread or np.inf for column in features[~held_out].T])
    criteria = {
        "match": predict(problem.encoding.paired(features[queries], features[candidates])),
        "best": distances,
        "nearest": (((features[queries] - features[candidates]) / spreads) ** 2).sum(axis=1),
        "random": np.zeros(len(distances)),
    }
    return {
        f"{name}_distance": strict(_mean_of_picks(queries, criterion, distances))
        for name, criterion in criteria.items()
    }


def _mean_of_picks(queries: np.ndarray, criterion: np.ndarray, distances: np.ndarray) -> float:
    """Each query picks its candidate of lowest criterion. Ties share the pick."""
    criterion = np.where(np.isfinite(criterion), criterion, np.inf)
    lowest = np.full(queries.max() + 1, np.inf)
    np.minimum.at(lowest, queries, criterion)
    picked = criterion == lowest[queries]
    counts = np.bincount(queries[picked])
    totals = np.bincount(queries[picked], distances[picked])
    return float(np.mean(totals[counts > 0] / counts[counts > 0]))


def _patients(problem: "Problem") -> np.ndarray:
    """(patients, features), encoded; gathered from the first pair that each is in."""
    dataset, encoding = problem.dataset, problem.encoding.of_one_patient
    rows, sides = np.divmod(np.unique(np.asarray(dataset.groups), return_index=True)[1], 2)
    columns, half = dataset.take(rows).features, len(encoding.features)
    a, b = encoding.apply(columns[:half]), encoding.apply(columns[half:])
    return np.where(sides[:, None], b, a)


def rank_candidates(
    model: "Model", queries: pd.DataFrame, candidates: pd.DataFrame, top: int | None
) -> Iterator[tuple[object, ...]]:
    """A table with its header. The query is side a, and an undefined distance comes last."""
    encoding = model._stored.frame.encoding
    if not encoding.pairing:
        raise InputError(
            "This run's model is no distance between patients. Choose a run on a dataset that "
            "has `patients` and `distances`."
        )
    check_shape("The ranking", len(queries) * min(top or len(candidates), len(candidates)), 1)
    query_ids, query_rows = _new_patients(model, queries)
    candidate_ids, candidate_rows = _new_patients(model, candidates)
    yield "query", "rank", "candidate", "predicted_distance"
    for query, row in zip(query_ids, query_rows, strict=True):
        distances = model._predictor(encoding.paired(row[None], candidate_rows))
        if (undefined := ~np.isfinite(distances)).any():
            strangers = listing(np.array(candidate_ids, dtype=object)[undefined])
            warnings.warn(f"The distance from {query!r} to {strangers} is undefined.", stacklevel=2)
        order = np.argsort(np.where(undefined, np.inf, distances), kind="stable")[:top]
        if distances[order[0]] < 0:
            warnings.warn(_NEGATIVE, stacklevel=2)
        for rank, index in enumerate(order, 1):
            yield query, rank, candidate_ids[index], float(distances[index])


def _new_patients(model: "Model", table: pd.DataFrame) -> tuple[list[str], np.ndarray]:
    """Their ids and encoded features, with a warning for those outside the cohort's ranges."""
    where, encoding = table.attrs["file"], model._stored.frame.encoding.of_one_patient
    ids = read_ids(table, where) if "id" in table else [f"row {row}" for row in table.index]
    features, new = read_new_rows(encoding, table, where)
    # A ranking has no place for a patient without a distance.
    if refused := replace(new, extrapolates=True).refused():
        positions, reason = refused[0]
        raise InputError(f"{where}, {rows(table.index[positions])}: {reason}. Correct the cell.")
    for name, positions in new.gaps():
        found = rows(table.index[positions])
        warnings.warn(f"{where}: column {name!r} is imputed in {found}.", stacklevel=2)
    if (ranges := model._stored.frame.cohort_ranges) is None:  # an export left them out
        return ids, features
    low, high = np.array(ranges).T
    outside = (features < low) | (features > high)
    strangers = np.flatnonzero(outside.any(axis=1))
    for patient in strangers[:_MOST_WARNINGS]:
        details = "; ".join(
            f"{encoding.names[j]} is {features[patient, j]:g}, not {low[j]:g} to {high[j]:g}"
            for j in np.flatnonzero(outside[patient])[:_MOST_WARNINGS]
        )
        warnings.warn(
            f"{where}: {ids[patient]!r} is outside the range of the training cohort: {details}.",
            stacklevel=2,
        )
    if len(strangers) > _MOST_WARNINGS:
        warnings.warn(f"{where}: so are {len(strangers) - _MOST_WARNINGS:,} more.", stacklevel=2)
    return ids, features
