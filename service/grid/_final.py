"""A grid and one of its methods → the fit of that method on all rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from gpq.engine._errors import InputError
from gpq.service._records import Plan
from gpq.service._wording import listing, unknown
from gpq.service.grid._methods import Method
from gpq.service.grid._plan import plan_grid
from gpq.service.grid._specification import read_grid
from gpq.service.outcomes._table import OUTCOMES
from gpq.service.splits._split import derive_seed


@dataclass(frozen=True, kw_only=True)
class FinalFit:
    plan: Plan
    experiment: str  # the grid's own
    dataset: str
    method: str
    validating: frozenset[str]  # the keys of the grid's runs of this dataset and method


def plan_final(path: Path, method: str | None, dataset: str | None, name: str | None) -> FinalFit:
    """It is made from the grid's own runs, so that nothing but the split can differ from them."""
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
        snapshots=[own for own in whole.snapshots if own.key == spec.snapshot],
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
