"""One experiment as a SQLite file: exporting it, with or without its data, and importing it."""

import json
import os
import secrets
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from gpq.engine._errors import InputError
from gpq.service._own_tasks import own_task
from gpq.service._records import Json, Snapshot
from gpq.service.models._reading import Outputs
from gpq.service.outcomes import OUTCOMES
from gpq.service.store._attempts import model_checksum
from gpq.service.store._database import json_text
from gpq.service.store._progress import progress
from gpq.service.store._schema import upgrade
from gpq.service.store._shipments import (
    Merged,
    Shipment,
    ShippedRun,
    merge,
    only_experiment,
    shipment_of,
)
from gpq.service.store._sources import methods_like
from gpq.service.store._store import Place, Store
from gpq.service.tables._names import shown_labels
from gpq.service.tables._reader import check_name_option

_SQLITE_HEADER = b"SQLite format 3\0"
_TYPICAL_DIGITS = 2  # the median of an odd number of rows is one row's value
_RANGES = ("domain", "ranges")
_NO_CAUSE = "The cause was left out of the export, since it could quote the data."


def export_experiment(store: Store, name: str, file: Path, *, with_rows: bool) -> tuple[int, int]:
    """Into an empty file. Returns how many runs it has, and how many were unfinished."""
    shipments = _with_final_fits(store, store.experiment_name(name))
    counts = progress(store, name).counts
    with _new_file(file, "that is being exported") as target:
        merge(target, shipments if with_rows else [_without_rows(store, s) for s in shipments])
    return len({key for s in shipments for key in s.ids}), counts["queued"] + counts["running"]


def current_fits(store: Store, name: str) -> dict[str, bool]:
    """Its final fits, and whether it validates each. An older one may be of other data."""
    fits = (fit for fit, grid in store.final_fits() if grid == name and not store.is_version(fit))
    specs = {fit: store.run(store.runs(fit)[-1].id).spec for fit in fits}
    return {fit: any(like[0] == name for like in methods_like(store, specs[fit])) for fit in specs}


def _with_final_fits(store: Store, name: str) -> list[Shipment]:
    fits = (fit for fit, is_current in current_fits(store, name).items() if is_current)
    return [
        shipment_of(store, name),
        *(replace(shipment_of(store, f), final_of=name) for f in fits),
    ]


def import_experiment(
    store: Store, file: Path, name: str | None, note: Callable[[str], None]
) -> tuple[str, int, int]:
    """Returns the experiment's name, and how many runs were added and were present already."""
    with file.open("rb") as opened:
        if opened.read(len(_SQLITE_HEADER)) != _SQLITE_HEADER:
            raise InputError(f"{file} is no SQLite file. Import one that `gpq export` wrote.")
    check_name_option(name)
    target = store.database.file
    if target and target.exists() and target.samefile(file):
        raise InputError(f"{file} is the database itself. Name another with --db.")
    with Store(file, lambda _note: None) as source:  # an older file is upgraded in a copy
        shipment, *fits = _inspected(source, file)
        prefix, name = f"{name}-" if name else "", name or shipment.name
        fits = [replace(fit, name=prefix + fit.name, final_of=name) for fit in fits]
        merged, *others = _merge_as_a_whole(store, [replace(shipment, name=name), *fits])
    if any(part.renumbered for part in (merged, *others)):
        note("some of the file's run ids have been used here, so its runs get new ones.")
    if merged.differing:
        note(
            f"{merged.differing:,} of the runs were here already with other scores, which are "
            f"kept. To see the file's own, pass --db {shlex.quote(str(file))}."
        )
    if not progress(store, name).complete:
        note(f"not all runs are done. See `gpq status {shlex.quote(name)}`.")
    return name, merged.added + sum(part.added for part in others), merged.present


def _merge_as_a_whole(store: Store, shipments: Sequence[Shipment]) -> list[Merged]:
    """A new SQLite file gets its name only once it is complete."""
    file = store.database.file and Path(os.path.realpath(store.database.file))
    if not file or not os.access(file.parent, os.W_OK) or any(map(os.path.lexists, _logs(file))):
        return merge(store, shipments)
    if not os.path.lexists(file):
        draft = file.with_name(f".gpq-{secrets.token_hex(8)}")
        try:
            with _new_file(draft, store.database.label) as target:
                merged = merge(target, shipments)
                target.database.allow_concurrent_readers()
            with suppress(OSError):  # another command has made it meanwhile, or there are no links
                os.link(draft, file)
                return merged
        finally:
            draft.unlink(missing_ok=True)
    return merge(store, shipments)


@contextmanager
def _new_file(file: Path, label: str) -> Iterator[Store]:
    """Nobody else reads it yet, so it needs no log, by which each page would be written twice."""
    try:
        with Store(file) as store:
            store.database.label = label
            upgrade(store.database)
            store.database.make_single_file()
            yield store
    finally:
        for log in _logs(file):
            log.unlink(missing_ok=True)


def _logs(file: Path) -> list[Path]:
    return [Path(f"{file}-{log}") for log in ("journal", "wal", "shm")]


def _inspected(source: Store, file: Path) -> list[Shipment]:
    # An export needs none of its imports.
    from gpq.service._inspection import describe_damage, inspect_shipment

    try:
        for shipment in (shipments := _with_final_fits(source, only_experiment(source))):
            inspect_shipment(source, shipment)
    except Exception as error:  # a stranger's file can be wrong in any way
        raise InputError(f"{file} was not imported. {describe_damage(error)}") from error
    return shipments


def _without_rows(store: Store, shipment: Shipment) -> Shipment:
    for place in shipment.places:
        _check_group_label(store, shipment, place)
    return replace(
        shipment,
        # Notes quote cells, subgroups have a value for each row, and an id's digest can be guessed.
        sources={
            name: replace(source, notes=(), subgroups={}, group_digests=())
            for name, source in shipment.sources.items()
        },
        runs=lambda ids: (list(map(_run, batch)) for batch in shipment.runs(ids)),
        snapshot=lambda key: Snapshot(key=key, payload=b""),
    )


def _check_group_label(store: Store, shipment: Shipment, place: Place) -> None:
    """Schema 0002 stored subjects' labels in their runs' identity, from which they cannot go."""
    source = shipment.sources.get(place.dataset)
    if place.repeat or not (source and source.group):
        return
    label = (store.run(shipment.ids[place.key]).spec.split or {}).get("label")
    if label and shown_labels(source.group, [label]) != [label]:
        raise InputError(
            f"The runs on {place.dataset!r} hold the labels of {source.group!r}, which may name "
            "people. Submit the grid again, which numbers the groups, and export that."
        )


def _run(run: ShippedRun) -> ShippedRun:
    if run.kind == "distance":
        raise InputError(
            "The results of `gpq distances` are themselves data on patients, so --no-data "
            "would leave nothing."
        )
    # A computer is often named after its owner.
    run = run._replace(error=run.error and _NO_CAUSE, worker=None)
    task = own_task(run.kind)
    if run.status != "done" or not (task or run.kind in OUTCOMES):
        return run
    model, front = _model_and_front(run.model, run.front, *task.row_values if task else ())
    resampled = (Outputs.from_bytes(run.payload) if run.payload else Outputs()).resampled
    return run._replace(
        model=model,
        front=front,
        checksum=model_checksum(run.formula, model, front),
        payload=Outputs(resampled=resampled).to_bytes() if len(resampled) else None,
    )


@lru_cache(maxsize=64)  # runs can end with the very same models
def _model_and_front(model_text: str, front_text: str, *removed: str) -> tuple[str, str]:
    model, front = json.loads(model_text), json.loads(front_text)
    model = {key: value for key, value in model.items() if key not in removed}
    encoding, horizon = model["encoding"], model.get("horizon")
    features = [_feature(one, encoding["impute"]) for one in encoding["features"]]
    bare_front = [_model(entry, horizon) for entry in front]
    return (
        json_text({**_model(model, horizon), "encoding": {**encoding, "features": features}}),
        front_text if bare_front == front else json_text(bare_front),
    )


def _feature(feature: Json, imputes: bool) -> Json:
    """A value that fills gaps is a part of the model, and stays exact."""
    typical, has_gaps = feature["typical"], feature.get("has_gaps")
    if feature["kind"] == "number" and not imputes:
        typical = float(f"{typical:.{_TYPICAL_DIGITS}g}")
    has_gaps = imputes if has_gaps is None else has_gaps
    return {**feature, "typical": typical, "span": None, "has_gaps": has_gaps}


def _model(model: Json, horizon: float | None) -> Json:
    kept: dict[str, Any] = {key: value for key, value in model.items() if key not in _RANGES}
    if noise := kept.get("noise"):  # its floor comes from one row's value
        kept["noise"] = {**noise, "floor": float(f"{noise['floor']:.{_TYPICAL_DIGITS}g}")}
    if curve := kept.get("curve"):  # a row that is alone in its category shows in the covariance
        kept["curve"] = {**_model(curve, None), "loadings": [[None]] * len(curve["loadings"])}
        if per_group := curve.get("per_group"):  # a subject's constants are data on that subject
            hidden = [[None] * len(row) for row in per_group["spread"]]
            kept["curve"]["per_group"] = {
                **per_group,
                "groups": [],
                "scatter": hidden,
                "spread": hidden,
            }
    if "rivals" in kept:
        kept["rivals"] = [_model(rival, None) for rival in kept["rivals"]]
    if "sample" in kept:
        kept["sample"] = {"training_rows": [], "predictions": []}
    if baseline := kept.get("baseline"):  # it has a step at each patient's event
        steps = zip(baseline["times"], baseline["log_hazards"], strict=True)
        last = [hazard for time, hazard in steps if horizon and time <= horizon][-1:]
        kept["baseline"] = {"times": [horizon] * len(last), "log_hazards": last}
    return kept
