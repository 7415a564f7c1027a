"""The criterion: the length of a description, in nats.

It adds the errors under the noise model, the constants to their precision, and the structure under
a prior that favours what people write. Searches propose candidates. This module ranks them.
Within its generations, a search steers by the cheaper `complexity_cost`.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter, itemgetter

import numpy as np

from gpq.engine.expression._program import (
    Node,
    Program,
    Variable,
    is_column,
    simplified,
    summands,
    without_scaling,
)
from gpq.engine.likelihoods._families import RelativeResiduals
from gpq.engine.symbolic._constant_fit import ConstantFit
from gpq.engine.symbolic._grammar import Grammar, Term
from gpq.engine.symbolic._law_prior import FITTED_NATS, number_nats
from gpq.engine.symbolic._measurements import Measurements
from gpq.engine.symbolic._named_search import Naming
from gpq.engine.symbolic._risks import EXACT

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


# Unless the data look like a law, a formula pays its nats in full only up to those of a long law.
# With 40, laws from few rows were lost. With no limit, so was the accuracy of approximations.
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
_IDLE_WAVE_NATS = 8.0
LAW_LIKE = 32  # nodes, at most
FEW_CONSTANTS = 2  # a law has no more that are not round
_ROWS_PER_CONSTANT = 4  # that a searched formula can fit by chance
_CORRELATED = 3.0  # standard errors
_FEWEST_ROWS = 30  # the least that count, however uneven their residuals


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A formula that a search proposes, with its fit to the sample."""

    fit: ConstantFit
    measurements: Measurements  # with the noise model under which it is fitted
    naming: Naming | None = None
    risk: float = 0.0  # added to the log error, for waves and for straying outside the data
    is_refined: bool = False
    is_exact: bool = False
    is_proven: bool = True  # to be defined on the safe ranges
    has_idle_wave: bool = False  # a sine that is a mere curve
    is_negative: bool = False  # somewhere, although the target is positive

    @cached_property
    def program(self) -> Program:
        return simplified(self.fit.program, may_square=False) if self.naming else self.fit.program

    @property
    def is_law(self) -> bool:
        is_short = bool(self.naming) or len(self.program) <= LAW_LIKE
        return self.is_exact or (self.is_refined and is_short)

    @property
    def misfit(self) -> float:
        """The negative log-likelihood of a row, beside that of a constant under even noise."""
        return self.measurements.noise.misfit(self.fit.error)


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


def ranked(
    candidates: Sequence[Candidate],
    law_likeness: float,
    grammar: Grammar,
    most_rows: float = math.inf,
) -> list[tuple[float, Candidate]]:
    """With their nats, the least first. Exact formulas come before all others, by their size.

    `law_likeness`, from 0 to 1, is how far the prior expects a short law.
    """
    if exact := [candidate for candidate in candidates if candidate.is_exact]:
        return [(0.0, min(exact, key=lambda c: (len(c.program), not c.naming, len(c.fit.free))))]
    closest = min(candidates, key=attrgetter("misfit"))
    n_rows = min(effective_residuals(closest.fit, closest.measurements.independent_rows), most_rows)
    signal = max(-n_rows * closest.misfit, 0)
    nats = (_candidate_nats(c, n_rows, signal, law_likeness, grammar) for c in candidates)
    order = sorted(zip(nats, candidates, strict=True), key=itemgetter(0))
    # Where every close fit is too long for a law, the prior alone would give up most of the signal.
    unspent = closest.measurements.independent_rows - _ROWS_PER_CONSTANT * len(closest.fit.free)
    if -min(n_rows, unspent) * closest.misfit > _LAW_NATS:
        return [e for e in order if e[1].misfit < closest.misfit / 3 and e[0] < math.inf] or order
    return order


def _candidate_nats(
    candidate: Candidate, n_rows: float, signal: float, law_likeness: float, grammar: Grammar
) -> float:
    """The length of a message that gives the formula, and then the target with its help."""
    fit, n_free, units = candidate.fit, len(candidate.fit.free), candidate.measurements.units
    # A row that happens to be round, such as (1, 1), lets a formula pass through all others too.
    interpolates = n_free > FEW_CONSTANTS and n_free + 1 == fit.rows.n_rows and fit.error < EXACT
    if n_free >= fit.rows.n_rows or interpolates or not fit.is_sound:
        return math.inf
    nats = fit.precision_nats(n_rows)
    prior = candidate.measurements.prior
    if candidate.naming:
        nats += candidate.naming.nats + prior.surcharge(candidate.program) + n_free * FITTED_NATS
    else:
        nats += prior.structure_nats(fit.program)
        nats += number_nats(fit.program, {places[0] for places in fit.free})
    risk = candidate.risk
    nats += _IDLE_WAVE_NATS * candidate.has_idle_wave
    if not candidate.is_proven:
        nats, risk = nats + _POLE_PENALTY_NATS, risk + _POLE_RISK * (n_free > FEW_CONSTANTS)
    if units:
        nats += _UNIT_PENALTY_NATS * units.by_dimension(fit.program, fit.free).n_breaches
    optimism = math.log(n_rows / max(n_rows - n_free, 1))  # of an error on the fitted rows
    gain = -n_rows * candidate.misfit - candidate.measurements.noise.nats
    may_be_law = law_likeness > 0 or isinstance(fit.loss, RelativeResiduals)
    strictness = may_be_law * min(law_likeness**2 + n_rows / _AMPLE_ROWS, 1)
    price = strictness * min(nats, _LAW_NATS) + law_likeness**3 * max(nats - _LAW_NATS, 0)
    price *= 1 - _APPROXIMATION_SHARE
    price += law_likeness * (_APPROXIMATION_SHARE * nats + n_rows * optimism / 2)
    if law_likeness < 1:
        price += (1 - law_likeness) * _approximation_nats(candidate, n_rows, signal, grammar)
    return price + n_rows * risk / 2 - gain


def _approximation_nats(
    candidate: Candidate, n_rows: float, signal: float, grammar: Grammar
) -> float:
    """Under the prior on a sum of terms."""
    inner = without_scaling(candidate.program)
    is_log_linear = inner[:1] == ("exp",)
    parts = summands(inner[1:] if is_log_linear else candidate.program)
    terms = [grammar.term(part) for part in parts if any(map(is_column, part))]
    nats = sum_nats(terms, signal, n_rows, grammar) + _LOG_LINEAR_NATS * is_log_linear
    return nats + candidate.is_negative * negative_nats(n_rows)


def effective_residuals(fit: ConstantFit, n_rows: float) -> float:
    """How many of `n_rows` a comparison rests on.

    They are few if a few make most of the error, or if neighbours on a curve miss it alike.
    """
    residuals = fit.loss.residuals(fit.predictions) * fit.trust
    residuals = residuals / (np.abs(residuals).max() or 1.0)
    squares = residuals**2
    even = 3 * squares.sum() ** 2 / max(squares @ squares, 1.0)  # normal noise gives all
    if len(columns := {node for node in fit.program if isinstance(node, Variable)}) == 1:
        ordered = residuals[np.argsort(fit.X[:, columns.pop().position], kind="stable")]
        correlation = ordered[1:] @ ordered[:-1] / max(squares.sum(), 1.0)
        if correlation > _CORRELATED / math.sqrt(len(ordered)):
            even = min(even, n_rows * (1 - correlation) / (1 + correlation))
    return float(min(max(even, _FEWEST_ROWS), n_rows))
