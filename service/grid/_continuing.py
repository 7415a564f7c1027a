"""The plan of `gpq resume`: one run that searches on from where another ended."""

from dataclasses import replace

from gpq.engine._errors import InputError
from gpq.service._records import Json, Plan, PlannedRun, StoredRun, settings_of
from gpq.service._splits import SingleSplit
from gpq.service.grid._plan import name_of_fit
from gpq.service.runs._table import ALGORITHMS
from gpq.service.store._sources import source_of_run
from gpq.service.store._store import Store
from gpq.service.tables._reader import check_name_option

_LIMITS = "max_seconds", "max_generations", "max_evaluations"


def plan_resumption(store: Store, id: int, limits: Json, name: str | None) -> Plan:
    """On the parent's rows and split. Without `limits`, it gets the parent's budget again."""
    check_name_option(name)
    parent = store.run(id)
    spec = parent.spec
    algorithm = ALGORITHMS.get(spec.kind, {}).get(spec.algorithm)
    if not (algorithm and algorithm.is_resumable):
        raise InputError(
            f"Run {id} is of {spec.algorithm}. Only a search by symbolic, gp-gomea or sgp can be "
            "resumed, and only one for a formula of rows, not for differential equations."
        )
    settings = {**settings_of(spec.params), **_tuned(parent)}
    if settings.get("form") or settings.get("grammar") == "additive":
        key = "a `form`" if settings.get("form") else 'grammar = "additive"'
        raise InputError(
            f"Run {id} has {key}, which leaves no population to search on from. Fit it again, "
            "with more time if it was cut short."
        )
    store.snapshot(spec.snapshot)  # an export may have left the rows out
    settings |= dict.fromkeys(_LIMITS) | dict(limits) if limits else {}
    params = algorithm.validate({k: v for k, v in settings.items() if k not in algorithm.fixed})
    spec = replace(spec, revision=algorithm.revision, params={**params, "resumes": spec.key})
    spec = replace(spec, split=SingleSplit.stored_for(spec.split))
    _, dataset, method, _ = parent.places[0]
    if name in {place[0] for place in parent.places}:
        raise InputError(f"{name!r} is the experiment of run {id}. Give --name another name.")
    run = PlannedRun(dataset=dataset, method=method, repeat=0, spec=spec)
    source = source_of_run(store, id)
    return Plan(
        name=name or name_of_fit(run),
        grid=f"# By `gpq resume`: one run that searches on from the run {parent.spec.key}.\n",
        snapshots=(),
        runs=[run],
        sources={dataset: source} if source else {},
        is_fit=True,
    )


def _tuned(parent: StoredRun) -> Json:
    if not parent.result:
        remedy = "`gpq status` shows how far it is"
        if parent.status != "running":
            remedy = "`gpq retry NAME` goes on with it, from its checkpoint if it has one"
        raise InputError(f"Run {parent.id} is {parent.status}, and has not ended. {remedy}.")
    return parent.result.facts.tuned or {}
