"""A model's inputs in words: their valid values, and what fills their gaps."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from gpq.service._text import some
from gpq.service.models._model import ReadableModel
from gpq.service.study._encoding import Feature, Fill

INPUT_HEADER = ("column", "valid values", "if missing")


def describe_inputs(model: ReadableModel) -> list[tuple[str, str, str]]:
    """A row under `INPUT_HEADER` for each column. Valid values are those of the training rows."""
    encoding, used = model.frame.encoding, defaultdict(set)
    for origin in map(encoding.origin, model.variables):
        for position in origin.inputs:
            used[position].add(origin.level)
    rows = []
    for position in sorted(used):
        feature = encoding.inputs[position]
        typical = repr(feature.typical_cell) if feature.levels else f"{feature.typical:.10g}"
        fill = typical if encoding.impute else "no prediction"
        own = [f for f in encoding.fills if position in encoding.origin(f.column).inputs]
        if own:
            fill = "; ".join(_fill_text(f, encoding.names) for f in own)
            is_used = any(position in encoding.inputs_of(f.predictors) for f in encoding.fills)
            fill += f" ({typical} in the equations of other gaps)" * is_used
        rows.append((feature.name, valid_values(feature, used[position]), fill))
    if exposure := model.frame.link.exposure:
        rows.append((exposure, "0 or more (the exposure)", "no prediction"))
    return rows


def _fill_text(fill: Fill, names: Sequence[str]) -> str:
    if not fill.predictors:
        return f"{names[fill.column]} = {fill.of(np.empty((1, 0)))[0]:.10g}"
    terms = zip(fill.weights, fill.predictors, strict=True)
    total = "".join(f" {'+-'[w < 0]} {abs(w):g}*{names[at]}" for w, at in terms)
    limits = f"within {fill.low:.10g} to {fill.high:.10g}"
    if fill.values:
        limits = f"rounded to {some([f'{value:g}' for value in fill.values], ' or', 10)}"
    total = f"{fill.intercept:.10g}{total}"
    return f"{names[fill.column]} = {f'exp({total})' if fill.is_log else total}, {limits}"


def valid_values(feature: Feature, used: Collection[int | None] = ()) -> str:
    """The categories that are not `used` in a formula are together its reference."""
    if feature.kind == "number":
        return feature.span_text or "not stored"
    if feature.kind != "one_hot":
        return ", ".join(f"{level!r} = {code}" for code, level in enumerate(feature.levels))
    return ", ".join(
        repr(level) + " (reference)" * (code not in used)
        for code, level in enumerate(feature.levels)
    )
