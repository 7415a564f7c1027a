"""A law's fit and a formula's rivals as stored: without the columns, which the model names once."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpq.engine._curve_fit import Constant, CurveFit, Group, PerGroup, Rival
from gpq.engine.expression._formula import Formula
from gpq.service._records import Json, strict


def curve_json(curve: CurveFit | None) -> Json:
    """The keys that a model, a member of its front or a rival gains if it is a law."""
    if curve is None:
        return {}
    data = curve.to_json()
    n_columns = len(curve.form.columns) - len(curve.loadings)
    data["form"]["columns"] = data["form"]["columns"][n_columns:]
    # This root depends on the covariance alone, so no single row's influence can be read from it.
    root = np.linalg.qr(curve.loadings.T).R.T if curve.loadings.size else curve.loadings
    data["loadings"] = [list(map(strict, row)) for row in root.tolist()]
    data["log_likelihood"] = strict(curve.log_likelihood)
    if curve.per_group:
        data["per_group"] = _per_group_json(curve.per_group)
    return {"constants": data.pop("constants"), "curve": data}


def read_curve(data: Json, columns: Sequence[str]) -> CurveFit | None:
    if not (curve := data.get("curve")):
        return None
    form = {**curve["form"], "columns": [*columns, *curve["form"]["columns"]]}
    unknown = {"log_likelihood": math.nan} if curve["log_likelihood"] is None else {}
    fit = CurveFit.from_json({**curve, **unknown, "form": form, "constants": data["constants"]})
    return (
        replace(fit, per_group=_read_per_group(curve["per_group"])) if "per_group" in curve else fit
    )


def _per_group_json(found: PerGroup) -> Json:
    """A group's label is its position among the dataset's groups."""
    groups = [
        {
            **vars(g),
            "constants": [c.to_json() for c in g.constants],
            "loadings": g.loadings.tolist(),
        }
        for g in found.groups
    ]
    roots = {"scatter": found.scatter.tolist(), "spread": found.spread.tolist()}
    return {**vars(found), "positions": list(found.positions), "groups": groups, **roots}


def _read_per_group(data: Json) -> PerGroup:
    groups = tuple(
        Group(
            label=int(group["label"]),
            n_rows=int(group["n_rows"]),
            constants=tuple(map(Constant.from_json, group["constants"])),
            loadings=np.array(group["loadings"], np.float64),
            is_in_mean=bool(group["is_in_mean"]),
            n_outliers=int(group.get("n_outliers", 0)),
        )
        for group in data["groups"]
    )
    shape = (len(data["positions"]),) * 2
    return PerGroup(
        positions=tuple(map(int, data["positions"])),
        groups=groups,
        n_in_mean=int(data["n_in_mean"]),
        n_fitted=int(data["n_fitted"]),
        scatter=np.array(data["scatter"], np.float64).reshape(shape),
        spread=np.array(data["spread"], np.float64).reshape(shape),
    )


def formulas_in(expression: Formula | tuple[Formula, ...]) -> tuple[Formula, ...]:
    """An estimator of more than two classes has a tuple."""
    return expression if isinstance(expression, tuple) else (expression,)


def rival_json(rival: Rival) -> Json:
    parts = [{**formula.to_json(), "columns": []} for formula in formulas_in(rival.expression)]
    return {"formulas": parts, "name": rival.name, "nats": rival.nats, **curve_json(rival.curve)}


def read_rival(data: Json, columns: Sequence[str]) -> Rival:
    parts = tuple(Formula.from_json({**part, "columns": columns}) for part in data["formulas"])
    return Rival(
        expression=parts if parts[1:] else parts[0],
        name=data["name"],
        nats=float(data["nats"]),
        curve=read_curve(data, columns),
    )
