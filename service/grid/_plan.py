"""A grid → the runs that it asks for. Everything is checked here, before anything is stored."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpq.engine._errors import InputError
from gpq.service._collector import seldom_collecting
from gpq.service._records import Json, Plan, PlannedRun, Snapshot
from gpq.service._wording import listing
from gpq.service.algorithms._knowledge import KNOWLEDGE
from gpq.service.algorithms._table import ALGORITHMS
from gpq.service.datasets._dataset import Dataset
from gpq.service.grid._cases import count_variants, plan_case
from gpq.service.grid._loading import Loaded, load_dataset, with_cohort
from gpq.service.grid._methods import (
    Method,
    check_methods,
    count_methods,
    methods_by_kind,
    objection,
)
from gpq.service.grid._paths import tables_of, with_target
from gpq.service.grid._specification import DatasetEntry, Grid, check_grid, read_grid
from gpq.service.outcomes._table import outcome_named
from gpq.service.splits._cohorts import External
from gpq.service.splits._split import Split, derive_seed
from gpq.service.splits._table import SPLITS

MAX_RUNS = 1_000_000
_Planned = tuple[Sequence[Snapshot], Sequence[PlannedRun], Sequence[str]]


@seldom_collecting()
def plan_grid(path: Path) -> Plan:
    grid, text = read_grid(path)
    entries = _numbered_datasets(grid, path)
    grid = grid.model_copy(update={"datasets": [entry for _, entry in entries]})
    uses: dict[str, int] = Counter()
    for entry in grid.datasets:
        uses[entry.task] += 1 if entry.test else SPLITS[grid.validation].count(grid.design(entry))
    if grid.cases:
        uses["plan"] = sum(map(count_variants, grid.cases))
    _check_count(min(uses.values()) * sum(map(count_methods, grid.methods)), path)
    methods, notes = methods_by_kind(grid.methods, list(uses), str(path))
    _check_count(sum(uses[m.kind] * m.n_runs for kind in uses for m in methods[kind]), path)
    for kind in uses:
        _check_distinct((method.name for method in methods[kind]), "method", path)
    _check_distinct(
        [d.label for d in grid.datasets] + [c.label for c in grid.cases], "dataset", path
    )

    planned: list[_Planned] = []
    readings, sources = {}, {}
    for number, entry in entries:
        with _located(f"{path}: [[datasets]] {number}"):
            entry = with_target(entry, path.parent)
            own = methods[entry.task]
            loaded = load_dataset(entry, path.parent, any(method.is_relative for method in own))
            own, remarks = _suited(own, loaded)
            notes += [note for note in remarks if note not in notes]
            splits = _splits(entry, loaded, grid)
            if entry.test:
                loaded = with_cohort(loaded, entry, path.parent / entry.test)
            readings[entry.label], sources[entry.label] = loaded.readings, loaded.source
            n_runs = len(splits) * sum(method.n_runs for method in own)
            _check_count(n_runs + sum(len(runs) for _, runs, _ in planned), path)
            snapshots, runs = _plan_dataset(entry.label, loaded.dataset, splits, own, grid.seed)
            planned.append((snapshots, runs, loaded.source.notes))
    for number, case in enumerate(grid.cases, 1):
        with _located(f"{path}: [[cases]] {number}"):
            snapshot, plans, remarks = plan_case(case, methods["plan"], path.parent)
            planned.append(([snapshot], plans, remarks))
    return Plan(
        name=grid.name,
        grid=text,
        snapshots=[*{one.key: one for snapshots, _, _ in planned for one in snapshots}.values()],
        runs=[run for _, runs, _ in planned for run in runs],
        notes=[*notes, *_unheeded(grid, path)] + [note for *_, told in planned for note in told],
        readings=readings,
        sources=sources,
        files=[path, *_files([*grid.datasets, *grid.cases], path.parent)],
    )


def _numbered_datasets(grid: Grid, path: Path) -> list[tuple[int, DatasetEntry]]:
    """One entry for each table, and the number of the [[datasets]] that asks for it."""
    entries, files = [], dict[str, tuple[str | None, bool]]()
    for number, written in enumerate(grid.datasets, 1):
        with _located(f"{path}: [[datasets]] {number}"):
            for entry in tables_of(written, path.parent):
                is_matched = entry.path != written.path
                other, was_matched = files.get(entry.label, (None, False))
                if entry.label in files and (is_matched or was_matched):
                    raise InputError(
                        f"duplicate dataset name {entry.label!r}, for {other or 'a source'} and "
                        f"{entry.path or entry.source}. Narrow the pattern, or rename a file."
                    )
                files[entry.label] = entry.path, is_matched
                entries.append((number, entry))
    return entries


def _suited(methods: Sequence[Method], loaded: Loaded) -> tuple[list[Method], list[str]]:
    """The methods as they are run on this dataset, once checked against it, and notes."""
    own = [method.with_units(loaded.units, loaded.dataset.target.name) for method in methods]
    return own, check_methods(own, loaded.dataset, loaded.columns)


def _splits(entry: DatasetEntry, loaded: Loaded, grid: Grid) -> Sequence[Split]:
    if entry.test:
        return [External(n_train=len(loaded.dataset))]
    with _located(repr(entry.label)):
        return SPLITS[grid.validation].plan(loaded.dataset, grid.design(entry, loaded.group_labels))


def _plan_dataset(
    label: str, dataset: Dataset, splits: Sequence[Split], methods: Sequence[Method], grid_seed: int
) -> tuple[list[Snapshot], list[PlannedRun]]:
    by_predictors = {method.predictors: method for method in methods}
    snapshots = {key: own.narrowed(dataset).to_snapshot() for key, own in by_predictors.items()}
    runs: list[PlannedRun] = []
    # Split by split, so that an unfinished experiment already compares every method.
    for index, split in enumerate(own.to_json() for own in splits):
        seed = derive_seed("fit", grid_seed, index)
        for method in methods:
            snapshot = snapshots[method.predictors].key
            runs += method.runs(label, index, snapshot=snapshot, split=split, seed=seed)
    return [*snapshots.values()], runs


def _unheeded(grid: Grid, path: Path) -> Iterator[str]:
    heeded = SPLITS[grid.validation].keys
    for key in "folds", "repeats", "test_fraction":
        if key in grid.model_fields_set and key not in heeded:
            yield f'{path}: `{key}` has no effect with validation = "{grid.validation}".'
    external = [entry.label for entry in grid.datasets if entry.test]
    if external and "validation" in grid.model_fields_set:
        yield (
            f"{path}: {listing(external)} is scored on its `test` file alone. To use "
            f'"{grid.validation}" as well, list the dataset again without `test`.'
        )


@contextmanager
def _located(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def plan_fit(dataset_keys: Json, method_keys: Json, *, seed: int, name: str | None) -> Plan:
    """One run on all rows. The keys are those of a grid's [[datasets]] and [[methods]] tables.

    Without an `algorithm`, the data decide it.
    """
    usual = outcome_named(dataset_keys.get("task", "regression")).default_algorithm
    content = {"name": name or "fit", "datasets": [dataset_keys]}
    entry = check_grid({**content, "methods": [{"algorithm": usual}]}, "gpq fit").datasets[0]
    entry, *others = tables_of(entry, Path())
    if others:
        raise InputError("gpq fit takes one table. For a pattern of files, write a grid.")
    loaded = load_dataset(entry, Path(), method_keys.get("loss") == "relative")
    needs_search = any(key in method_keys for key in KNOWLEDGE)
    needs_search |= bool(objection(ALGORITHMS[entry.task][usual], loaded.dataset))
    default = "symbolic" if needs_search else usual
    method_keys = {"algorithm": default, **method_keys}
    grid = check_grid({**content, "methods": [method_keys]}, "gpq fit")
    method, *swept = methods_by_kind(grid.methods, [entry.task], "gpq fit")[0][entry.task]
    if swept:
        raise InputError("gpq fit makes one run. For a sweep, write a grid.")
    (method,), notes = _suited([method], loaded)
    split = None
    if entry.test:
        split = External(n_train=len(loaded.dataset)).to_json()
        loaded = with_cohort(loaded, entry, Path(entry.test))
    snapshot = method.narrowed(loaded.dataset).to_snapshot()
    fit_seed = derive_seed("fit", seed, 0)
    runs = list(method.runs(entry.label, 0, snapshot=snapshot.key, split=split, seed=fit_seed))
    lines = ["# One run on all rows, by `gpq fit`.", f"seed = {seed}"]
    for table, keys in [("datasets", dataset_keys), ("methods", method_keys)]:
        lines.append(f"[[{table}]]")
        lines += [f"{key} = {_as_toml(value)}" for key, value in keys.items()]
    return Plan(
        # A name of its own for each fit, so that a second one does not displace the first.
        name=name or f"fit-{entry.label}-{runs[-1].spec.key[:8]}",
        grid="\n".join(lines) + "\n",
        snapshots=[snapshot],
        runs=runs,
        notes=[*loaded.source.notes, *notes],
        sources={entry.label: loaded.source},
        files=_files([entry], Path()),
    )


def _files(entries: Iterable[object], folder: Path) -> list[Path]:
    keys = "path", "test", "patients", "distances"
    return [folder / file for entry in entries for k in keys if (file := getattr(entry, k, None))]


def _as_toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_as_toml(k)} = {_as_toml(v)}' for k, v in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)


def _check_count(n_runs: int, path: Path) -> None:
    if n_runs > MAX_RUNS:
        raise InputError(
            f"{path} asks for more than the limit of {MAX_RUNS:,} runs. "
            "Lower `repeats`, shorten a sweep or split the grid."
        )


def _check_distinct(names: Iterable[str], what: str, path: Path) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{path}: duplicate {what} name {listing(repeated)}. Give each {what} its own `name`."
        )
