"""A grid → the runs that it asks for. Everything is checked here, before anything is stored."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gpq.engine._errors import InputError
from gpq.service._process import seldom_collecting
from gpq.service._records import Json, Plan, PlannedRun, Snapshot
from gpq.service._splits import SPLITS, AllRows, External, Split, derive_seed
from gpq.service._text import listing, unknown
from gpq.service.grid._loading import Loaded, explained, load_dataset, with_cohort
from gpq.service.grid._methods import (
    Method,
    asked_for,
    check_algorithms,
    check_methods,
    count_methods,
    methods_by_kind,
    tasks_of,
)
from gpq.service.grid._specification import (
    DatasetEntry,
    Grid,
    MethodEntry,
    check_grid,
    read_grid,
    tables_of,
    toml_line,
    with_target,
)
from gpq.service.outcomes import OUTCOMES
from gpq.service.radiotherapy._plans import count_variants, plan_case
from gpq.service.study._dataset import Dataset

MAX_RUNS = 1_000_000
DEFAULT_ALGORITHM = "symbolic"
_Planned = tuple[Sequence[Snapshot], Sequence[PlannedRun], Sequence[str]]


@seldom_collecting()
def plan_grid(path: Path) -> Plan:
    grid, text = read_grid(path)
    entries = _numbered_datasets(grid, path)
    grid = grid.model_copy(update={"datasets": [entry for _, entry in entries]})
    n_methods = sum(map(count_methods, grid.methods))
    n_splits = SPLITS[grid.validation].count
    each = [1 if entry.test else n_splits(grid.design(entry)) for entry in grid.datasets]
    _check_count(min([*each, *map(count_variants, grid.cases)]) * n_methods, path)
    check_algorithms(grid.methods, str(path))
    _check_distinct(
        [d.label for d in grid.datasets] + [c.label for c in grid.cases], "dataset", path
    )

    # The methods depend on the tasks, and those on the tables.
    asked = asked_for(grid.methods)
    tables: deque[tuple[str, Loaded]] = deque()
    uses: dict[str, int] = Counter()
    for (number, entry), count in zip(entries, each, strict=True):
        with _located(place := f"{path}: [[datasets]] {number}"):
            loaded = load_dataset(with_target(entry, path.parent), path.parent, asked)
            _check_inferred_task(grid.methods, entry, loaded)
        tables.append((place, loaded))
        uses[loaded.dataset.task] += count
    if grid.cases:
        uses["plan"] = sum(map(count_variants, grid.cases))
    _check_count(min(uses.values()) * n_methods, path)
    methods, notes = methods_by_kind(grid.methods, list(uses), str(path))
    _check_count(sum(uses[m.kind] * m.n_runs for kind in uses for m in methods[kind]), path)
    for kind in uses:
        _check_distinct((method.name for method in methods[kind]), "method", path)

    planned: list[_Planned] = []
    readings, sources = {}, {}
    while tables:  # popped, to free each table once it is a snapshot
        place, loaded = tables.popleft()
        entry = loaded.entry
        with _located(place), explained(loaded.decisions):
            suited, remarks = _suited(methods[loaded.dataset.task], loaded)
            notes += [note for note in remarks if note not in notes]
            splits = _splits(loaded, grid)
            if entry.test:
                loaded = with_cohort(loaded, path.parent / entry.test)
            readings[entry.label], sources[entry.label] = loaded.readings, loaded.source
            n_runs = len(splits) * sum(method.n_runs for method in suited)
            _check_count(n_runs + sum(len(runs) for _, runs, _ in planned), path)
            snapshots, runs = _plan_dataset(entry.label, loaded.dataset, splits, suited, grid.seed)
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


def _check_inferred_task(
    methods: Sequence[MethodEntry], given: DatasetEntry, loaded: Loaded
) -> None:
    """A method that could fit the target as a number must not skip it because of a guess."""
    task = loaded.dataset.task
    for method in methods if given.task is None else ():
        if "regression" in (tasks := tasks_of(method)) and task not in tasks:
            raise InputError(
                f"the target {loaded.dataset.target.name!r} calls for {task}, which the method "
                f"{method.name or method.algorithm!r} cannot do as it is set. Set `task` to "
                f'"{task}" and use a method for that, or to "regression" to fit a plain number.'
            )


def _suited(methods: Sequence[Method], loaded: Loaded) -> tuple[list[Method], list[str]]:
    """The methods as they are run on this dataset, once checked against it, and notes."""
    suited = [method.with_units(loaded.units, loaded.dataset.target.name) for method in methods]
    return suited, check_methods(suited, loaded.dataset, loaded.columns)


def _splits(loaded: Loaded, grid: Grid) -> Sequence[Split]:
    if (entry := loaded.entry).test:
        return [External(n_train=len(loaded.dataset))]
    with _located(repr(entry.label)):
        return SPLITS[grid.validation].plan(loaded.dataset, grid.design(entry, loaded.group_labels))


def _plan_dataset(
    label: str, dataset: Dataset, splits: Sequence[Split], methods: Sequence[Method], grid_seed: int
) -> tuple[list[Snapshot], list[PlannedRun]]:
    by_predictors = {method.predictors: method for method in methods}
    snapshots = {
        key: method.narrowed(dataset).to_snapshot() for key, method in by_predictors.items()
    }
    runs: list[PlannedRun] = []
    # Split by split, so that an unfinished experiment already compares every method.
    for index, split in enumerate(planned.to_json() for planned in splits):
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
    """One run on all rows. The keys are those of a grid's [[datasets]] and [[methods]] tables."""
    method_keys = {"algorithm": DEFAULT_ALGORITHM, **method_keys}
    content = {"name": name or "fit", "datasets": [dataset_keys], "methods": [method_keys]}
    grid = check_grid(content, "gpq fit")
    check_algorithms(grid.methods, "gpq fit")
    entry, *others = tables_of(grid.datasets[0], Path())
    if others:
        raise InputError("gpq fit takes one table. For a pattern of files, write a grid.")
    loaded = load_dataset(entry, Path(), asked_for(grid.methods))
    task = loaded.dataset.task
    _check_inferred_task(grid.methods, entry, loaded)
    methods = methods_by_kind(grid.methods, [task], "gpq fit")[0][task]
    if methods[1:]:
        raise InputError("gpq fit makes one run. For a sweep, write a grid.")
    with explained(loaded.decisions):
        methods, notes = _suited(methods, loaded)
        splits = _splits(loaded, grid) if entry.test else [AllRows()]
        loaded = with_cohort(loaded, Path(entry.test)) if entry.test else loaded
    snapshots, runs = _plan_dataset(entry.label, loaded.dataset, splits, methods, seed)
    lines = ["# One run on all rows, by `gpq fit`.", f"seed = {seed}"]
    for table, keys in [("datasets", dataset_keys), ("methods", method_keys)]:
        lines.append(f"[[{table}]]")
        lines += [toml_line(key, value) for key, value in keys.items()]
    return Plan(
        # Each fit gets another name, so that a second one does not displace the first.
        name=name or f"fit-{entry.label}-{runs[-1].spec.key[:8]}",
        grid="\n".join(lines) + "\n",
        snapshots=snapshots,
        runs=runs,
        notes=[*loaded.source.notes, *notes],
        sources={entry.label: loaded.source},
        files=_files([entry], Path()),
    )


def _files(entries: Iterable[object], folder: Path) -> list[Path]:
    keys = "path", "test", "patients", "distances"
    return [folder / file for entry in entries for k in keys if (file := getattr(entry, k, None))]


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


@dataclass(frozen=True, kw_only=True)
class FinalFit:
    plan: Plan
    experiment: str  # that of the grid
    dataset: str
    method: str
    validating: frozenset[str]  # the keys of the grid's runs of this dataset and method


def plan_final(path: Path, method: str | None, dataset: str | None, name: str | None) -> FinalFit:
    """It is made from the grid's runs, so that nothing but the split can differ from them."""
    whole, (grid, _) = plan_grid(path), read_grid(path)
    runs = [run for run in whole.runs if run.spec.kind in OUTCOMES]
    if not runs:
        raise InputError(f"{path} has no [[datasets]], so there is no model to fit.")
    dataset = _chosen("dataset", dataset, (run.dataset for run in runs), path)
    runs = [run for run in runs if run.dataset == dataset]
    method = _chosen("method", method, (run.method for run in runs), path)
    runs = [run for run in runs if run.method == method]
    if name == whole.name:
        raise InputError(f"{name!r} is the grid's own experiment. Give --name another name.")

    # The bootstrap and an external test have fitted all rows already. A search that is limited by
    # seconds could give another model the next time, so that very run is the final one.
    is_external = whole.sources[dataset].test_file is not None
    final = [replace(run, repeat=0) for run in runs if is_external or run.spec.split is None]
    spec = runs[-1].spec
    if not final:
        same = Method(method, spec.kind, spec.algorithm, spec.revision, spec.params)
        seed = derive_seed("fit", grid.seed, 0)
        final = list(same.runs(dataset, 0, snapshot=spec.snapshot, split=None, seed=seed))
    source = whole.sources[dataset]
    plan = Plan(
        name=name or f"fit-{dataset}-{final[-1].spec.key[:8]}",
        grid=f"# By `gpq fit`: the method {method!r} on all rows of {dataset!r}.\n{whole.grid}",
        snapshots=[snapshot for snapshot in whole.snapshots if snapshot.key == spec.snapshot],
        runs=final,
        notes=source.notes,
        sources={dataset: source},
        files=whole.files,
        final_of=whole.name,
    )
    keys = frozenset(run.spec.key for run in runs)
    return FinalFit(
        plan=plan, experiment=whole.name, dataset=dataset, method=method, validating=keys
    )


def _chosen(what: str, given: str | None, names: Iterable[str], path: Path) -> str:
    valid = list(dict.fromkeys(names))
    if given is None and valid[1:]:
        raise InputError(f"{path} has the {what}s {listing(valid)}. Name one with --{what}.")
    if given is not None and given not in valid:
        raise InputError(f"{path}: --{what}: {unknown(what, given, valid)}")
    return given or valid[0]
