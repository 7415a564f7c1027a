"""The criterion: the length of a description, in nats.

It adds the errors under the noise model, the constants to their precision, and the structure under
a prior that favours what people write. Searches propose candidates. This module ranks them and says
which constants to round. Within its generations, a search steers by the cheaper `complexity_cost`.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from gpq.engine._units import TableUnits
from gpq.engine.expression._program import (
    Node,
    Program,
    Variable,
    fold,
    is_column,
    summands,
    without_scaling,
)
from gpq.engine.likelihoods._families import RelativeResiduals
from gpq.engine.symbolic._grammar import Grammar, Term
from gpq.engine.symbolic._measurements import ConstantFit

# The prior on a sum of terms. The cohorts of docs/benchmarks.md guided it, and
# benchmarks/outcomes.py measures what follows from it.
#
# A weight costs what it gains on noise, and more for each e-fold of signal: from Akaike's price
# among weak effects, which pay together, towards Schwarz's among strong ones.
_WEIGHT_NATS, _WEIGHT_GROWTH, _LEAST_SIGNAL = 0.4, 0.3, 10.0
_FURTHER_CLASS_NATS = 0.8
_FIRST_TERM_NATS = 2.5  # with this, a table of noise gives a constant nine times in ten or more
# Under so weak a signal the rows cannot tell which predictors matter, and a sum of all is favoured.
_WEAK_SIGNAL, _ALL_PREDICTORS_NATS = 30.0, 2.5
# On the nats that name the predictors, unless many weak effects show. With 1, weak effects in 3
# of 20 columns let over one of the others in.
_SPARSE_FACTOR = 1.6
_REUSE_SHARE = 0.7  # of the nats that say which predictor a further term is made of
_SEARCHED_OPERATOR_NATS, _SEARCHED_CONSTANT_NATS = 0.8, 1.7
# Once free forms have paid so much, the table is known to hold such, and more pay only a share.
_STRICT_NATS, _LENIENT_SHARE = 20.0, 0.3
_FREE_FORM_NATS, _LOG_LINEAR_NATS = 5.0, 1.0
_FEW_ROWS = 30  # with so many a shape costs twice as much, as one odd row can carry it
_ENOUGH_ROWS = 30  # to carry a term at no cost. With none needed, Boston lost 0.04 of R²
_NEGATIVE_NATS = 4.0
# Enough rows would make any gain worth its nats. A node, a free form and a negative value therefore
# also cost these shares of what the formula gains, which counts up to so many nats for each row.
_NODE_SHARE, _FREE_FORM_SHARE, _NEGATIVE_SHARE, _MOST_GAIN_OF_A_ROW = 0.0009, 0.05, 0.1, 0.25

RIVAL_NATS = 7.0  # a formula that is further behind has odds of under 1 in 1,000
MOST_RIVALS = 5


# The prior on a law: the nats that name a node. They also have to exceed what a search can gain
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
LAW_LIKE = 32  # nodes, at most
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
    is_negative: bool = False  # somewhere, although the target is positive

    @property
    def program(self) -> Program:
        return self.fit.program

    @property
    def is_law(self) -> bool:
        return self.is_exact or (self.is_refined and len(self.program) <= LAW_LIKE)


def weight_nats(signal: float) -> float:
    """What a weight costs, in a table of which the best sum explains so many nats."""
    return _WEIGHT_NATS + _WEIGHT_GROWTH * math.log(max(signal / _LEAST_SIGNAL, 1))


def sum_nats(
    terms: Sequence[Term], signal: float, n_rows: float, grammar: Grammar, width: int = 1
) -> float:
    """The nats that name a sum of terms, each with `width` weights."""
    material = min(signal, _MOST_GAIN_OF_A_ROW * n_rows)
    nats = len(terms) * (weight_nats(signal) + (width - 1) * _FURTHER_CLASS_NATS)
    nats += _NODE_SHARE * material * sum(term.size for term in terms)
    nats += _FIRST_TERM_NATS * bool(terms) + sum(term.nats for term in terms if not term.factors)
    nats += _predictor_nats(terms, grammar, signal)
    nats += _form_nats(terms, grammar) * (1 + _FEW_ROWS / n_rows)
    free = _free_nodes(terms, grammar)
    if free:
        nats += grammar.is_preferred * (_FREE_FORM_NATS + _FREE_FORM_SHARE * material)
    if grammar.gap_shares and terms:
        # Imputed values repeat what the known ones show by chance, so noise gains that much more.
        gaps = [max((grammar.gap_shares.get(j, 0) for j in t.columns), default=0) for t in terms]
        nats *= sum(1 / (1 - share) for share in gaps) / len(terms)
    # Fitted numbers leave fewer rows to judge by, as in the corrected AIC.
    unspent = n_rows - 2 - len(terms) - sum(isinstance(node, float) for node in free)
    return nats * n_rows / unspent if unspent > 0 else math.inf if terms else 0.0


def searched_nats(terms: Sequence[Term], signal: float, grammar: Grammar) -> float:
    """The part that says which terms they are."""
    return _predictor_nats(terms, grammar, signal) + _form_nats(terms, grammar)


def _form_nats(terms: Sequence[Term], grammar: Grammar) -> float:
    vocabulary, free = grammar.vocabulary, _free_nodes(terms, grammar)
    nats = sum(_plain_nats(term, grammar) for term in terms if term.factors)
    n_columns, n_operators = sum(map(is_column, free)), sum(isinstance(node, str) for node in free)
    of_forms = n_columns * math.log(grammar.n_predictors + 1)
    of_forms += vocabulary.cost_of(free) * _SEARCHED_OPERATOR_NATS
    of_forms += (len(free) - n_columns - n_operators) * _SEARCHED_CONSTANT_NATS
    return nats + of_forms - (1 - _LENIENT_SHARE) * max(of_forms - _STRICT_NATS, 0)


def _free_nodes(terms: Sequence[Term], grammar: Grammar) -> list[Node]:
    """Those of the free forms, where an operator of the user's is one node."""
    forms = (grammar.vocabulary.folded(term.program) for term in terms if not term.factors)
    return [node for form in forms for node in form]


def _plain_nats(term: Term, grammar: Grammar) -> float:
    """Its shape's prior already has each operator at an ordinary cost."""
    if not (costs := grammar.vocabulary.costs):
        return term.nats
    extra = sum(costs.get(node, 1.0) - 1 for node in term.program if isinstance(node, str))
    return max(term.nats + extra * _SEARCHED_OPERATOR_NATS, 0.0)


def concentration_nats(concentrations: np.ndarray, n_rows: float) -> np.ndarray:
    """Of terms whose own part rests on 1/concentration rows, as new rows beside those stray."""
    return n_rows / 2 * np.maximum(concentrations - 1 / _ENOUGH_ROWS, 0)


def negative_nats(n_rows: float) -> float:
    """Of a formula that is not positive, although its target is: about 5% of its error."""
    return _NEGATIVE_NATS + _NEGATIVE_SHARE * _MOST_GAIN_OF_A_ROW * n_rows


def _predictor_nats(terms: Sequence[Term], grammar: Grammar, signal: float) -> float:
    """To say which predictors the plain terms have, and which of their categories.

    The share of predictors that matter is not known, so each costs less the more are in.
    """
    of_column, n_uses = grammar.predictors, 0
    used, alone, n_categories = set[int](), set[int](), Counter[int]()
    for term in terms:
        predictors = [of_column[j] for j in term.columns] if term.factors else []
        used.update(predictors)
        if len(term.program) == 1 and predictors[0] in grammar.categories:
            n_categories.update(predictors)
        elif len(predictors) == 1 and predictors[0] not in alone:
            alone.update(predictors)
        else:
            n_uses += len(predictors)
    n_all = grammar.n_predictors
    nats = sum(max(math.log((n_all - k) / (k + 1)), 0) for k in range(len(used)))
    nats *= _SPARSE_FACTOR * grammar.sparsity
    if len(used) == n_all > 1:
        nats -= min(_ALL_PREDICTORS_NATS * max(1 - signal / _WEAK_SIGNAL, 0), nats)
    for first, count in n_categories.items():
        if count < (n_others := len(grammar.categories[first])):
            nats += math.log(math.comb(n_others + 1, count))
    return nats + _REUSE_SHARE * n_uses * math.log(max(len(used), 2))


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
    candidates: Sequence[Candidate],
    n_rows: float,
    units: TableUnits | None,
    law_likeness: float,
    grammar: Grammar,
) -> list[Candidate]:
    """The shortest description first. Exact formulas come before all others, by their size.

    `law_likeness`, from 0 to 1, is how far the prior expects a short law.
    """
    closest = min(candidates, key=lambda candidate: candidate.fit.error)
    n_rows = effective_residuals(closest.fit, n_rows)
    signal = max(-n_rows * closest.fit.loss.value(closest.fit.predictions), 0)

    def rank(candidate: Candidate) -> tuple[float, ...]:
        if candidate.is_exact:
            return 0, len(candidate.program), len(candidate.fit.free)
        return 1, _candidate_nats(candidate, n_rows, signal, units, law_likeness, grammar)

    return sorted(candidates, key=rank)


def _candidate_nats(
    candidate: Candidate,
    n_rows: float,
    signal: float,
    units: TableUnits | None,
    law_likeness: float,
    grammar: Grammar,
) -> float:
    """The length of a message that gives the formula, and then the target with its help."""
    fit, n_free = candidate.fit, len(candidate.fit.free)
    if fit.error == math.inf or n_free >= len(fit.X) or not np.isfinite(fit.information).all():
        return math.inf
    precisions = np.linalg.eigvalsh(fit.information) / fit.variance * n_rows / len(fit.X)
    nats = formula_nats(fit.program, fit.X.shape[1], {places[0] for places in fit.free}, precisions)
    risk = candidate.risk
    if not candidate.is_proven:
        nats, risk = nats + _POLE_PENALTY_NATS, risk + _POLE_RISK * (n_free > FEW_CONSTANTS)
    if units:
        nats += _UNIT_PENALTY_NATS * units.by_dimension(fit.program, fit.free).n_breaches
    optimism = math.log(n_rows / max(n_rows - n_free, 1))  # of an error on the fitted rows
    gain = -n_rows * fit.loss.value(fit.predictions)
    may_be_law = law_likeness > 0 or isinstance(fit.loss, RelativeResiduals)
    strictness = may_be_law * min(law_likeness**2 + n_rows / _AMPLE_ROWS, 1)
    price = (1 - _APPROXIMATION_SHARE) * strictness * min(nats, _LAW_NATS)
    price += law_likeness * (_APPROXIMATION_SHARE * nats + n_rows * optimism / 2)
    if law_likeness < 1:
        inner = without_scaling(fit.program)
        is_log_linear = inner[:1] == ("exp",)
        parts = summands(inner[1:] if is_log_linear else fit.program)
        parts = [part for part in parts if any(map(is_column, part))]
        of_a_sum = sum_nats(list(map(grammar.term, parts)), signal, n_rows, grammar)
        of_a_sum += _LOG_LINEAR_NATS * is_log_linear
        price += (1 - law_likeness) * (of_a_sum + candidate.is_negative * negative_nats(n_rows))
    return price + n_rows * risk / 2 - gain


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
