"""`fit`: one model on all rows."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from gpq.service._records import Json, Plan
from gpq.service.grid._final import FinalFit, plan_final
from gpq.service.grid._plan import plan_fit
from gpq.service.jobs._predictions import PredictionReader
from gpq.service.models._reading import required_model
from gpq.service.reports._document import Section
from gpq.service.reports.formats._plain_text import to_text
from gpq.service.reports.sections._stability import final_stability
from gpq.service.reports.sections._validated import not_validated, validated
from gpq.service.reports.statistics._report import build_report
from gpq.service.reports.statistics._stability import shapes_of, stability_of
from gpq.service.store._store import Store
from gpq.service.workers._broker import broker_of

from ._computing import compute
from ._results import shown_run
from ._status import Standing
from ._submitting import store_plan
from ._watcher import Watcher


@dataclass(frozen=True, kw_only=True)
class Fitted:
    standing: Standing
    model: str  # as `show` prints it


def fit(
    file: str,
    watcher: Watcher,
    *,
    dataset_keys: Json,
    algorithm: str | None,
    settings: Json,
    seed: int,
    name: str | None,
    db: str | None,
    broker: str | None,
) -> Fitted:
    """`dataset_keys` and `settings` are the keys of a grid's [[datasets]] and [[methods]]."""
    dataset = {"patients" if "distances" in dataset_keys else "path": file, **dataset_keys}
    chosen = {"algorithm": algorithm} if algorithm else {}
    plan = plan_fit(dataset, {**chosen, **settings}, seed=seed, name=name)
    with Store(db, watcher.note) as store:
        return _fit(store, plan, watcher, broker)


def fit_grid(
    grid: Path,
    watcher: Watcher,
    *,
    method: str | None,
    dataset: str | None,
    name: str | None,
    db: str | None,
    broker: str | None,
) -> Fitted:
    final = plan_final(grid, method, dataset, name)
    with Store(db, watcher.note) as store:
        fitted = _fit(store, final.plan, watcher, broker)
        if not fitted.standing.progress.complete:
            return fitted
        parts = [to_text(section, depth=1) for section in _validation(store, final, grid)]
    return replace(fitted, model="\n\n".join([fitted.model, *parts]))


def _fit(store: Store, plan: Plan, watcher: Watcher, broker: str | None) -> Fitted:
    fleet = broker_of(broker)
    store_plan(store, plan, watcher, keep_revisions=False)
    standing = compute(store, plan.name, watcher, fleet=fleet)
    stored = (store.run(row.id) for row in store.runs(plan.name))
    run = next(run for run in stored if run.spec.key == plan.runs[-1].spec.key)
    return Fitted(standing=standing, model=shown_run(store, run.id, "text"))


def _validation(store: Store, final: FinalFit, grid: Path) -> list[Section]:
    submit, name = f"`gpq submit {shlex.quote(str(grid))}`", final.experiment
    rows = [
        row
        for row in store.runs(name)
        if (row.dataset, row.method) == (final.dataset, final.method)
    ]
    if not rows:
        return [
            not_validated(f"the grid has not been run with this method and dataset. Run {submit}.")
        ]
    if {store.run(row.id).spec.key for row in rows} != final.validating:
        return [
            not_validated(
                "the grid, its data or gpq's algorithm has changed since the grid was run, so the "
                f"stored scores are not those of this model. Run {submit} again."
            )
        ]
    n_done = sum(row.status == "done" for row in rows)
    unfinished = (
        f"only {n_done:,} of the {len(rows):,} runs that validate it are done. "
        f"See `gpq status {shlex.quote(name)}`."
    )
    scored = build_report(name, rows, store.run, PredictionReader(store)).datasets[0]
    if not (method := scored.methods[0]).estimates:
        return [not_validated(unfinished)]
    warning = unfinished * (n_done < len(rows))
    sections = [validated(method.estimates, f"gpq report {shlex.quote(name)}", warning)]
    if found := stability_of(method, PredictionReader(store)):
        terms = shapes_of(required_model(store.run(store.runs(final.plan.name)[-1].id)))
        blocks = final_stability(method.name, found, scored.split.combining, terms)
        sections.append(Section("Stability", list(blocks)))
    return sections
