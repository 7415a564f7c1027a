"""A checked table, and its snapshot."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from gpq.service._records import Snapshot, pack, unpack

# The order of an "ordinal" column's levels is alphabetical; that of a "scale" is the user's.
Kind = Literal["number", "one_hot", "ordinal", "scale"]
# How rows that are pairs are shown to a method: both sides, or their gap and their mean.
Pairing = Literal["sides", "symmetric"]
SIDES = ("a", "b")

_LEAST_PRECISION = 1e-200  # beside the largest; a row's weight must not vanish
_FORMAT = 3
# A one-hot column gets at most so many columns: fewer in a long table, to stay within the cells.
_FEWEST_MARKED, _MOST_MARKED, _CELLS_OF_A_COLUMN = 100, 500, 10_000_000
_ROWS_FOR_A_MARK = 10  # with fewer, a category's coefficient is mostly noise


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    kind: Kind
    values: np.ndarray  # numbers, or positions in `levels`; NaN where missing
    levels: tuple[str, ...] = ()

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows])

    @cached_property
    def counts(self) -> np.ndarray:
        """The rows of each level."""
        present = self.values[~np.isnan(self.values)]
        return np.bincount(present.astype(np.intp), minlength=len(self.levels))

    @property
    def unpooled(self) -> np.ndarray | None:
        """If it has too many categories for a column each: the positions of those that get one."""
        most = min(max(_CELLS_OF_A_COLUMN // (len(self.values) or 1), _FEWEST_MARKED), _MOST_MARKED)
        if self.kind != "one_hot" or np.count_nonzero(self.counts) <= most:
            return None
        # Half of the limit keeps Cox's model within seconds. Measured by benchmarks/wide_tables.py
        count = np.clip(np.count_nonzero(self.counts >= _ROWS_FOR_A_MARK), 1, most // 2)
        return np.sort(np.argsort(-self.counts, kind="stable")[:count])

    @property
    def width(self) -> int:
        """Once it is encoded."""
        if (unpooled := self.unpooled) is not None:
            return len(unpooled)
        return len(self.levels) if self.kind == "one_hot" else 1


class Observed(NamedTuple):
    """What happened in each row: all that a score needs of a dataset."""

    values: np.ndarray  # numbers, counts, times, or positions among the classes
    weights: np.ndarray | None = None  # above 0
    events: np.ndarray | None = None  # 1 if the time is that of the event, and otherwise 0
    exposure: np.ndarray | None = None
    horizon: float | None = None
    sigma: np.ndarray | None = None  # error bars: the standard deviation of each value
    entries: np.ndarray | None = None  # a row is at risk after this time, up to and at its own
    competing: np.ndarray | None = None  # the number of the competing event, from 1, or 0 for none
    subjects: np.ndarray | None = None  # set only if some subject's follow-up has several rows

    @property
    def precisions(self) -> np.ndarray | None:
        """The weights, times 1/σ² if there are error bars."""
        if self.sigma is None:
            return self.weights
        shares = ((self.sigma.min() / self.sigma) ** 2).clip(_LEAST_PRECISION) * self.counts
        return shares / shares.mean()

    @property
    def counts(self) -> np.ndarray:
        """The weights with a mean of 1, or ones."""
        if self.weights is None:
            return np.ones(len(self.values))
        return self.weights / self.weights.mean()

    def mean(self, of_rows: np.ndarray) -> float:
        return float(np.average(of_rows, weights=self.weights))

    def take(self, rows: np.ndarray) -> "Observed":
        return Observed._make(part[rows] if isinstance(part, np.ndarray) else part for part in self)


@dataclass(frozen=True, eq=False)
class Dataset:
    task: str
    features: tuple[Column, ...]
    target: Column  # for classes, the first level is the negative or the reference class
    impute: bool
    groups: np.ndarray | None = None  # (rows, 1), or (rows, 2) for pairs; numbered from 0
    pairing: Pairing | None = None  # if set, the features are those of side a, then of side b
    file_rows: np.ndarray | None = None  # each row's number in its file; no part of a snapshot
    # By their keys in `ROLES`. Survival may also have "subject", which numbers the subjects, and
    # "competing", whose levels are "" and then the labels of the competing events.
    roles: Mapping[str, Column] = field(default_factory=dict)
    horizon: float | None = None  # the time by which the risk of an event is predicted
    reference: Mapping[str, str] = field(default_factory=dict)  # a category, by one-hot column
    imputes_multiply: bool = False  # whether it is multiple imputation that fills the gaps

    @property
    def columns(self) -> list[Column]:
        return [*self.features, self.target, *self.roles.values()]

    @property
    def observed(self) -> Observed:
        of = {role: column.values for role, column in self.roles.items()}.get
        return Observed(
            self.target.values,
            of("weights"),
            of("event"),
            of("exposure"),
            self.horizon,
            of("sigma"),
            of("entry"),
            of("competing"),
            of("subject"),
        )

    def __len__(self) -> int:
        return len(self.target.values)

    def take(self, rows: np.ndarray) -> Self:
        features = tuple(column.take(rows) for column in self.features)
        groups = None if self.groups is None else self.groups[rows]
        file_rows = None if self.file_rows is None else self.file_rows[rows]
        target = self.target.take(rows)
        roles = {role: column.take(rows) for role, column in self.roles.items()}
        return replace(
            self, features=features, target=target, groups=groups, file_rows=file_rows, roles=roles
        )

    def to_snapshot(self) -> Snapshot:
        """The columns, and then the groups, as little-endian doubles."""
        roles = sorted(self.roles)
        columns = [*self.features, self.target, *(self.roles[role] for role in roles)]
        groups = [] if self.groups is None else list(self.groups.T)
        header = {
            "format": _FORMAT,
            "task": self.task,
            "impute": self.impute,
            "n_group_columns": len(groups),
            "pairing": self.pairing,
            "columns": [[column.name, column.kind, column.levels] for column in columns],
            "roles": roles,
            "horizon": self.horizon,
            "reference": sorted(self.reference.items()),
        } | ({"multiple": True} if self.imputes_multiply else {})
        if any(column.unpooled is not None for column in self.features):
            header["pooled"] = True  # so that no run on all its categories is taken for these
        return pack(header, map(_canonical_bytes, [*(c.values for c in columns), *groups]))

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        header, content = unpack(snapshot, "format", _FORMAT)
        n_columns = len(header["columns"])
        cells = np.frombuffer(content, "<f8")
        table, labels = np.split(
            cells.reshape(n_columns + header["n_group_columns"], -1), [n_columns]
        )
        columns = [
            Column(name, kind, values, tuple(levels))
            for (name, kind, levels), values in zip(header["columns"], table, strict=True)
        ]
        roles = header["roles"]
        *features, target = columns[: n_columns - len(roles)]
        return cls(
            header["task"],
            tuple(features),
            target,
            header["impute"],
            labels.T.astype(np.intp) if len(labels) else None,
            header["pairing"],
            roles=dict(zip(roles, columns[len(features) + 1 :], strict=True)),
            horizon=header["horizon"],
            reference=dict(header["reference"]),
            imputes_multiply=header.get("multiple", False),
        )


def _canonical_bytes(values: np.ndarray) -> bytes:
    # NaN has many bit patterns and zero has two, but equal content must give one key.
    return np.where(np.isnan(values), np.nan, values + 0.0).astype("<f8").tobytes()
