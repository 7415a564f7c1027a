"""From a formula that a search found to the one that a scientist would write."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gpq.engine._units import TableUnits
from gpq.engine.expression._arranging import arranged
from gpq.engine.expression._program import (
    Node,
    Program,
    is_column,
    run,
    subtree,
    summands,
    weighted,
)
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows
from gpq.engine.symbolic._law_prior import (
    ABSOLUTE_ZEROS,
    ARITHMETIC_NATS,
    exponent_bases,
    free_nats,
    likeliest_round,
    round_nats,
)
from gpq.engine.symbolic._terms import uncapped

OFF_ROUND = 1 + 2**-30  # keeps a number off the round ones, so that it is fitted
_EXPONENTS = {"square": 2.0, "sqrt": 0.5}
_SUMS, _PRODUCTS = ("add", "sub"), ("mul", "div", "neg")
_SIGN_ROWS = 256  # on which rewriting reads signs and is checked
_SPARE_NODES = 3  # that the usual way to write a formula may take
_PASSES = 3  # a constant that is rounded may let terms merge, which brings new constants
_REFITTING_SWEEPS = 16  # from close by
_TERM_NATS = 3 * ARITHMETIC_NATS  # the least that a constant of 0 takes with it
_FARTHEST_ROUNDING = 3.0  # standard errors
_HARDLY, _FEWEST_TO_TELL = 0.05, 12  # a share of a term's largest value; rows


def with_free_constants(program: Program, rows: FitRows) -> ConstantFit:
    """All are free but the round ones."""
    exponents = exponent_bases(program)
    free = tuple(
        (place,)
        for place, node in enumerate(program)
        if isinstance(node, float) and round_nats(node, place in exponents) is None
    )
    return ConstantFit(program, free, rows)


def refined(
    program: Program,
    rows: FitRows,
    n_rows: float,
    units: TableUnits | None = None,
    *,
    is_hasty: bool = False,
) -> ConstantFit:
    """Rearranged, fitted, and with constants rounded wherever that shortens its description."""
    if "min" in program or "max" in program:
        program = uncapped(program, rows.X, range(1))
    fit = with_free_constants(tidied(program, rows.X, is_hasty=is_hasty), rows).polished()
    for _ in range(_PASSES if fit.is_sound else 0):
        before = fit
        while rounder := _with_one_rounded(fit, n_rows, units):
            fit = rounder
        if fit is before or (tidy := tidied(fit.program, rows.X, is_hasty=is_hasty)) == fit.program:
            break
        fit = with_free_constants(tidy, rows).polished()
    return fit


def tidied(program: Program, X: np.ndarray, *, is_hasty: bool = False) -> Program:
    return arranged(program, X[:_SIGN_ROWS], spare_nodes=_SPARE_NODES, is_hasty=is_hasty)


def _with_one_rounded(
    fit: ConstantFit, n_rows: float, units: TableUnits | None
) -> ConstantFit | None:
    """The surest rounding comes first. Each is confirmed by fitting the other constants again."""
    if not (fit.free and fit.is_sound):
        return None
    for saving, k, rounded in _roundings(fit, n_rows, units):
        only_it = np.where(np.arange(len(fit.free)) == k, rounded, fit.values)
        for values in fit.expected_given(k, rounded), only_it:
            rounder = fit.at(values, fixing=k).polished(_REFITTING_SWEEPS)
            if max(n_rows - len(fit.free), 1) / 2 * math.log(rounder.error / fit.error) < saving:
                return rounder
    return None


def _roundings(
    fit: ConstantFit, n_rows: float, units: TableUnits | None
) -> Iterator[tuple[float, int, float]]:
    """The nats saved, a free constant and its round value, for each rounding that should pay.

    The surest comes first. A constant with a unit is round only by accident, so it can only be 0.
    """
    exponents, offers = exponent_bases(fit.program), []
    needed = units.by_dimension(fit.program, fit.free).units if units else [""] * len(fit.free)
    errors = fit.standard_errors * math.sqrt(len(fit.X) / n_rows)
    for k, (value, error) in enumerate(zip(fit.values.tolist(), errors.tolist(), strict=True)):
        is_exponent = fit.free[k][0] in exponents
        nearest, cost = likeliest_round(value, error, is_exponent)
        cost -= 2 * ARITHMETIC_NATS * (abs(nearest) == 1)  # it is not printed
        for rounded, nats in [(nearest, cost), (0.0, -_TERM_NATS)][bool(needed[k]) :]:
            saving = free_nats(value, error, is_exponent) - nats
            distance = min(abs(rounded - value) / max(error, 1e-300), 1e100)
            if distance**2 / 2 < saving and (distance < _FARTHEST_ROUNDING or not rounded):
                offers.append((saving - distance**2 / 2, saving, k, rounded))
    return (offer[1:] for offer in sorted(offers, reverse=True))


def has_term_for_two_rows(fit: ConstantFit) -> bool:
    """Whether a min or a max, or one of several terms, acts on hardly any further rows."""
    if len(fit.X) < _FEWEST_TO_TELL:
        return False
    terms = [run(part, fit.X) for part in summands(fit.program) if any(map(is_column, part))]
    for values in terms if terms[1:] else ():
        sizes = np.sort(np.abs(values - np.median(values)) * fit.loss.linear_roots)
        if math.hypot(*sizes[:-2]) < _HARDLY * sizes[-1]:
            return True
    return uncapped(fit.program, fit.X, range(1, 3)) != fit.program


def bends_for_an_end_row(fit: ConstantFit) -> bool:
    """Whether a term, at any depth, acts only on a row at the end of a range and on one more."""
    program, X = fit.program, fit.X
    if fit.rows.n_rows < _FEWEST_TO_TELL:
        return False
    values, effects = fit.rows.solve(program, fit.free, fit.values[None], 1, keeps_tape=True).tape
    is_end = (X.min(axis=0) == X) | (X.max(axis=0) == X)
    is_end = (is_end & (is_end.sum(axis=0) <= 2)).any(axis=1)
    for place in (place for place, node in enumerate(program) if node in _SUMS):
        for term in place + 1, place + 1 + len(subtree(program, place + 1)):
            with np.errstate(all="ignore"):
                sizes = np.abs(values[term] * effects[term])
            *rest, _, most = np.sort(sizes).tolist()
            if is_end[sizes.argmax()] and math.hypot(*rest) < _HARDLY * most:
                return True
    return False


def estimated_powers(program: Program, X: np.ndarray) -> tuple[int, ...]:
    """The places of the powers whose exponent could be any number, as their base is positive."""
    powers = (place for place, node in enumerate(program) if node in _EXPONENTS)
    places = sorted([*powers, *(base - 1 for base in exponent_bases(program).values())])
    return tuple(place for place in places if run(subtree(program, place + 1), X).min() >= 0)


def with_exponents(program: Program, powers: Sequence[int]) -> tuple[Program, list[int]]:
    """With `pow` for the squares and roots at these places, and where each node has moved to."""
    nodes, moved, pending = list[Node](), list[int](), list[tuple[int, float]]()
    for place, node in enumerate(program):
        if isinstance(node, str) and node in _EXPONENTS and place in powers:
            pending.append((place + len(subtree(program, place)), _EXPONENTS[node]))
            node = "pow"
        moved.append(len(nodes))
        nodes.append(node)
        while pending and pending[-1][0] == place + 1:
            nodes.append(pending.pop()[1])
    return tuple(nodes), moved


def loosened(program: Program) -> Program:
    """With a weight on every term, but the first of a sum that is itself weighted."""

    def total(part: Program, has_scale: bool) -> Program:
        if part[0] in _SUMS:
            left = subtree(part, 1)
            return part[0], *total(left, has_scale), *total(part[1 + len(left) :], False)
        return factors(part) if has_scale else weighted(1.0, factors(part))

    def factors(part: Program) -> Program:
        if not isinstance(node := part[0], str):
            return part
        if node in _SUMS:
            return total(part, True)
        left = subtree(part, 1)
        right = part[1 + len(left) :]
        if node in (*_PRODUCTS, "square", "sqrt", "log", "abs"):
            return node, *factors(left), *(right and factors(right))
        first = factors(left) if node == "pow" else total(left, False)
        return node, *first, *(right and total(right, False))

    return total(program, False)


def loose_fit(program: Program, rows: FitRows) -> ConstantFit:
    """With every number free but the round exponents, and the 0 of a hinge."""
    exponents = exponent_bases(program)
    free = tuple(
        (place,)
        for place, node in enumerate(program)
        if isinstance(node, float)
        and node not in (0, *ABSOLUTE_ZEROS)
        and (place not in exponents or round_nats(node, True) is None)
    )
    return ConstantFit(program, free, rows)


def unrounded(program: Program, X: np.ndarray) -> Program:
    """So that `refined` decides afresh on each weight and exponent."""
    program = loosened(program)
    program = with_exponents(program, estimated_powers(program, X))[0]
    powers = estimated_powers(program, X)
    closed = {place for place, base in exponent_bases(program).items() if base - 1 not in powers}
    return tuple(
        node * OFF_ROUND
        if isinstance(node, float) and place not in closed and node not in ABSOLUTE_ZEROS
        else node
        for place, node in enumerate(program)
    )
