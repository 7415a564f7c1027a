"""The frozen records that pass between grid, store, jobs and reports."""

import hashlib
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

Json = Mapping[str, Any]
Status = Literal["queued", "running", "done", "failed", "cancelled"]

# Among a run's parameters, these are gpq's and never reach the estimator.
RESERVED_PARAMETERS = ("package", "tune")
TUNED = "tuned_"  # among a run's metrics, it precedes the name of a parameter that was chosen
LOSS_USED = "loss_used"  # the metric that names the loss which "auto" chose
INNER_FOLDS = 5
PLUGIN_CODE = ", code "  # in a run's `package`, it precedes the checksum of a plug-in's source

_canonical = json.JSONEncoder(sort_keys=True, allow_nan=False, check_circular=False).encode


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A dataset's content, so that workers need no files. Only `datasets` reads the payload."""

    key: str  # SHA-256 of the content, whatever the file's name or format
    payload: bytes


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """All that decides a run's result. Names and labels are not part of it."""

    kind: str  # which job runs it, such as "regression"
    algorithm: str
    revision: int
    params: Json
    snapshot: str
    split: Json | None  # how to redraw the split; None trains on all rows
    seed: int
    after: str | None = None  # the key of the run that this one builds on

    @property
    def package(self) -> str | None:
        """For an outside estimator, what a worker must have, as in "scikit-learn 1.9.1"."""
        return self.params.get("package")

    @property
    def plugin_code(self) -> str:
        return (self.package or "").partition(PLUGIN_CODE)[2]

    @property
    def tune(self) -> Mapping[str, Sequence[Any]]:
        """The values to choose from, by parameter."""
        return self.params.get("tune", {})

    @cached_property
    def key(self) -> str:
        """The run's identity, hashed here because a database may reorder or retype JSON."""
        content = [self.kind, self.algorithm, self.revision, self.params]
        content += [self.snapshot, self.split, self.seed, self.after]
        return hashlib.sha256(_canonical(content).encode()).hexdigest()


def settings_of(params: Json) -> Json:
    """Those of a run's parameters that are the estimator's."""
    return {name: value for name, value in params.items() if name not in RESERVED_PARAMETERS}


def combinations(choices: Mapping[str, Sequence[Any]]) -> list[Json]:
    """In an order that, like a run's identity, does not depend on the order of the names."""
    names = sorted(choices)
    product = itertools.product(*(choices[name] for name in names))
    return [dict(zip(names, values, strict=True)) for values in product]


@dataclass(frozen=True, kw_only=True)
class PlannedRun:
    """A run's place in an experiment. Several places may share one run."""

    dataset: str
    method: str
    repeat: int  # the split's index, from 0; `Split.position` gives its repeat and fold
    spec: RunSpec
    iteration: int | None = None  # from 1, where a method is a chain of runs


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What a run may read from the store, by key."""

    snapshot: Callable[[str], Snapshot]
    model: Callable[[str], Json | None] = lambda _key: None  # of a run that is done


@dataclass(frozen=True, kw_only=True)
class Source:
    """What a snapshot leaves out about the file that it came from. A new field needs a default."""

    file: str
    notes: Sequence[str] = ()  # those that were given when it was read
    decimal: str | None = None  # the mark, if it was given or a number showed it
    decimal_is_given: bool = False  # then the other mark may group thousands
    na_values: Sequence[str] | None = None  # None for the usual texts
    labels: Mapping[str, str] = field(default_factory=dict)  # each class, as the file spells it
    n_rows: int | None = None  # of data: without the header, comments and empty rows
    # The dataset's rows in its order, as runs of [first, last] among the data rows, from 1.
    # For pairs, both this and `n_rows` are of the file of distances.
    kept_rows: Sequence[Sequence[int]] = ()
    test_file: str | None = None  # of an external cohort, whose rows follow the others
    n_test_rows: int | None = None
    kept_test_rows: Sequence[Sequence[int]] = ()
    dropped: Sequence[str] = ()  # columns
    reasons: Mapping[str, str] = field(default_factory=dict)  # for those that gpq left out itself
    missing_codes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column
    headers: Mapping[str, str] = field(default_factory=dict)  # where they differ from the names
    other_time: str | None = None  # the column that fills the target's gaps
    frequency: str | None = None  # the column by which each row was repeated
    id: str | None = None  # the column that `predict` copies
    units: Mapping[str, str] = field(default_factory=dict)  # by column, from the grid or the file
    group: str | None = None  # the column's name
    subgroups: Mapping[str, Json] = field(default_factory=dict)  # `Subgroups.to_json`, by column

    @property
    def n_lost(self) -> int:
        """The file's rows that the dataset lacks."""
        return _n_lost(self.n_rows, self.kept_rows)

    @property
    def n_test_lost(self) -> int:
        return _n_lost(self.n_test_rows, self.kept_test_rows)


def _n_lost(n_rows: int | None, kept: Sequence[Sequence[int]]) -> int:
    """Under `frequency`, a stretch of rows starts with the row that ended the one before."""
    n_again = sum(after[0] == before[1] for before, after in itertools.pairwise(kept))
    n_kept = sum(last - first + 1 for first, last in kept) - n_again
    return n_rows - n_kept if n_rows and kept else 0


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A checked grid, ready to be stored. Datasets and methods come in the grid's order."""

    name: str
    grid: str  # the TOML as the user wrote it
    snapshots: Sequence[Snapshot]
    runs: Sequence[PlannedRun]
    notes: Sequence[str] = ()  # what the user should know, such as rows that were dropped
    readings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of each dataset's columns
    sources: Mapping[str, Source] = field(default_factory=dict)  # by dataset
    files: Sequence[Path] = ()  # all that it was read from
    final_of: str | None = None  # the name of the grid whose method it fits on all rows


@dataclass(frozen=True, kw_only=True)
class Result:
    """What a finished run leaves behind. It is strict JSON, in which a non-finite score is None."""

    metrics: Json  # flat: train_r2, test_r2, n_train, n_test, evaluations, ...
    size: int | None
    formula: str | None
    model: Json  # {"expression": Formula.to_json()} or a refit recipe, with the column encoding
    front: Sequence[Json] = ()  # size, train_r2, test_r2, expression
    trace: Sequence[Json] = ()  # generation, evaluations, seconds, train_r2
    versions: Mapping[str, str] = field(default_factory=dict)
    seconds: float = 0.0
    # The one exception: packed predictions. They are stored apart, and read by `Store.outputs`.
    outputs: bytes | None = None


@dataclass(frozen=True, slots=True)
class RunRow:
    """One run as an experiment sees it: narrow, so that 100,000 load quickly."""

    id: int
    dataset: str
    method: str
    repeat: int
    algorithm: str
    status: Status
    attempts: int
    seconds: float | None
    size: int | None
    formula: str | None
    error: str | None
    iteration: int | None = None
    _: KW_ONLY
    metrics: Json
    fold: int | None = None  # only in listings, where `repeat` counts the rounds of all folds


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    """One run in full, with its provenance."""

    id: int
    spec: RunSpec
    status: Status
    attempts: int
    places: Sequence[tuple[str, str, str, int]]  # experiment, dataset, method, repeat
    result: Result | None
    error: str | None
    worker: str | None
    submitted_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
