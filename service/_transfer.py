"""One experiment as a SQLite file: exporting it, and checking and importing such a file."""

import json
import shlex
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from gpq.engine._errors import GpqError, InputError
from gpq.service._records import Json, Result, Snapshot, StoredRun, check_packed
from gpq.service._splits import read_split
from gpq.service.grid._plan import MAX_RUNS
from gpq.service.models._model import ReadableModel, StoredFormula, StoredModel
from gpq.service.models._reading import Outputs, model_of, on_front
from gpq.service.outcomes import OUTCOMES
from gpq.service.radiotherapy._images import pair_of, pair_snapshot
from gpq.service.reports._experiment import load_report
from gpq.service.reports.formats._rendering import render
from gpq.service.store._progress import progress
from gpq.service.store._shipments import Shipment, merge, only_experiment, shipment_of
from gpq.service.store._sources import methods_like
from gpq.service.store._store import Place, Store
from gpq.service.study._dataset import Column, Dataset
from gpq.service.study._encoding import Feature
from gpq.service.tables._files import MAX_FILE_BYTES
from gpq.service.tables._names import shown_labels
from gpq.service.tables._reader import Name, check_name

_SQLITE_HEADER = b"SQLite format 3\0"
_TYPICAL_DIGITS = 2  # the median of an odd number of rows is one row's value
_RANGES = ("domain", "ranges")
_NO_CAUSE = "The cause was left out of the export, since it could quote the data."
_MOST_CASE_BYTES = 10 * MAX_FILE_BYTES
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def export_experiment(store: Store, name: str, file: Path, *, with_rows: bool) -> tuple[int, int]:
    """Into an empty file. Returns how many runs it has, and how many were unfinished."""
    shipments = _with_final_fits(store, store.experiment_name(name))
    counts = progress(store, name).counts
    with Store(file) as target:
        merge(target, shipments if with_rows else list(map(_without_rows, shipments)))
        target.database.make_single_file()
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
    try:
        name = name if name is None else check_name(name)
    except ValueError as error:
        raise InputError(f"--name: {error}.") from error
    target = store.database.file
    if target and target.exists() and target.samefile(file):
        raise InputError(f"{file} is the database itself. Name another with --db.")
    with Store(file, lambda _note: None) as source:  # an older file is upgraded in a copy
        shipment, *fits = _inspected(source, file)
        prefix, name = f"{name}-" if name else "", name or shipment.name
        fits = [replace(fit, name=prefix + fit.name, final_of=name) for fit in fits]
        merged, *others = merge(store, [replace(shipment, name=name), *fits])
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


def _inspected(source: Store, file: Path) -> list[Shipment]:
    try:
        for shipment in (shipments := _with_final_fits(source, only_experiment(source))):
            _inspect_shipment(shipment)
            report = load_report(source, shipment.name)
            render(report, "text", full=not report.has_many_datasets)
    except Exception as error:  # a stranger's file can be wrong in any way
        cause = str(error) if isinstance(error, GpqError) else "It is damaged, or was edited."
        raise InputError(f"{file} was not imported. {cause}") from error
    return shipments


def _without_rows(shipment: Shipment) -> Shipment:
    for place in shipment.places:
        _check_group_label(shipment, place)
    return replace(
        shipment,
        # Notes quote cells, subgroups have a value for each row, and an id's digest can be guessed.
        sources={
            name: replace(source, notes=(), subgroups={}, group_digests=())
            for name, source in shipment.sources.items()
        },
        run=lambda id: _run(shipment.run(id)),
        snapshot=lambda key: Snapshot(key=key, payload=b""),
    )


def _check_group_label(shipment: Shipment, place: Place) -> None:
    """Schema 0002 stored subjects' labels in their runs' identity, from which they cannot go."""
    source = shipment.sources.get(place.dataset)
    if place.repeat or not (source and source.group):
        return
    label = (shipment.run(shipment.ids[place.key]).spec.split or {}).get("label")
    if label and shown_labels(source.group, [label]) != [label]:
        raise InputError(
            f"The runs on {place.dataset!r} hold the labels of {source.group!r}, which may name "
            "people. Submit the grid again, which numbers the groups, and export that."
        )


def _run(run: StoredRun) -> StoredRun:
    if run.spec.kind == "distance":
        raise InputError(
            "The results of `gpq distances` are themselves data on patients, so --no-data "
            "would leave nothing."
        )
    result = _result(run.result) if run.result and run.spec.kind in OUTCOMES else run.result
    # A computer is often named after its owner.
    return replace(run, result=result, error=run.error and _NO_CAUSE, worker=None)


def _result(result: Result) -> Result:
    model, horizon = result.model, result.model.get("horizon")
    encoding = model["encoding"]
    features = [_feature(one, encoding["impute"]) for one in encoding["features"]]
    resampled = (Outputs.from_bytes(result.outputs) if result.outputs else Outputs()).resampled
    return replace(
        result,
        model={**_model(model, horizon), "encoding": {**encoding, "features": features}},
        front=[replace(entry, model=_model(entry.model, horizon)) for entry in result.front],
        outputs=Outputs(resampled=resampled).to_bytes() if len(resampled) else None,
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


def _inspect_shipment(shipment: Shipment) -> None:
    """Raises whatever shows that it is damaged. It cannot tell whether the scores are true."""
    if not shipment.places:
        raise GpqError("It has no runs.")
    _check_type(shipment.grid, str)
    for name in {shipment.name, *(n for p in shipment.places for n in (p.dataset, p.method))}:
        _check_type(name, Name)
    _check_type(shipment.places, list[Place])
    for source in shipment.sources.values():
        _check_fields(source)
    if not all(0 <= (n or 0) <= MAX_RUNS for p in shipment.places for n in (p.repeat, p.iteration)):
        raise GpqError("A repeat is out of range.")
    kinds = {}
    for key, id in shipment.ids.items():
        run = shipment.run(id)
        # A run under another's key would stand in for it in every later grid.
        if run.spec.key != key:
            raise GpqError(f"Run {id} does not match its key.")
        _check_run(run)
        kinds[run.spec.snapshot] = run.spec.kind
    for key, kind in kinds.items():
        _check_snapshot(shipment.snapshot(key), kind)


def _check_run(run: StoredRun) -> None:
    _check_fields(replace(run, result=run.result and replace(run.result, outputs=None)))
    _check_type(run.spec.package, str | None)
    _check_type(run.spec.tune, dict[str, list[Any]])
    _check_fields(read_split(run.spec.split))
    if run.result is None or (model := model_of(run)) is None:
        return
    # Exported code holds these, so a number must be a number.
    models = [model, *(on_front(run, entry) for entry in run.result.front)]
    for record in model.frame.encoding, *(stored.frame.link for stored in models):
        _check_fields(record)
    _check_type(model.frame.target, str)
    for stored in models:
        _check_model(stored, run.id)
    if run.result.outputs:
        check_packed(Outputs.packed(run.result.outputs), MAX_FILE_BYTES)
        Outputs.from_bytes(run.result.outputs)


def _check_model(model: StoredModel, id: int) -> None:
    """That its parts fit together, which a file without checksums can show in no other way."""
    encoding, link = model.frame.encoding, model.frame.link
    blank = [Column(feature.name, "number", np.full(1, np.nan)) for feature in encoding.inputs]
    is_sound = all(map(_is_sound, encoding.features))
    if is_sound and isinstance(model, ReadableModel):
        is_sound = all(list(formula.columns) == encoding.names for formula in model.formulas)
        with np.errstate(all="ignore"):
            link.prediction(output := model.output(encoding.apply(blank)))
            link.forecast(output)
            model.doubtful_rows(encoding.apply(blank))
        model.python()
    if is_sound and isinstance(model, StoredFormula):
        _check_type([rival.name for rival in model.rivals], list[str | None])
        if model.noise:
            _check_fields(model.noise)
        for curve in filter(None, [model.curve, *(rival.curve for rival in model.rivals)]):
            _check_fields(curve.noise)
            _check_type(curve.name, str | None)
            curve.errors(encoding.apply(blank))
            for group in curve.per_group.groups if curve.per_group else ():
                curve.of_group(group).errors(encoding.apply(blank))
    if not is_sound:
        raise GpqError(f"The model of run {id} is damaged: it does not fit its columns.")


def _is_sound(feature: Feature) -> bool:
    if feature.kind == "number":
        return feature.span is None or (
            len(feature.span) == 2 and feature.span[0] <= feature.span[1]
        )
    levels = feature.levels
    return (
        len(set(levels)) == len(levels)
        and feature.typical in range(len(levels) or 1)
        and feature.reference in (None, *levels)
        and all(code in range(len(levels)) for code in feature.unpooled or ())
    )


def _check_snapshot(snapshot: Snapshot, kind: str) -> None:
    if not snapshot.payload:
        return
    if kind == "distance":
        if pair_snapshot(*pair_of(snapshot)).key != snapshot.key:
            raise GpqError("A pair of images does not match its key.")
        return
    check_packed(snapshot, MAX_FILE_BYTES if kind in OUTCOMES else _MOST_CASE_BYTES)
    if kind in OUTCOMES:
        Dataset.from_snapshot(snapshot)


def _check_fields(record: Any) -> None:
    _check_type(asdict(record), type(record))


def _check_type(value: Any, kind: Any) -> None:
    text = json.dumps(value, allow_nan=False, default=datetime.isoformat)
    _adapter(kind).validate_json(text, strict=True)
