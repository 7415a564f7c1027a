"""The criterion: the length of a description, in nats.

It adds the errors under the noise model, the constants to their precision, and the structure under
a prior that favours what people write. Searches propose candidates. This module ranks them and says
which constants to round. Within its generations, a search steers by the cheaper `complexity_cost`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from gpq.engine._units import TableUnits
from gpq.engine.expression._program import Program, Variable, fold
from gpq.engine.symbolic._measurements import ConstantFit

# The prior on structure: the nats that name a node. They also have to exceed what a search can gain
# from noise with it.
_ARITHMETIC_NATS, _FUNCTION_NATS, _CONSTANT_NATS, _COLUMN_NATS = 1.5, 3.0, 1.0, 0.5
_ARITHMETIC = {"add", "sub", "mul", "div", "square", "pow", "neg"}
_TERM_NATS = 3 * _ARITHMETIC_NATS  # the least that a constant of 0 takes with it
# A formula pays its nats in full up to those of a long law. With 40, laws from few rows were lost.
# With no limit, so was the accuracy of precise approximations.
_LAW_NATS = 60.0
# An approximation's further terms are no surprise, and pay this share: about Akaike's one nat each.
# With 0.3, fits of 25 rows lost 0.02 of R².
_APPROXIMATION_SHARE = 0.05
# On fewer rows, the full price would drop real terms, so it holds only as far as the data look like
# a law. Accuracy and recovery were level from 100 to 500.
_AMPLE_ROWS = 250
_POLE_PENALTY_NATS = 8.0  # added when interval arithmetic cannot rule out a pole: a few nodes
_POLE_RISK = math.log(4)  # an approximation that may have a pole also has to quarter the error
_UNIT_PENALTY_NATS = 5.0  # added for each constant that needs a unit: about two nodes
FEW_CONSTANTS = 2  # a law has no more that are not round
_FEWEST_ROWS = 30  # the least that count, however uneven their residuals
_FARTHEST_ROUNDING = 3.0  # standard errors

# The prior on round numbers: the rarer in laws, the more nats.
_LARGEST_WHOLE = 16
_RARE = 7.0  # π or a root has to be right to about 0.1%, or 0.316 would pass for 1/π
_DECIMAL = 6.0  # two zeros have to follow the last digit
_MOST_DECIMALS = 10


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A formula that a search proposes, with its fit to the sample."""

    fit: ConstantFit
    risk: float = 0.0  # added to the log error, for waves and for straying outside the data
    is_refined: bool = False
    is_exact: bool = False
    is_proven: bool = True  # to be defined on the safe ranges

    @property
    def program(self) -> Program:
        return self.fit.program


def formula_nats(program: Program, n_columns: int, free: set[int], precisions: np.ndarray) -> float:
    """The nats that name a formula, with each constant as precise as the rows make it.

    The constants at the places `free` are fitted, and the others are round. `precisions` are the
    eigenvalues of the information on the fitted ones' relative changes.
    """
    exponents, nats = exponent_places(program), len(free) * math.log(4)
    for place, node in enumerate(program):
        if isinstance(node, Variable):
            nats += _COLUMN_NATS + math.log(n_columns)
        elif isinstance(node, str):
            nats += _ARITHMETIC_NATS if node in _ARITHMETIC else _FUNCTION_NATS
        else:
            of_value = None if place in free else round_nats(node, place in exponents)
            nats += _CONSTANT_NATS + (of_value or 0.0)
    return nats + float(np.log1p(precisions.clip(0)).sum()) / 2


def ranked(
    candidates: Sequence[Candidate], n_rows: float, units: TableUnits | None, law_likeness: float
) -> list[Candidate]:
    """The shortest description first. Exact formulas come before all others, by their size.

    `law_likeness`, from 0 to 1, is how far the prior expects a short law.
    """
    closest = min(candidates, key=lambda candidate: candidate.fit.error)
    n_rows = effective_residuals(closest.fit, n_rows)

    def rank(candidate: Candidate) -> tuple[float, ...]:
        if candidate.is_exact:
            return 0, len(candidate.program), len(candidate.fit.free)
        return 1, _candidate_nats(candidate, n_rows, units, law_likeness)

    return sorted(candidates, key=rank)


def _candidate_nats(
    candidate: Candidate, n_rows: float, units: TableUnits | None, law_likeness: float
) -> float:
    """The length of a message that gives the formula, and then the target with its help."""
    fit, n_free = candidate.fit, len(candidate.fit.free)
    if fit.error == math.inf or not np.isfinite(fit.information).all():
        return math.inf
    precisions = np.linalg.eigvalsh(fit.information) / fit.variance * n_rows / len(fit.X)
    nats = formula_nats(fit.program, fit.X.shape[1], {places[0] for places in fit.free}, precisions)
    risk = candidate.risk
    if not candidate.is_proven:
        nats, risk = nats + _POLE_PENALTY_NATS, risk + _POLE_RISK * (n_free > FEW_CONSTANTS)
    if units:
        nats += _UNIT_PENALTY_NATS * units.by_dimension(fit.program, fit.free).n_breaches
    optimism = math.log(n_rows / max(n_rows - n_free, 1))  # of an error on the fitted rows
    data_nats = n_rows * (fit.loss.value(fit.predictions) + (optimism + risk) / 2)
    strictness = min(law_likeness**2 + n_rows / _AMPLE_ROWS, 1)
    of_a_law = (1 - _APPROXIMATION_SHARE) * strictness * min(nats, _LAW_NATS)
    return data_nats + _APPROXIMATION_SHARE * nats + of_a_law


def effective_residuals(fit: ConstantFit, n_rows: float) -> float:
    """How many of `n_rows` a comparison rests on: few, if a few make most of the error."""
    squares = (fit.loss.residuals(fit.predictions) * fit.trust) ** 2
    squares = squares / (squares.max() or 1.0)
    even = 3 * squares.sum() ** 2 / max(squares @ squares, 1.0)  # normal noise gives all
    return float(min(max(even, _FEWEST_ROWS), n_rows))


def roundings(
    fit: ConstantFit, n_rows: float, units: TableUnits | None
) -> Iterator[tuple[float, int, float]]:
    """The nats saved, a free constant and its round value, for each rounding that should pay.

    The surest comes first. A constant with a unit is round only by accident, so it can only be 0.
    """
    exponents, offers = exponent_places(fit.program), []
    needed = units.by_dimension(fit.program, fit.free).units if units else [""] * len(fit.free)
    errors = fit.standard_errors * math.sqrt(len(fit.X) / n_rows)
    for k, (value, error) in enumerate(zip(fit.values.tolist(), errors.tolist(), strict=True)):
        is_exponent = fit.free[k][0] in exponents
        nearest, cost = _likeliest_round(value, error, is_exponent)
        cost -= 2 * _ARITHMETIC_NATS * (abs(nearest) == 1)  # it is not printed
        for rounded, nats in [(nearest, cost), (0.0, -_TERM_NATS)][bool(needed[k]) :]:
            saving = _free_nats(value, error, is_exponent) - nats
            distance = min(abs(rounded - value) / max(error, 1e-300), 1e100)
            if distance**2 / 2 < saving and (distance < _FARTHEST_ROUNDING or not rounded):
                offers.append((saving - distance**2 / 2, saving, k, rounded))
    return (offer[1:] for offer in sorted(offers, reverse=True))


def _coefficients() -> dict[float, float]:
    ratios = {Fraction(p, q) for p in range(1, 33) for q in range(1, 33) if min(p, q) <= 5}
    nats = {}
    for irrational, extra in (math.pi, 0), (math.pi**2, 2):
        for ratio in ratios:
            for power in 1, -1:
                cost = _RARE + extra + math.log(ratio.numerator * ratio.denominator)
                nats[ratio.numerator * irrational**power / ratio.denominator] = cost
    for square in 2, 3, math.pi, 2 * math.pi:
        nats |= dict.fromkeys((math.sqrt(square), 1 / math.sqrt(square)), _RARE + 1)
    for ratio in ratios:
        nats[float(ratio)] = _RARE + math.log(ratio.numerator * ratio.denominator) / 2
    for whole in range(1, _LARGEST_WHOLE + 1):
        nats[whole + 0.5] = 5.0 + math.log(whole)
        nats[1 / whole] = 2.5 + 1.5 * math.log(whole)
        nats[float(whole)] = 2.0 + 1.5 * math.log(whole)
    return nats


def _exponents() -> dict[float, float]:
    costs = {3: 4.5, 4: 3.0, 2: 2.0, 1: 0.5}  # by denominator
    return {p / q: cost + 0.3 * p / q for q, cost in costs.items() for p in range(1, 12 * q + 1)}


_TABLES = {
    is_exponent: (np.array(list(table)), np.array(list(table.values())))
    for is_exponent, table in ((False, _coefficients()), (True, _exponents()))
}


def exponent_places(program: Program) -> set[int]:
    places: set[int] = set()
    position = len(program)

    def visit(node: object, *operands: int) -> int:
        nonlocal position
        position -= 1
        if node == "pow" and isinstance(program[operands[1]], float):
            places.add(operands[1])
        return position

    fold(program, visit)
    return places


def round_nats(value: float, is_exponent: bool) -> float | None:
    """None unless it is a round number."""
    values, nats = _TABLES[is_exponent]
    matches = np.abs(values - abs(value)) <= 1e-14 * abs(value)
    return float(nats[matches].min()) if matches.any() else None if value else 0.0


def _likeliest_round(value: float, error: float, is_exponent: bool) -> tuple[float, float]:
    """The round number that best explains an estimate, and the nats that it takes to name."""
    values, nats = _TABLES[is_exponent]
    digits = np.arange(1, _MOST_DECIMALS + 1)
    values = np.r_[values, [float(f"{abs(value):.{count}g}") for count in digits]]
    nats = np.r_[nats, _DECIMAL + math.log(10) * digits]
    with np.errstate(all="ignore"):
        best = (nats + ((values - abs(value)) / error) ** 2 / 2).argmin()
    return math.copysign(values[best], value), float(nats[best])


def _free_nats(value: float, error: float, is_exponent: bool) -> float:
    """To give a number to its precision: an exponent lies within a few, and others in decades."""
    span = 1.6 if is_exponent else 4 * abs(value)
    return math.log(max(span / max(error, 1e-300), 4.0))
