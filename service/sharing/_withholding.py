"""An experiment without its data's rows, and without any value that is a single row's."""

from dataclasses import replace
from typing import Any

from gpq.engine._errors import InputError
from gpq.service._records import Json, Result, Snapshot, StoredRun
from gpq.service.datasets._names import shown_labels
from gpq.service.models._outputs import Outputs
from gpq.service.outcomes._table import OUTCOMES
from gpq.service.store._shipments import Place, Shipment

_TYPICAL_DIGITS = 2  # the median of an odd number of rows is one row's value
_RANGES = ("domain", "ranges")
_NO_CAUSE = "The cause was left out of the export, since it could quote the data."


def without_rows(shipment: Shipment) -> Shipment:
    for place in shipment.places:
        _check_group_label(shipment, place)
    return replace(
        shipment,
        # Notes quote cells, and subgroups have a value for each row.
        sources={
            name: replace(source, notes=(), subgroups={})
            for name, source in shipment.sources.items()
        },
        run=lambda id: _run(shipment.run(id)),
        snapshot=lambda key: Snapshot(key=key, payload=b""),
    )


def _check_group_label(shipment: Shipment, place: Place) -> None:
    """A label is part of its run's identity, so one that an earlier release stored cannot go."""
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
        front=[_model(entry, horizon) for entry in result.front],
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
    if "sample" in kept:
        kept["sample"] = {"training_rows": [], "predictions": []}
    if baseline := kept.get("baseline"):  # it has a step at each patient's event
        steps = zip(baseline["times"], baseline["log_hazards"], strict=True)
        last = [hazard for time, hazard in steps if horizon and time <= horizon][-1:]
        kept["baseline"] = {"times": [horizon] * len(last), "log_hazards": last}
    return kept
