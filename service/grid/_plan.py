"""A grid → the runs that it asks for. Everything is checked here, before anything is stored."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpq.engine._errors import InputError
from gpq.service._own_tasks import OWN_TASKS, own_task
from gpq.service._process import seldom_collecting
from gpq.service._records import Json, Plan, PlannedRun, Snapshot
from gpq.service._splits import SPLITS, AllRows, External, Split, derive_seed
from gpq.service._text import listing, unknown
from gpq.service.grid._loading import Loaded, explained, load_dataset, notes_of, with_cohort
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
    TASKS,
    DatasetEntry,
    Grid,
    MethodEntry,
    check_grid,
    for_each_target,
    located,
    read_grid,
    tables_of,
    toml_line,
    with_target,
)
from gpq.service.models._groups import with_groups
from gpq.service.outcomes import OUTCOMES
from gpq.service.radiotherapy._plans import count_variants, plan_case

MAX_RUNS = 1_000_000
DEFAULT_ALGORITHM = "symbolic"


def plan_grid(path: Path) -> Plan:
    return _plan(*read_grid(path), path)


@seldom_collecting()
def _plan(grid: Grid, text: str, path: Path | None) -> Plan:
    """Without a `path` it is the grid of `gpq fit`, which tests only on an external cohort."""
    where, folder = (str(path), path.parent) if path else ("gpq fit", Path())
    entries = _placed_datasets(grid, path, folder)
    grid = grid.model_copy(update={"datasets": [entry for _, entry in entries]})
    n_methods, scheme = sum(map(count_methods, grid.methods)), SPLITS[grid.validation]
    each = [  # the fewest splits
        1 if e.test or e.task in OWN_TASKS or not path else scheme.count(grid.design(e))
        for e in grid.datasets
    ]
    _check_count(min([*each, *map(count_variants, grid.cases)]) * n_methods, where)
    check_algorithms(grid.methods, where)
    labels = [entry.label for entry in grid.datasets] + [case.label for case in grid.cases]
    _check_distinct(labels, "dataset", where)

    # The methods depend on the tasks, and those on the tables.
    asked = asked_for(grid.methods)
    tables: deque[tuple[str, Loaded]] = deque()
    uses: dict[str, int] = Counter()
    for (place, entry), count in zip(entries, each, strict=True):
        with located(place):
            loaded = load_dataset(with_target(entry, folder), folder, asked)
            _check_inferred_task(grid.methods, entry, loaded)
        tables.append((place, loaded))
        uses[loaded.dataset.task] += count
    if grid.cases:
        uses["plan"] = sum(map(count_variants, grid.cases))
    _check_count(min(uses.values()) * n_methods, where)
    methods, notes = methods_by_kind(grid.methods, list(uses), where)
    _check_count(sum(uses[m.kind] * m.n_runs for kind in uses for m in methods[kind]), where)
    for kind in uses:
        _check_distinct((method.name for method in methods[kind]), "method", where)

    runs: list[PlannedRun] = []
    snapshots: dict[str, Snapshot] = {}
    readings, sources, case_notes = {}, {}, list[str]()
    while tables:  # popped, to free each table once it is a snapshot
        place, loaded = tables.popleft()
        entry, dataset = loaded.entry, loaded.dataset
        with located(place), explained(loaded.decisions):
            target = dataset.target.name
            suited = [method.with_units(loaded.units, target) for method in methods[dataset.task]]
            notes += [n for n in check_methods(suited, dataset, loaded.columns) if n not in notes]
            splits: Sequence[Split] = [AllRows()]
            if task := own_task(entry.task):
                loaded, splits = task.plan(loaded, grid if path else None, suited, folder)
            elif entry.test:
                splits = [External(scheme="external", n_train=len(dataset))]
                loaded = with_cohort(loaded, folder / entry.test)
            elif path:
                with located(repr(entry.label)):
                    splits = scheme.plan(dataset, grid.design(entry, loaded.group_labels))
            _check_count(len(runs) + len(splits) * sum(method.n_runs for method in suited), where)
            runs += _runs(loaded, splits, suited, grid.seed, snapshots)
        readings[entry.label], sources[entry.label] = loaded.readings, loaded.source
        if any(method.is_per_group for method in suited):
            sources[entry.label] = with_groups(loaded.source, loaded.group_labels)
    for number, case in enumerate(grid.cases, 1):
        with located(f"{path}: [[cases]] {number}"):
            snapshot, plans, remarks = plan_case(case, methods["plan"], folder)
        snapshots[snapshot.key] = snapshot
        runs += plans
        case_notes += remarks
    files = [file for e in grid.datasets for file in (e.path, e.test, e.patients, e.distances)]
    files += [case.path for case in grid.cases]
    return Plan(
        name=grid.name,
        grid=text,
        snapshots=list(snapshots.values()),
        runs=runs,
        notes=[*notes, *_unheeded(grid, where), *dict.fromkeys(notes_of(sources)), *case_notes],
        readings=readings,
        sources=sources,
        files=[*filter(None, [path]), *(folder / file for file in files if file)],
    )


def _runs(
    loaded: Loaded,
    splits: Sequence[Split],
    methods: Sequence[Method],
    grid_seed: int,
    snapshots: dict[str, Snapshot],
) -> Iterator[PlannedRun]:
    """Adds the dataset to the `snapshots`, once for each set of predictors."""
    keys = {}
    for predictors, method in {method.predictors: method for method in methods}.items():
        snapshot = method.narrowed(loaded.dataset).to_snapshot()
        keys[predictors], snapshots[snapshot.key] = snapshot.key, snapshot
    label = loaded.entry.label
    # Split by split, so that an unfinished experiment already compares every method.
    for index, split in enumerate(planned.to_json() for planned in splits):
        seed = derive_seed("fit", grid_seed, index)
        for method in methods:
            key = keys[method.predictors]
            yield from method.runs(label, index, snapshot=key, split=split, seed=seed)


def _placed_datasets(grid: Grid, path: Path | None, folder: Path) -> list[tuple[str, DatasetEntry]]:
    """One entry for each table, with the place in the grid that asks for it."""
    entries, files = [], dict[str, tuple[str | None, bool]]()
    for number, written in enumerate(grid.datasets, 1):
        with located(place := f"{path}: [[datasets]] {number}" if path else ""):
            for entry in tables_of(written, folder):
                is_matched = entry.path != written.path
                other, was_matched = files.get(entry.label, (None, False))
                if entry.label in files and (is_matched or was_matched):
                    raise InputError(
                        f"duplicate dataset name {entry.label!r}, for {other or 'a source'} and "
                        f"{entry.path or entry.source}. Narrow the pattern, or rename a file."
                    )
                files[entry.label] = entry.path, is_matched
                entries += [(place, one) for one in for_each_target(entry)]
    return entries


def _check_inferred_task(
    methods: Sequence[MethodEntry], given: DatasetEntry, loaded: Loaded
) -> None:
    """A method that could fit the target as a number must not skip it because of a guess."""
    task = loaded.dataset.task
    # One `task` cannot serve targets of several kinds, so there another method may take over.
    if given.other_targets and any(task in tasks_of(m, [*OUTCOMES]) for m in methods):
        return
    for method in methods if given.task is None else ():
        if "regression" in (tasks := tasks_of(method, [*OUTCOMES])) and task not in tasks:
            raise InputError(
                f"the target {loaded.dataset.target.name!r} calls for {task}, which the method "
                f"{method.name or method.algorithm!r} cannot do as it is set. Set `task` to "
                f'"{task}" and use a method for that, or to "regression" to fit a plain number.'
            )


def _unheeded(grid: Grid, where: str) -> Iterator[str]:
    heeded = SPLITS[grid.validation].keys
    for key in "folds", "repeats", "test_fraction":
        if key in grid.model_fields_set and key not in heeded:
            yield f'{where}: `{key}` has no effect with validation = "{grid.validation}".'
    external = [entry.label for entry in grid.datasets if entry.test]
    if external and "validation" in grid.model_fields_set:
        yield (
            f"{where}: {listing(external)} is scored on its `test` file alone. To use "
            f'"{grid.validation}" as well, list the dataset again without `test`.'
        )


def plan_fit(dataset_keys: Json, method_keys: Json, *, seed: int, name: str | None) -> Plan:
    """A run on all rows for each target. The keys are those of [[datasets]] and [[methods]]."""
    method_keys = {"algorithm": DEFAULT_ALGORITHM, **method_keys}
    content = {"name": name or "fit", "datasets": [dataset_keys], "methods": [method_keys]}
    grid = check_grid({**content, "seed": seed}, "gpq fit")
    if tables_of(grid.datasets[0], Path())[1:]:
        raise InputError("gpq fit takes one table. For a pattern of files, write a grid.")
    if count_methods(grid.methods[0]) > 1:
        raise InputError("gpq fit makes one run. For a sweep, write a grid.")
    lines = ["# One run on all rows, by `gpq fit`.", f"seed = {seed}"]
    for table, keys in [("datasets", dataset_keys), ("methods", method_keys)]:
        lines.append(f"[[{table}]]")
        lines += [toml_line(key, value) for key, value in keys.items()]
    plan = _plan(grid, "\n".join(lines) + "\n", None)
    last = replace(plan.runs[-1], dataset=grid.datasets[0].label) if plan.runs[1:] else plan.runs[0]
    return replace(plan, name=name or name_of_fit(last), is_fit=True)


def name_of_fit(run: PlannedRun) -> str:
    """Each fit gets another, so that a second one does not displace the first."""
    return f"fit-{run.dataset}-{run.spec.key[:8]}"


def _check_count(n_runs: int, where: str) -> None:
    if n_runs > MAX_RUNS:
        raise InputError(
            f"{where} asks for more than the limit of {MAX_RUNS:,} runs. "
            "Lower `repeats`, shorten a sweep or split the grid."
        )


def _check_distinct(names: Iterable[str], what: str, where: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{where}: duplicate {what} name {listing(repeated)}. Give each {what} its own `name`."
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
    grid, text = read_grid(path)
    whole = _plan(grid, text, path)
    runs = [run for run in whole.runs if run.spec.kind in TASKS]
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
        same = Method(method, spec.kind, spec.algorithm, spec.params)
        seed = derive_seed("fit", grid.seed, 0)
        final = list(same.runs(dataset, 0, snapshot=spec.snapshot, split=None, seed=seed))
    source = whole.sources[dataset]
    plan = Plan(
        name=name or name_of_fit(final[-1]),
        grid=f"# By `gpq fit`: the method {method!r} on all rows of {dataset!r}.\n{whole.grid}",
        snapshots=[snapshot for snapshot in whole.snapshots if snapshot.key == spec.snapshot],
        runs=final,
        notes=source.notes,
        sources={dataset: source},
        files=whole.files,
        final_of=whole.name,
        is_fit=True,
    )
    keys = frozenset(run.spec.key for run in runs)
    return FinalFit(
        plan=plan, experiment=whole.name, dataset=dataset, method=method, validating=keys
    )


def _chosen(what: str, given: str | None, names: Iterable[str], path: Path) -> str:
    valid = list(dict.fromkeys(names))
    of_target = [name for name in valid if what == "dataset" and name.endswith(f" ({given})")]
    if given not in valid and len(of_target) == 1:
        return of_target[0]
    if given is None and valid[1:]:
        raise InputError(f"{path} has the {what}s {listing(valid)}. Name one with --{what}.")
    if given is not None and given not in valid:
        raise InputError(f"{path}: --{what}: {unknown(what, given, valid)}")
    return given or valid[0]
