"""The keys of a grid file, and the messages when they are wrong."""

import glob
import tomllib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from gpq.engine._errors import InputError
from gpq.service._own_tasks import OWN_TASKS
from gpq.service._records import Json
from gpq.service._splits import SPLITS, SplitDesign
from gpq.service._text import listing, unknown
from gpq.service.outcomes import OUTCOMES
from gpq.service.radiotherapy._plans import CaseEntry
from gpq.service.study._schema import Role, Schema
from gpq.service.tables._names import columns_meant, shown_labels, tidy
from gpq.service.tables._reader import Keys, Name, Purpose, Reading, check_name, read_table

LAST_COLUMN = "\0"  # stands for `target = -1`; no column can have this name
TASKS = (*OUTCOMES, *OWN_TASKS)
_MAX_GRID_BYTES = 10_000_000
_PAIR_KEYS = {"distances", "split", "symmetric"}
_SHARED_KEYS = {*Reading.model_fields, "one_hot", "ordinal", "drop", "missing"}
_TABLE_KEYS = {"test", "subgroups", *Schema.model_fields} - _SHARED_KEYS
_ROLE_KEYS = {key for key, field in Schema.model_fields.items() if field.annotation == Role}
_OF_ONE_TARGET = "sigma", "event", "other_time"
_SHOWN_PROBLEMS = 10


def _one_of(valid: Collection[str], name: str) -> str:
    if name not in valid:
        raise ValueError(f"it must be {' or '.join(map(repr, valid))}")
    return name


class DatasetEntry(Schema):
    task: Annotated[str, AfterValidator(partial(_one_of, TASKS))] | None = None
    name: Name | None = None
    path: str | None = None
    test: str | None = None
    source: str | None = None
    patients: str | None = None
    distances: str | None = None
    split: Literal["patients", "pairs"] = "patients"
    symmetric: bool = False
    subgroups: list[str] = Field(default=[])

    @field_validator("target", mode="before")
    @classmethod
    def _may_be_last(cls, target: object) -> object:
        return LAST_COLUMN if type(target) is int and target == -1 else target

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if [self.path, self.source, self.patients].count(None) != 2:
            raise ValueError("give either `path` or `source`, or `patients` and `distances`")
        if self.patients and not self.distances:
            raise ValueError("`patients` needs `distances`, which `gpq distances` can compute")
        if self.time and self.task not in OWN_TASKS:
            raise ValueError(
                '`time` is the clock of task = "dynamics". For survival, the time is the `target`'
            )
        misplaced = _TABLE_KEYS if self.patients else _PAIR_KEYS
        if stray := sorted(self.model_fields_set & misplaced):
            raise ValueError(
                f"`{stray[0]}` {'does not go' if self.patients else 'goes only'} with `patients`"
            )
        return self

    @property
    def label(self) -> str:
        file = Path(self.path or self.distances or "")
        return self.name or file.stem or str(self.source).partition(":")[2]

    @property
    def splits_groups(self) -> bool:
        return self.split == "patients" if self.patients else bool(self.group)


class MethodEntry(BaseModel):
    """Any further key is a parameter of the algorithm's estimator."""

    model_config = ConfigDict(extra="allow", strict=True, frozen=True)

    name: Name | None = None
    algorithm: str
    predictors: Annotated[list[str], Field(min_length=1)] | None = None
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    tune: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}


class Grid(Keys):
    name: Name
    validation: Annotated[str, AfterValidator(partial(_one_of, SPLITS))] = "resplit"
    repeats: int | None = Field(default=None, ge=1)
    folds: int = Field(default=10, ge=2)
    test_fraction: float = Field(default=0.3, gt=0, lt=1)
    seed: int = 0
    datasets: list[DatasetEntry] = Field(default=[])
    cases: list[CaseEntry] = Field(default=[])
    methods: list[MethodEntry] = Field(min_length=1)

    def design(self, entry: DatasetEntry, group_labels: Sequence[str] = ()) -> SplitDesign:
        return SplitDesign(
            repeats=self.repeats or SPLITS[self.validation].usual_repeats,
            folds=self.folds,
            test_fraction=self.test_fraction,
            seed=self.seed,
            by_groups=entry.splits_groups,
            group_labels=shown_labels(entry.group or "", group_labels),
        )

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        if not (self.datasets or self.cases):
            raise ValueError("give at least one table headed [[datasets]], or [[cases]] for plans")
        return self


@contextmanager
def located(place: str) -> Iterator[None]:
    """Puts the place in the grid, if there is one, before the message of an error."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}" if place else str(error)) from error


def read_grid(path: Path) -> tuple[Grid, str]:
    """The grid, and its text."""
    try:
        if path.stat().st_size > _MAX_GRID_BYTES:
            raise InputError(f"{path} is over the limit of {_MAX_GRID_BYTES:,} bytes for a grid.")
        text = path.read_text(encoding="utf-8-sig")
        content = tomllib.loads(text)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    return check_grid({"name": path.stem, **content}, str(path)), text


def check_grid(content: Json, where: str) -> Grid:
    try:
        return Grid.model_validate(content)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, so the misspelling comes first.
        details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        problems = dict.fromkeys(_describe(detail) for detail in details[:_SHOWN_PROBLEMS])
        raise InputError("\n".join(f"{where}: {problem}" for problem in problems)) from error


def _describe(detail: ErrorDetails) -> str:
    place, keys = "", detail["loc"]
    table = keys[0] if len(keys) > 1 else None
    if table:
        place, keys = f"[[{table}]] {int(keys[1]) + 1}: ", keys[2:]
    key = str(keys[0]) if keys else ""
    if detail["type"] == "extra_forbidden":
        if table and key in Grid.model_fields:
            return f"{place}`{key}` belongs at the top of the file, above every table."
        if len(keys) > 1:
            return f"{place}`{key}`: unknown key {keys[-1]!r}."
        entry = {"datasets": DatasetEntry, "cases": CaseEntry}.get(str(table), Grid)
        return place + unknown("key", key, entry.model_fields)  # type: ignore[attr-defined]
    if detail["type"] == "missing":
        present = f" The keys here are {listing(detail['input'])}." if table else ""
        return f"{place}the key `{keys[-1]}` is required.{present}"
    if key in _ROLE_KEYS and table == "datasets":
        return f"{place}`{key}` is the name of a column in quotes, or false for none."
    if key == "ordinal":
        return f"{place}`ordinal` is a list of columns, or a table of each column's categories."
    if key == "units" and table == "datasets":
        return f'{place}`units` gives a unit for each column, as in {{ T = "K", k = "1/s" }}.'
    if key == "reference":
        return f'{place}`reference` gives a category for each column, as in {{ stage = "I" }}.'
    if key in ("datasets", "cases", "methods"):
        return f"give at least one table headed [[{key}]], in double brackets."
    problem = detail["msg"].removeprefix("Value error, ")
    if not key:
        return f"{place}{problem}" + "." * (not problem.endswith("?"))
    return f"{place}`{key}`: {problem[0].lower()}{problem[1:]}; got {detail['input']!r:.80}."


MAX_MATCHES = 10_000
_PMLB_SUFFIX, _PMLB_TARGET = ".tsv.gz", "target"


def for_each_target(entry: DatasetEntry) -> list[DatasetEntry]:
    """They are named as the methods of a sweep are, so that one name stands for all."""
    if not entry.other_targets:
        return [entry]
    for key in filter(entry.sets, _OF_ONE_TARGET):
        raise InputError(
            f"`{key}` belongs to one target, and `target` lists {len(entry.targets)}. Give each "
            "target its own [[datasets]] table, with the others under `drop`."
        )

    def alone(target: str) -> DatasetEntry:
        keys: dict[str, Any] = {"target": target, "name": f"{entry.label} ({tidy(target)})"}
        try:
            check_name(keys["name"])
        except ValueError as error:
            raise InputError(f"{keys['name']!r} cannot name a dataset: {error}.") from error
        for key in "units", "reference":
            if given := getattr(entry, key):
                meant = columns_meant(entry.targets, list(given))
                own = columns_meant([target], list(given))
                keys[key] = {n: x for n, x in given.items() if n in own or n not in meant}
        return entry.model_copy(update=keys)

    return list(map(alone, entry.targets))


def tables_of(entry: DatasetEntry, folder: Path) -> list[DatasetEntry]:
    """One entry for each file, in the order of their paths."""
    pattern = entry.path
    if pattern is None:
        return [entry]
    if glob.escape(pattern) == pattern or (folder / pattern).exists():
        # With a `target`, a single file is named as any other: x.tsv.gz becomes x.tsv.
        return [_for_file(entry, pattern) if _is_pmlb(entry, pattern) else entry]
    if entry.name:
        raise InputError(
            f"the datasets of the pattern {pattern!r} are named after their files. Remove `name`."
        )
    found = glob.iglob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207 (may be absolute)
    files = sorted(islice((file for file in found if (folder / file).is_file()), MAX_MATCHES + 1))
    if not files:
        raise InputError(
            f"no file matches {str(folder / pattern)!r}. A pattern starts from the grid's folder."
        )
    if len(files) > MAX_MATCHES:
        raise InputError(f"{pattern!r} matches more than the limit of {MAX_MATCHES:,} files.")
    return [_for_file(entry, file) for file in files]


def with_target(entry: DatasetEntry, folder: Path) -> DatasetEntry:
    """With the name of the last column, if that is how the target was given."""
    if entry.target != LAST_COLUMN:
        return entry
    if entry.path is None:
        raise InputError("`target = -1` goes only with `path`. Name the column.")
    table = read_table(folder / entry.path, entry, purpose=Purpose(used=lambda _names: []))
    last = next((name for name in table.columns[::-1] if name), None)
    return entry.model_copy(update={"target": last})


def _is_pmlb(entry: DatasetEntry, file: str) -> bool:
    return entry.target is None and file.lower().endswith(_PMLB_SUFFIX)


def _for_file(entry: DatasetEntry, file: str) -> DatasetEntry:
    path = Path(file)
    name = Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
    if not name.isprintable():
        raise InputError(f"{file!r} cannot name a dataset. Rename the file.")
    target = _PMLB_TARGET if _is_pmlb(entry, file) else entry.target
    return entry.model_copy(update={"path": file, "name": entry.name or name, "target": target})


def toml_line(key: str, value: Any) -> str:
    """A key and its value, with any list or table inline."""
    if isinstance(value, list | tuple):
        spelt = f"[{', '.join(toml_line('_', item).removeprefix('_ = ') for item in value)}]"
    elif isinstance(value, dict):
        spelt = f"{{ {', '.join(toml_line(*pair) for pair in value.items())} }}"
    else:
        return tomli_w.dumps({key: value}).rstrip("\n")
    return toml_line(key, 0).removesuffix("0") + spelt
