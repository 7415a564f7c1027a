"""The checks of an experiment from elsewhere, before it is imported. Nothing in it is run."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from multiprocessing.connection import Connection, Pipe
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np
from joblib import cpu_count
from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from gpq.engine._errors import GpqError
from gpq.engine.expression._formula import Formula
from gpq.service._own_tasks import own_task
from gpq.service._process import collect_as_usual, describe_exit, follow_parent, start_child
from gpq.service._records import (
    Facts,
    Json,
    Result,
    RunSpec,
    Scores,
    Snapshot,
    batches,
    check_packed,
    unflattened,
)
from gpq.service._splits import read_split
from gpq.service.grid._plan import MAX_RUNS
from gpq.service.grid._specification import TASKS
from gpq.service.models._model import ReadableModel, StoredFormula, StoredModel
from gpq.service.models._reading import Outputs, read_entry, read_model
from gpq.service.outcomes import OUTCOMES
from gpq.service.reports._experiment import load_report
from gpq.service.reports.formats._rendering import render
from gpq.service.store._schema import REVISION, stored_revision
from gpq.service.store._shipments import Shipment, ShippedRun, data_of
from gpq.service.store._store import Place, Store
from gpq.service.study._dataset import Column, Dataset
from gpq.service.study._encoding import Feature
from gpq.service.tables._files import MAX_FILE_BYTES
from gpq.service.tables._reader import Name

_MOST_CASE_BYTES = 10 * MAX_FILE_BYTES
_WORTH_SHARING = 500  # runs, which take up to a second to check
_MOST_PROCESSES = 8  # with more, the rest of an import takes most of its time
_MOST_INFLATION = 1032  # of zlib's format
_REMEMBERED = 64  # texts that have passed a check, as runs close together share many
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
_RUNS = TypeAdapter(list[ShippedRun], config={"strict": True, "allow_inf_nan": False})
_DETAILS = tuple[tuple[Scores, Facts], float, list[Json], Mapping[str, str]]


def inspect_shipment(source: Store, shipment: Shipment) -> None:
    """Raises whatever shows that it is damaged. It cannot tell whether the scores are true."""
    if not shipment.places:
        raise GpqError("It has no runs.")
    # As JSON, the bytes that SQLite can hold in any column would pass for text.
    texts = [shipment.grid, shipment.name, *{text for p in shipment.places for text in p[:2]}]
    _adapter(list[str]).validate_python(texts, strict=True)
    for name in texts[1:]:
        _check_type(name, Name)
    _check_type(shipment.places, list[Place])
    for origin in shipment.sources.values():
        _check_fields(origin)
    if not all(0 <= (n or 0) <= MAX_RUNS for p in shipment.places for n in (p.repeat, p.iteration)):
        raise GpqError("A repeat is out of range.")
    ids = sorted(shipment.ids.values())
    # The connection to an older file's upgraded copy cannot be shared or made again.
    if len(ids) >= _WORTH_SHARING and stored_revision(source.database) == REVISION:
        _check_on_all_cores(source, shipment, ids)
    else:
        _check_runs(shipment, ids)
    for key, kind in data_of(source, shipment.name).items():
        _check_snapshot(shipment.snapshot(key), kind)
    report = load_report(source, shipment.name)
    render(report, "text", full=not report.has_many_datasets)


def describe_damage(error: Exception) -> str:
    return str(error) if isinstance(error, GpqError) else "It is damaged, or was edited."


def _check_on_all_cores(source: Store, shipment: Shipment, ids: Sequence[int]) -> None:
    children: list[BaseProcess] = []
    verdicts = []

    def check(share: Sequence[int], verdict: Connection) -> None:
        collect_as_usual()
        follow_parent()
        try:
            with source:
                _check_runs(shipment, share)
        except Exception as error:
            verdict.send(describe_damage(error))
        else:
            verdict.send(None)

    source.database.disconnect()
    try:
        for share in batches(ids, -(-len(ids) // min(cpu_count(), _MOST_PROCESSES))):
            reader, writer = Pipe(duplex=False)
            verdicts.append(reader)
            with writer:
                start_child(partial(check, share, writer), children.append)
        for child, verdict in zip(children, verdicts, strict=True):
            try:
                cause = verdict.recv()
            except EOFError:
                child.join()
                cause = f"The process that checked it {describe_exit(child.exitcode or 0)}."
            if cause:
                raise GpqError(cause)
    finally:
        for child in children:
            child.kill()
            child.join()


def _check_runs(shipment: Shipment, ids: Sequence[int]) -> None:
    for batch in shipment.runs(ids):
        _RUNS.validate_python(batch)
        for run in batch:
            _check_run(run)


def _check_run(run: ShippedRun) -> None:
    plain = {name: getattr(run, name) for name in ("kind", "algorithm", "revision", "snapshot")}
    spec = RunSpec(
        **plain, params=_params(run.params), split=_split(run.split), seed=run.seed, after=run.after
    )
    # A run under another's key would stand in for it in every later grid.
    if (spec.key, spec.package) != (run.key, run.package):
        raise GpqError(f"Run {run.id} does not match its key.")
    for time in run.submitted_at, run.started_at, run.finished_at:
        datetime.fromtimestamp(time or 0, UTC)
    if run.status != "done":
        return
    metrics = unflattened(_decoded(run.metrics or "", dict))
    _check_type((metrics, run.seconds, from_json(run.trace), from_json(run.versions)), _DETAILS)
    if not _are_sound(run.kind, run.model, run.front):
        raise GpqError(f"The model of run {run.id} is damaged: it does not fit its columns.")
    if run.payload and run.kind in OUTCOMES:
        if len(run.payload) * _MOST_INFLATION > MAX_FILE_BYTES:
            check_packed(Snapshot.from_bytes(run.payload), MAX_FILE_BYTES)
        Outputs.from_bytes(run.payload)


@lru_cache(_REMEMBERED)
def _params(text: str) -> Json:
    params: Json = _decoded(text, dict)
    _check_type(params.get("tune", {}), dict[str, list[Any]])
    return params


@lru_cache(_REMEMBERED)
def _split(text: str | None) -> Json | None:
    split: Json | None = _decoded(text or "null", dict | None)
    _check_fields(read_split(split))
    return split


@lru_cache(_REMEMBERED)
def _are_sound(kind: str, model_text: str, front_text: str) -> bool:
    """Whether a run's model, and each on its front, has parts that fit together and can predict."""
    data = _decoded(model_text, dict)
    front = list(map(Result.from_front_entry, _decoded(front_text, list)))
    scored = [(entry.scores, entry.facts, entry.size) for entry in front]
    _check_type(scored, list[tuple[Scores, Facts, int | None]])
    if task := own_task(kind):
        _check_fields(encoding := task.check_model(data))
        return not front and all(map(_is_sound, encoding.features))
    if kind not in OUTCOMES:
        return True
    model = read_model(kind, data)
    # Exported code holds these, so a number must be a number.
    _check_fields(model.frame.encoding)
    _check_type(model.frame.target, str)
    return _can_predict(model) and all(
        _can_stand_in(entry, model, data) or _can_predict(read_entry(kind, data, entry))
        for entry in front
    )


def _can_stand_in(entry: Result, model: StoredModel, data: Json) -> bool:
    """Most entries only replace a sound model's formula, and any formula of its columns runs."""
    if type(model) is not StoredFormula or entry.model.keys() != {"expression"}:
        return False
    names, domain, expression = model.frame.encoding.names, model.domain, entry.model["expression"]
    return (
        data.get("expression", expression) != expression
        and (domain is None or (domain.shape, domain.dtype) == ((len(names), 2), float))
        and list(Formula.from_json(expression).columns) == names
    )


def _can_predict(model: StoredModel) -> bool:
    encoding, link = model.frame.encoding, model.frame.link
    _check_fields(link)
    if not all(map(_is_sound, encoding.features)):
        return False
    if not isinstance(model, ReadableModel):
        return True
    if any(list(formula.columns) != encoding.names for formula in model.formulas):
        return False
    with np.errstate(all="ignore"):
        blank = np.full(1, np.nan)
        row = encoding.apply([Column(feature.name, "number", blank) for feature in encoding.inputs])
        link.prediction(output := model.output(row))
        link.forecast(output)
        model.doubtful_rows(row)
    model.python()
    if isinstance(model, StoredFormula):
        _check_type([rival.name for rival in model.rivals], list[str | None])
        if model.noise:
            _check_fields(model.noise)
        for curve in filter(None, [model.curve, *(rival.curve for rival in model.rivals)]):
            _check_fields(curve.noise)
            _check_type(curve.name, str | None)
            curve.errors(row)
            for group in curve.per_group.groups if curve.per_group else ():
                curve.of_group(group).errors(row)
    return True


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
        from gpq.service.radiotherapy._images import pair_of, pair_snapshot  # takes 0.7 s

        if pair_snapshot(*pair_of(snapshot)).key != snapshot.key:
            raise GpqError("A pair of images does not match its key.")
        return
    check_packed(snapshot, MAX_FILE_BYTES if kind in TASKS else _MOST_CASE_BYTES)
    if kind in TASKS:
        Dataset.from_snapshot(snapshot)


def _check_fields(record: Any) -> None:
    _check_type(record, type(record))


def _check_type(value: Any, kind: Any) -> None:
    _adapter(kind).validate_json(_finite_json(value), strict=True)


def _decoded(text: str, kind: Any) -> Any:
    if not isinstance(value := from_json(text), kind):
        raise TypeError(kind)
    _finite_json(value)
    return value


def _finite_json(value: Any) -> bytes:
    """Ten times as fast as `json`, which is only asked whether such a word is a number."""
    text = to_json(value, inf_nan_mode="constants")
    if b"NaN" in text or b"Infinity" in text:
        json.dumps(json.loads(text), allow_nan=False)
    return text
