"""From a formula that a search found to the one that a scientist would write."""

import math

import numpy as np

from gpq.engine.expression._arranging import arranged
from gpq.engine.expression._program import Column, Node, Program, fold, run
from gpq.engine.symbolic.laws._constants import ConstantFit
from gpq.engine.symbolic.laws._dimensions import TableUnits
from gpq.engine.symbolic.laws._misfit import Residuals
from gpq.engine.symbolic.laws._round_numbers import (
    exponent_places,
    free_nats,
    likeliest_round,
    round_nats,
)

_SIGN_ROWS = 256  # on which rewriting reads signs and is checked
_SPARE_NODES = 3  # that the usual way to write a formula may take
_PASSES = 3  # a constant that is snapped may let terms merge, which brings new constants
_FARTHEST_SNAP = 3.0  # standard errors
_REFITTING_STEPS = 8  # from close by

# The nats that name a node. They also have to exceed what a search can gain from noise with it.
_ARITHMETIC_NATS, _FUNCTION_NATS, _CONSTANT_NATS, _COLUMN_NATS = 1.5, 3.0, 1.0, 0.5
_ARITHMETIC = {"add", "sub", "mul", "div", "square", "pow", "neg"}
_TERM_NATS = 3 * _ARITHMETIC_NATS  # the least that a constant of 0 takes with it


def with_free_constants(program: Program, X: np.ndarray, misfit: Residuals) -> ConstantFit:
    """All are free but the round ones."""
    exponents = exponent_places(program)
    free = tuple(
        (place,)
        for place, node in enumerate(program)
        if isinstance(node, float) and round_nats(node, place in exponents) is None
    )
    return ConstantFit(program, free, X, misfit)


def refined(
    program: Program,
    X: np.ndarray,
    misfit: Residuals,
    n_rows: float,
    units: TableUnits | None = None,
) -> ConstantFit:
    """Rearranged, fitted, and with constants snapped wherever that shortens its description."""
    fit = with_free_constants(tidied(_uncapped(program, X), X), X, misfit).polished()
    for _ in range(_PASSES if fit.error < math.inf else 0):
        unsnapped = fit
        while snapped := _with_one_snapped(fit, n_rows, units):
            fit = snapped
        if fit is unsnapped or (tidy := tidied(fit.program, X)) == fit.program:
            break
        fit = with_free_constants(tidy, X, misfit)
    return fit


def tidied(program: Program, X: np.ndarray, *, is_hasty: bool = False) -> Program:
    return arranged(program, X[:_SIGN_ROWS], spare_nodes=_SPARE_NODES, is_hasty=is_hasty)


def _uncapped(program: Program, X: np.ndarray) -> Program:
    """Without any min or max that only kept it defined beyond the data."""

    def visit(node: Node, *operands: Program) -> Program:
        own = (node, *(inner for operand in operands for inner in operand))
        capped = operands if node in ("min", "max") else ()
        return next((part for part in capped if np.array_equal(run(part, X), run(own, X))), own)

    return fold(program, visit)


def description(fit: ConstantFit, n_rows: float) -> float:
    """The nats that name the formula, with each free constant as precise as the rows make it."""
    exponents, free = exponent_places(fit.program), {places[0] for places in fit.free}
    nats = len(free) * math.log(4)
    for place, node in enumerate(fit.program):
        if isinstance(node, Column):
            nats += _COLUMN_NATS + math.log(fit.X.shape[1])
        elif isinstance(node, str):
            nats += _ARITHMETIC_NATS if node in _ARITHMETIC else _FUNCTION_NATS
        else:
            nats += _CONSTANT_NATS + (
                (place not in free and round_nats(node, place in exponents)) or 0
            )
    precisions = np.linalg.eigvalsh(fit.information) / fit.variance * n_rows / len(fit.X)
    return nats + float(np.log1p(precisions.clip(0)).sum()) / 2


def _with_one_snapped(
    fit: ConstantFit, n_rows: float, units: TableUnits | None
) -> ConstantFit | None:
    """The surest snap first. Each is confirmed by fitting the other constants again."""
    if not fit.free:
        return None
    for k, output in enumerate(fit.outputs(fit.values * (1 - np.eye(len(fit.free))))):
        if fit.misfit.error(output) <= fit.error:  # too small to have a standard error
            return fit.at(np.where(np.arange(len(fit.free)) == k, 0.0, fit.values), fixing=k)
    exponents, offers = exponent_places(fit.program), []
    # A constant with a unit is round only by accident.
    own_units = units.by_dimension(fit.program, fit.free).units if units else [""] * len(fit.free)
    errors = fit.standard_errors * math.sqrt(len(fit.X) / n_rows)
    for k, (value, error) in enumerate(zip(fit.values.tolist(), errors.tolist(), strict=True)):
        is_exponent = fit.free[k][0] in exponents
        nearest, cost = likeliest_round(value, error, is_exponent)
        cost -= 2 * _ARITHMETIC_NATS * (abs(nearest) == 1)  # it is not printed
        for rounded, nats in [(nearest, cost), (0.0, -_TERM_NATS)][bool(own_units[k]) :]:
            saving = free_nats(value, error, is_exponent) - nats
            distance = min(abs(rounded - value) / max(error, 1e-300), 1e100)
            if distance**2 / 2 < saving and (distance < _FARTHEST_SNAP or not rounded):
                offers.append((saving - distance**2 / 2, saving, k, rounded))
    for _, saving, k, rounded in sorted(offers, reverse=True):
        only_it = np.where(np.arange(len(errors)) == k, rounded, fit.values)
        starts = (fit.at(values, fixing=k) for values in (fit.expected_given(k, rounded), only_it))
        snapped = min(starts, key=lambda start: start.error).polished(_REFITTING_STEPS)
        if (n_rows - len(fit.free)) / 2 * math.log(snapped.error / fit.error) < saving:
            return snapped
    return None
