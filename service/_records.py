"""The frozen records that pass between grid, store, runs and reports."""

import hashlib
import itertools
import json
import math
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar

from gpq.engine._errors import GpqError

_T = TypeVar("_T")
Json = Mapping[str, Any]
# By names such as train_r2, test_r2 and test_r2_low. None stands for a score that is not finite.
Scores = Mapping[str, float | None]
Status = Literal["queued", "running", "done", "failed", "cancelled"]

# Among a run's parameters, these are gpq's and never reach the estimator.
OF_ONE_RUN = ("resumes", "stopped_early")  # no grid sets these
RESERVED_PARAMETERS = ("package", "tune", *OF_ONE_RUN)
TUNED = "tuned_"  # in a run's flat JSON, it precedes the name of a parameter that was chosen
INNER_FOLDS = 5
_KEY_BYTES = hashlib.sha256().digest_size

_canonical = json.JSONEncoder(sort_keys=True, allow_nan=False, check_circular=False).encode


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A dataset's content, so that workers need no files. Only its job reads the payload."""

    key: str  # SHA-256 of the content, whatever the file's name or format
    payload: bytes

    def to_bytes(self) -> bytes:
        return bytes.fromhex(self.key) + self.payload

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(key=stored[:_KEY_BYTES].hex(), payload=stored[_KEY_BYTES:])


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
    def tune(self) -> Mapping[str, Sequence[Any]]:
        """The values to choose from, by parameter."""
        return self.params.get("tune", {})

    @property
    def resumes(self) -> str | None:
        """The key of the run from whose end this one searches on."""
        return self.params.get("resumes")

    @cached_property
    def key(self) -> str:
        """The run's identity, hashed here because a database may reorder or retype JSON."""
        content = [self.kind, self.algorithm, self.revision, self.params]
        content += [self.snapshot, self.split, self.seed, self.after]
        return hashlib.sha256(_canonical(content).encode()).hexdigest()


def settings_of(params: Json) -> Json:
    """Those of a run's parameters that are the estimator's."""
    return {name: value for name, value in params.items() if name not in RESERVED_PARAMETERS}


def batches(items: Sequence[_T], size: int) -> list[Sequence[_T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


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


class Leader(NamedTuple):
    """The best formula of its size so far."""

    size: int
    formula: str
    score: float  # on the training rows, or a sample of them
    is_best: bool


class Interim(NamedTuple):
    """A running search's front."""

    score_name: str
    front: Sequence[Leader]


@dataclass(kw_only=True)
class Watch:
    """What a run and its worker's heartbeat tell each other while the run is computed."""

    checkpoint: bytes | None = None  # that an earlier attempt left
    is_fit: bool = False  # of `gpq fit` or `gpq resume`: it is looked at, and keeps its population
    is_stop_requested: bool = False
    began: float = field(default_factory=time.monotonic)  # earlier, by the checkpoint's seconds
    interim: Interim | None = None
    unsaved: bytes | None = None  # the newest checkpoint


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What a run may read from the store, by key."""

    snapshot: Callable[[str], Snapshot]
    model: Callable[[str], Json | None] = lambda _key: None  # of a run that is done
    # A run, with its population if it kept one.
    parent: Callable[[str], tuple["StoredRun | None", bytes | None]] = lambda _key: (None, None)
    watch: Watch = field(default_factory=Watch)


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
    # By column that kept its codes: their value labels, by which those of new rows are matched.
    code_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)  # where they differ from the names
    other_time: str | None = None  # the column that fills the target's gaps
    origin: str | None = None  # the column of dates from which time counts
    end: str | None = None  # with an origin, the column of dates at which follow-up ended
    clock: str | None = None  # of time courses, the column of dates; the target then names the unit
    subject: str | None = None  # the column that says whose follow-up a row is part of
    frequency: str | None = None  # the column by which each row was repeated
    id: str | None = None  # the column that `predict` copies
    units: Mapping[str, str] = field(default_factory=dict)  # by column, from the grid or the file
    group: str | None = None  # the column's name
    # Only for `per_group`, by the groups' numbers: the labels of places, and digests of any labels.
    group_names: Sequence[str] = ()
    group_digests: Sequence[str] = ()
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
    is_fit: bool = False  # as in `Watch`


class Facts(NamedTuple):
    """What a run records beside its scores. A field that does not apply is None."""

    n_train: int | None = None
    n_test: int | None = None
    n_train_events: int | None = None
    n_test_events: int | None = None
    n_train_groups: int | None = None
    n_test_groups: int | None = None
    n_classes: int | None = None  # if there are more than two
    n_resampled: int | None = None  # the rows or groups behind the scores' intervals
    n_unsupported: int | None = None  # test rows that `predict` would give no number
    n_test_share: float | None = None  # the test rows' share of the whole table's weight
    target_sd: float | None = None  # in the whole table
    untestable: bool | None = None  # the test rows give no model a score
    group: str | None = None  # the label of the group that was left out
    grouped: bool | None = None  # a numeric target's rows come in groups
    split: Literal["pairs", "patients"] | None = None  # what a split of pairs holds out
    horizon: float | None = None
    competing: bool | None = None  # other events can prevent the event
    delayed_entry: bool | None = None
    start_stop: bool | None = None  # a subject's follow-up can have several rows
    weights: str | None = None  # the column's name
    sigma: str | None = None  # the column's name
    ignores_sigma: bool | None = None  # the error bars did not reach the fit
    judged_by: str | None = None  # the metric that the method's loss calls for
    decades: float | None = None  # that the target spans, if it spans several
    evaluations: int | None = None
    resumed: bool | None = None  # it searched on from another run
    stopped_early: bool | None = None  # by the user, with some of the budget left
    loss_used: str | None = None  # the loss that "auto" chose
    tau: float | None = None  # the penalty
    shrunk: bool | None = None  # the coefficients are still penalised
    converged: bool | None = None
    separated: bool | None = None  # the likelihood has no maximum
    collinear: str | None = None  # the columns that the others determine, listed
    caution: str | None = None  # why the model should not be taken at its word
    failed_inner_fits: int | None = None  # in tuning
    n_beams: int | None = None
    n_beamlets: int | None = None
    tuned: Json | None = None  # the chosen value of each tuned parameter

    def __or__(self, other: "Facts") -> "Facts":
        """These facts, with those that `other` has."""
        return Facts._make(a if b is None else b for a, b in zip(self, other, strict=True))


_FACT_NAMES = frozenset(Facts._fields)


def flattened(scores: Scores, facts: Facts) -> dict[str, Any]:
    """As the database keeps them, and as `gpq runs` lists them."""
    known = {name: value for name, value in facts._asdict().items() if value is not None}
    tuned = {TUNED + name: value for name, value in known.pop("tuned", {}).items()}
    return {**scores, **known, **tuned}


def unflattened(flat: Json) -> tuple[Scores, Facts]:
    scores = dict(flat)
    facts = {name: scores.pop(name) for name in _FACT_NAMES.intersection(flat)}
    if tuned := [name for name in scores if name.startswith(TUNED)]:
        facts["tuned"] = {name.removeprefix(TUNED): scores.pop(name) for name in tuned}
    return scores, Facts(**facts)


@dataclass(frozen=True, kw_only=True)
class Result:
    """A model with its scores: what a finished run leaves behind, or one size on its front."""

    scores: Scores
    facts: Facts = field(default_factory=Facts)
    size: int | None = None
    formula: str | None = None
    model: Json  # on a front, only the keys that differ from those of the run's model
    front: Sequence["Result"] = ()  # by size
    trace: Sequence[Json] = ()  # the fields of the engine's `TracePoint`
    versions: Mapping[str, str] = field(default_factory=dict)
    seconds: float = 0.0
    outputs: bytes | None = None  # packed predictions, which `Store.outputs` reads
    population: bytes | None = None  # packed, for `gpq resume`

    def to_front_entry(self) -> Json:
        return {"size": self.size, **flattened(self.scores, self.facts), **self.model}

    @classmethod
    def from_front_entry(cls, entry: Json) -> Self:
        model = {key: value for key, value in entry.items() if isinstance(value, dict | list)}
        rest = {key: value for key, value in entry.items() if key not in {"size", *model}}
        scores, facts = unflattened(rest)
        return cls(scores=scores, facts=facts, size=entry["size"], model=model)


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
    scores: Scores
    facts: Facts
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
    parent: int | None = None  # the run that it resumes, while that is in the database


def strict(number: float) -> float | None:
    """A number as strict JSON takes it."""
    return (number if isinstance(number, int) else float(number)) if math.isfinite(number) else None


_BLOCK_BYTES = 1 << 24


def pack(header: Json, arrays: Iterable[bytes | memoryview]) -> Snapshot:
    content = b"".join([json.dumps(header).encode(), b"\n", *arrays])
    return Snapshot(key=hashlib.sha256(content).hexdigest(), payload=zlib.compress(content, 1))


def unpack(snapshot: Snapshot, format_key: str, newest: int) -> tuple[Json, memoryview]:
    """The header, which has its format's number under `format_key`, and the arrays' bytes."""
    try:
        content = zlib.decompress(snapshot.payload)
    except zlib.error:
        content = b""
    if hashlib.sha256(content).hexdigest() != snapshot.key:
        raise GpqError(f"The stored data {snapshot.key[:12]} is damaged.")
    start = content.index(b"\n") + 1
    header = json.loads(content[:start])
    if header[format_key] > newest:
        raise GpqError(f"The stored data {snapshot.key[:12]} needs a newer gpq.")
    return header, memoryview(content)[start:]


def check_packed(snapshot: Snapshot, limit: int) -> None:
    """For one from elsewhere: it unpacks in little memory, and stops past `limit` bytes."""
    stream, digest, rest, size = zlib.decompressobj(), hashlib.sha256(), snapshot.payload, 0
    while block := stream.decompress(rest, _BLOCK_BYTES):
        digest.update(block)
        rest, size = stream.unconsumed_tail, size + len(block)
        if size > limit:
            raise GpqError(f"The stored data unpack to more than the limit of {limit:,} bytes.")
    if not stream.eof or digest.hexdigest() != snapshot.key:
        raise GpqError(f"The stored data {snapshot.key[:12]} is damaged.")
