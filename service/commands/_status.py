"""`list` and `status`: how far experiments are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpq.service.store._progress import Failure, failures, progress, seconds_of_work_left
from gpq.service.store._progress import Progress as Progress
from gpq.service.store._software import describe_unmet, needs_of, software_of, this_release, unmet
from gpq.service.store._store import Store
from gpq.service.store._versions import earlier_versions, is_version
from gpq.service.workers._broker import broker_url
from gpq.service.workers._liveness import fleet_workers, live_workers

STATUSES = "done", "running", "queued", "failed", "cancelled"


@dataclass(frozen=True, kw_only=True)
class Standing:
    """What has become of an experiment's runs."""

    name: str
    progress: Progress
    failures: Sequence[Failure]


@dataclass(frozen=True, kw_only=True)
class Status:
    standing: Standing
    workers: Sequence[str]
    seconds_left: float | None  # None without workers, or until each method has finished a run
    has_broker: bool
    lacks: Sequence[str]  # on runs that wait for a release, a revision or a package
    is_version: bool
    earlier_versions: Sequence[str]


def standing_of(store: Store, name: str, state: Progress) -> Standing:
    found = failures(store, name) if state.counts["failed"] else []
    return Standing(name=name, progress=state, failures=found)


def fleet_lacks(store: Store, name: str) -> list[str]:
    """On the runs that none of the fleet's workers can take."""
    installations = software_of(store, fleet_workers(store))
    return describe_unmet(unmet(needs_of(store, name), installations), "no worker has")


def _lacks(store: Store, name: str, has_broker: bool) -> list[str]:
    if fleet_workers(store):
        return fleet_lacks(store, name)
    needs = [] if has_broker else needs_of(store, name)
    if all(need.release == this_release() and not need.package for need in needs):
        return []

    from gpq.service.jobs._execution import installed_software

    resumed = [replace(need, release=None) for need in needs]  # `retry` gives them this release
    return describe_unmet(unmet(resumed, [installed_software()]), "is not installed here")


def list_experiments(*, db: str | None) -> str:
    """A table of the experiments, the latest first, and then of their earlier versions."""
    from gpq.service.reports._document import Table
    from gpq.service.reports.formats._plain_text import table_text

    with Store(db) as store:
        rows = []
        for name, submitted in store.experiments().items():
            state = progress(store, name)
            counts = state.total, *(state.counts[status] for status in STATUSES)
            rows.append([name, f"{submitted.astimezone():%Y-%m-%d %H:%M}", *map(str, counts)])
    return table_text(Table(["experiment", "submitted", "runs", *STATUSES], rows, "<<>>>>>>"))


def status(name: str | None, *, db: str | None, broker: str | None) -> Status:
    with Store(db) as store:
        name = store.experiment_name(name)
        state = progress(store, name)
        workers = live_workers(store, name)
        busy = min(len(workers), state.pending)
        has_broker = bool(broker_url(broker))
        lacks = _lacks(store, name, has_broker) if state.pending else []
        work = seconds_of_work_left(store, name) if busy else None
        return Status(
            standing=standing_of(store, name, state),
            workers=workers,
            seconds_left=None if work is None else work / busy,
            has_broker=has_broker,
            lacks=lacks,
            is_version=is_version(store, name),
            earlier_versions=earlier_versions(store, name),
        )
