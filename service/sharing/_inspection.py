"""Whether an experiment from someone else's file is one that gpq could have stored."""

import json
from dataclasses import asdict, replace
from datetime import datetime
from functools import cache
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from gpq.engine._errors import GpqError
from gpq.service._packing import check_packed
from gpq.service._records import Snapshot, StoredRun
from gpq.service.datasets._dataset import Column, Dataset
from gpq.service.datasets._encoding import Feature
from gpq.service.datasets._limits import MAX_FILE_BYTES
from gpq.service.grid._names import Name
from gpq.service.grid._plan import MAX_RUNS
from gpq.service.imaging._references import pair_of, pair_snapshot
from gpq.service.models._outputs import Outputs
from gpq.service.models._reading import model_of
from gpq.service.models._sizes import on_front
from gpq.service.models._stored_model import ReadableModel, StoredModel
from gpq.service.outcomes._table import OUTCOMES
from gpq.service.splits._table import read_split
from gpq.service.store._shipments import Shipment

_MOST_CASE_BYTES = 10 * MAX_FILE_BYTES


def inspect_shipment(shipment: Shipment) -> None:
    """Raises whatever shows that it is not. It cannot tell whether the scores are true."""
    if not shipment.places:
        raise GpqError("It has no runs.")
    _check_type(shipment.grid, str)
    for name in {shipment.name, *(n for p in shipment.places for n in (p.dataset, p.method))}:
        _check_type(name, Name)
    for record in *shipment.places, *shipment.sources.values():
        _check_fields(record)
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


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
