"""A dataset's columns as the matrix that estimators take."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from gpq.service._records import Json
from gpq.service.study._dataset import SIDES, Column, Dataset, Kind, Pairing
from gpq.service.tables._cells import missing_labels, recode

_UNSEEN = -1.0
_HALFWAY = 0.5 + 2**-30
_FARTHEST = 10  # widths of the training range; a value further outside it is a slip or another unit
_DECADES, _SKEW = 100, 10  # the highest value over the lowest, and over the median
_SUFFIXES = {None: [""], "sides": ["_a", "_b"], "symmetric": ["_gap", "_mean"]}
_OPTIONAL = ("reference", "unpooled")  # stored only if they are set
_SPELLING = ("na_values", "decimal", "missing_codes", "headers")
# Categories here, at least under some `na_values`, but NaN to `pandas.read_csv`.
_BLANKED_BY_PANDAS = {"None", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan", "#N/A", "<NA>"}


class Origin(NamedTuple):
    """Where a column of the matrix comes from."""

    inputs: tuple[int, ...]  # positions in `Encoding.inputs`; two for a symmetric pair
    level: int | None  # the category that it marks, if it is one-hot
    is_gap: bool  # between the two sides of a symmetric pair, and not their mean


@dataclass(frozen=True)
class Feature:
    name: str
    kind: Kind
    levels: Sequence[str]
    typical: float  # the median, or the position in `levels` of the most common category
    # Of the training rows. For a model that lacks them, `with_training_facts` finds them again.
    span: Sequence[float] | None = None  # the lowest and the highest number
    has_gaps: bool | None = None
    reference: str | None = None  # the one-hot category that gets no column
    # If rare categories are pooled as the reference: the positions in `levels` of the others.
    unpooled: Sequence[int] | None = None

    @property
    def marked(self) -> list[int]:
        """The positions in `levels` of the categories that get a column."""
        if self.unpooled:
            return list(self.unpooled)
        levels = self.levels if self.kind == "one_hot" else ()
        return [code for code, level in enumerate(levels) if level != self.reference]

    @property
    def limits(self) -> tuple[float, float] | None:
        """Beyond these, a number is too far from the training rows to predict from."""
        if not self.span or (low := self.span[0]) == (high := self.span[1]):
            return None
        least, most = sorted([abs(low), abs(high)])
        has_one_sign = low > 0 or high < 0
        with np.errstate(over="ignore"):
            if has_one_sign and most >= max(_DECADES * least, _SKEW * abs(self.typical)):
                factor = (np.float64(most) / least) ** _FARTHEST
                ends = np.sign(low) * np.array([least / factor, most * factor])
            else:
                ends = np.array([low, high]) + _FARTHEST * (high - low) * np.array([-1, 1])
        lowest, highest = np.sort(ends).clip(-1e300, 1e300).tolist()  # which any program can read
        return lowest, highest

    @property
    def span_text(self) -> str:
        return " to ".join(f"{end:.10g}" for end in self.span or ())

    @property
    def typical_cell(self) -> str | float:
        return self.levels[int(self.typical)] if self.levels else self.typical

    def against(self, reference: str | None) -> Self:
        """With contrasts against this category, or against the first if training lacks it."""
        if self.kind != "one_hot" or len(self.levels) < 2 or self.unpooled:
            return self
        return replace(self, reference=reference if reference in self.levels else self.levels[0])

    @property
    def blanked_level(self) -> str | None:
        """The category that pandas would read as NaN."""
        return next((level for level in self.levels if level in _BLANKED_BY_PANDAS), None)

    @property
    def blanking_note(self) -> str:
        meaning = "missing, since training had gaps too" if self.has_gaps else "that category"
        return (
            f"pandas reads the category {self.blanked_level!r} as NaN, and NaN is taken for "
            f"{meaning}. To tell them apart, read the file with keep_default_na=False."
        )

    @classmethod
    def learn(cls, column: Column) -> Self:
        present = column.values[~np.isnan(column.values)]
        has_gaps = len(present) < len(column.values)
        if not len(present):
            return cls(column.name, column.kind, [], 0.0, None, has_gaps)
        if column.kind == "number":
            span = [float(present.min()), float(present.max())]
            return cls(column.name, column.kind, [], float(np.median(present)), span, has_gaps)
        counts, unpooled = column.counts, column.unpooled
        kept = np.arange(len(counts)) if column.kind == "scale" else np.flatnonzero(counts)
        levels = [column.levels[code] for code in kept]
        learnt = cls(column.name, column.kind, levels, float(counts[kept].argmax()), None, has_gaps)
        if unpooled is None:
            return learnt
        return replace(learnt, unpooled=kept.searchsorted(unpooled).tolist())

    def encode(self, column: Column) -> np.ndarray:
        values = column.values
        if self.kind != "number":
            positions = {level: float(position) for position, level in enumerate(self.levels)}
            unseen = _UNSEEN if self.kind == "one_hot" else self.typical
            values = recode(values, [positions.get(level, unseen) for level in column.levels])
        values = np.where(np.isnan(values), self.typical, values)
        return values[:, None] == np.array(self.marked) if self.kind == "one_hot" else values


@dataclass(frozen=True)
class Fill:
    """What a column of the matrix is where its input has a gap: a sum of others, within limits."""

    column: int
    intercept: float
    predictors: Sequence[int]
    weights: Sequence[float]
    low: float
    high: float
    is_log: bool = False  # then the sum is the column's logarithm
    values: Sequence[float] = ()  # if there are any, the nearest is taken

    def of(self, X: np.ndarray) -> np.ndarray:
        total = self.intercept + X[:, list(self.predictors)] @ np.array(self.weights)
        total = (np.exp(total.clip(max=700)) if self.is_log else total).clip(self.low, self.high)
        return np.array(self.values)[np.searchsorted(self.cuts, total)] if self.values else total

    @property
    def cuts(self) -> list[float]:
        """Between the `values`. No short decimal lies on one, where programs could differ."""
        return [a + (b - a) * _HALFWAY for a, b in pairwise(self.values)]


@dataclass(frozen=True)
class Encoding:
    features: tuple[Feature, ...]
    impute: bool
    pairing: Pairing | None = None  # if set, `features` are those of one patient
    # The training file's spelling. It is no part of a run, and is added when a model is used.
    na_values: Sequence[str] | None = None
    decimal: str | None = None  # only if text can have a decimal comma or grouped thousands
    missing_codes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column
    headers: Mapping[str, str] = field(default_factory=dict)  # where they differ from the names
    fills: Sequence[Fill] = ()  # they are each model's own; other gaps get the typical value

    def missing_labels(self, name: str) -> tuple[str, ...]:
        return (*missing_labels(self.na_values), *self.missing_codes.get(name, ()))

    @classmethod
    def learn(cls, training: Dataset, contrasts: bool = False) -> Self:
        """With `contrasts`, every one-hot column has a reference, and not only the dataset's."""
        columns = training.features
        if training.pairing:
            # Both sides get one encoding, or equal patients could differ.
            half = len(columns) // 2
            columns = tuple(
                replace(a, name=a.name.removesuffix("_a"), values=np.r_[a.values, b.values])
                for a, b in zip(columns[:half], columns[half:], strict=True)
            )
        given = training.reference
        features = tuple(
            f.against(given.get(f.name)) if contrasts or f.name in given else f
            for f in map(Feature.learn, columns)
        )
        return cls(features, training.impute, training.pairing)

    @classmethod
    def from_json(cls, data: Json, fills: Sequence[Json] = ()) -> Self:
        features = tuple(Feature(**feature) for feature in data["features"])
        spelling = {key: data[key] for key in _SPELLING if key in data}
        return cls(
            features, data["impute"], data["pairing"], **spelling, fills=[Fill(**f) for f in fills]
        )

    def to_json(self) -> Json:
        features = [
            {key: value for key, value in vars(f).items() if value or key not in _OPTIONAL}
            for f in self.features
        ]
        return {"features": features, "impute": self.impute, "pairing": self.pairing}

    @cached_property
    def of_one_patient(self) -> Self:
        return replace(self, pairing=None)

    @cached_property
    def inputs(self) -> list[Feature]:
        """The columns that a table of new rows needs."""
        if not self.pairing:
            return list(self.features)
        return [replace(f, name=f"{f.name}_{side}") for side in SIDES for f in self.features]

    @cached_property
    def names(self) -> list[str]:
        """A distinct name for each column of the matrix, such as `motor_A` or `weight_b`."""
        plain = [name for names in self._names_of_one_side.values() for name in names]
        return [name + suffix for suffix in _SUFFIXES[self.pairing] for name in plain]

    @cached_property
    def names_by_feature(self) -> dict[str, list[str]]:
        return {
            feature: [name + suffix for suffix in _SUFFIXES[self.pairing] for name in names]
            for feature, names in self._names_of_one_side.items()
        }

    @cached_property
    def _names_of_one_side(self) -> dict[str, list[str]]:
        taken = {feature.name for feature in self.features}
        names = {f.name: [] if f.kind == "one_hot" else [f.name] for f in self.features}
        for feature in self.features:
            for level in (feature.levels[code] for code in feature.marked):
                name, copy = f"{feature.name}_{level}", 1
                while name in taken:
                    copy += 1
                    name = f"{feature.name}_{level}_{copy}"
                taken.add(name)
                names[feature.name].append(name)
        return names

    @cached_property
    def _plain_origins(self) -> list[tuple[int, int | None]]:
        return [
            (position, level)
            for position, feature in enumerate(self.features)
            for level in (feature.marked if feature.kind == "one_hot" else [None])
        ]

    def origin(self, column: int) -> Origin:
        half, place = divmod(column, len(self._plain_origins))
        feature, level = self._plain_origins[place]
        sides = (feature, feature + len(self.features))
        if self.pairing == "symmetric":
            return Origin(sides, level, is_gap=half == 0)
        return Origin((sides[half],), level, is_gap=False)

    def inputs_of(self, columns: Iterable[int]) -> set[int]:
        """The positions in `inputs` that these columns of the matrix need."""
        return {position for column in columns for position in self.origin(column).inputs}

    def apply(self, columns: Sequence[Column]) -> np.ndarray:
        encoded = [f.encode(column) for f, column in zip(self.inputs, columns, strict=True)]
        matrix = np.column_stack(encoded).astype(np.float64, copy=False)
        gaps = (np.isnan(columns[self.origin(f.column).inputs[0]].values) for f in self.fills)
        # All are computed first, so that each has typical values in the gaps of its predictors.
        for column, rows, values in [
            (f.column, g, f.of(matrix[g])) for f, g in zip(self.fills, gaps, strict=True)
        ]:
            matrix[rows, column] = values
        return self.paired(*np.hsplit(matrix, 2)) if self.pairing else matrix

    def paired(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The matrix for pairs, from that of each side."""
        if self.pairing == "symmetric":
            return np.hstack([np.abs(a - b), (a + b) / 2])
        return np.hstack(np.broadcast_arrays(a, b))
