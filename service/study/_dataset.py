"""A checked table, and its snapshot."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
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


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    kind: Kind
    values: np.ndarray  # numbers, or positions in `levels`; NaN where missing
    levels: tuple[str, ...] = ()

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows])


class Observed(NamedTuple):
    """What happened in each row: all that a score needs of a dataset."""

    values: np.ndarray  # numbers, counts, times, or positions among the classes
    weights: np.ndarray | None = None  # above 0
    events: np.ndarray | None = None  # 1 if the time is that of an event, and 0 if it is censored
    exposure: np.ndarray | None = None
    horizon: float | None = None
    sigma: np.ndarray | None = None  # error bars: the standard deviation of each value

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
    roles: Mapping[str, Column] = field(default_factory=dict)  # by their keys in `ROLES`
    horizon: float | None = None  # the time by which the risk of an event is predicted
    reference: Mapping[str, str] = field(default_factory=dict)  # a category, by one-hot column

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
        }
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
        )


def _canonical_bytes(values: np.ndarray) -> bytes:
    # NaN has many bit patterns and zero has two, but equal content must give one key.
    return np.where(np.isnan(values), np.nan, values + 0.0).astype("<f8").tobytes()
