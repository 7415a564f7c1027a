"""Every tuned number of the search. Users set none; the ablation benchmark varies some.

A name that ends in `one_in` is a chance of one in so many. Capacities and guards against rounding
are not tuned, and stand beside the code that they bound.
"""

import math
from typing import NamedTuple


class Settings(NamedTuple):
    # The population starts small, so that seconds count, and doubles when progress stalls.
    first_population: int = 12
    largest_population: int = 768
    stall: int = 8  # generations without progress
    progress: float = 0.003  # in penalised loss: about 0.3% of the error
    few_terms: float = 0.25  # the share of models held to `FEW_TERMS`, as most laws are short
    renewal: float = 0.125  # the share of the population replaced in each generation
    protected_age: int = 3  # generations for a new model to grow before it can be replaced
    plain_start: float = 0.5  # the chance that a replacement starts from the plain model
    models_per_front_task: int = 12  # a few more tasks improve the smaller formulas

    # The sample of rows doubles too. It ranks the first, rough models as well as all rows do.
    first_rows: int = 2048
    row_growth: int = 2
    evaluations_per_row: int = 200  # by then the models have begun to fit their sample's noise

    # In log error. It makes terms compete for the room under the size limit.
    node_price: float = 1e-3

    # A task improves one model, in bursts of trials on one term.
    task_evaluations: int = 800
    burst: int = 32  # the other terms are factored once for all of these trials
    spare_bursts: int = 64  # beyond one for each evaluation; ends a task with few valid trials
    shake: float = 0.8  # the chance that a task begins by dropping a term, to leave an optimum
    # Standard errors by which a trial may trail on a sample of rows. Few, as most trials lose.
    patience: float = 0.5

    # A trial is one small edit of the term in focus. A new term starts from an operand.
    whole_donor_one_in: int = 2  # a donor gives a whole term, at twice the chance `mixing`
    most_first_edits: int = 2  # of a term that starts from an operand
    mixing: float = 0.3  # the chance that an operand comes from a donor, and is not a column
    # One kind each has a function, a constant, a threshold or a second column. The rest are bare.
    operand_kinds: int = 10
    # One uniform draw picks the edit: the first whose bound exceeds it and that suits the node.
    rescale_below: float = 0.4  # a constant is multiplied by a factor near 1
    least_rescaling: float = 0.5  # that factor lies between this and 1 more
    redraw_below: float = 0.7  # a constant is drawn afresh
    prune_to_right_below: float = 0.075  # half of the prunings of a binary operator
    prune_below: float = 0.15  # an operator gives way to an operand, so terms can shrink
    swap_below: float = 0.25  # an operator gives way to another of its arity
    replace_below: float = 0.4  # a subtree gives way to a new operand
    combine_below: float = 0.78  # a subtree is joined to a new operand; products are built so
    any_constant_below: float = 0.82  # a subtree is joined to a constant, by any operator
    shift_below: float = 0.86  # a constant is added, which no weight can imitate
    threshold_below: float = 0.9  # a subtree is capped by min or max
    power_below: float = 0.91  # a subtree is raised to a constant; the rest apply a function
    operand_first_one_in: int = 3  # a new operand comes second more often, where it can divide

    # New constants suit the range of their other operand, so that units do not matter.
    plain_one_in: int = 4  # a plain number is drawn instead, as in laws
    slowest_rate: float = 0.5  # factor × range: below this a function is nearly a line
    fastest_rate: float = 12.0  # about two turns of a wave
    steepest_power: float = 3.0  # of a new exponent, of either sign
    nearest_origin: float = 0.01  # the zero of a shift, in ranges beyond the end of the range
    farthest_origin: float = 2.0

    # Tuning costs several evaluations, so few trials get it before they have won.
    tuning: float = 0.03  # the chance that a trial's new constants are tuned first
    quick_tuning_level: int = 1  # on the rows of this level alone
    retuning_one_in: int = 4  # the next trial tunes a new winner, on all rows
    tuning_steps: int = 4
    shortenings: int = 3  # tries at a step that overshoots
    shortening: float = 4.0  # each is so many times shorter
    worth_another_step: float = 0.995  # as a ratio of errors

    # The penalised loss is the log of the error, plus these costs.
    freedom_cost: float = 0.5  # in nats, of a weight or constant: what it gains on noise
    operator_nats: float = 0.8  # to say which operator, among those that make sense there
    constant_nats: float = 0.7  # to say roughly where a threshold or an origin lies
    strict: float = 1.0  # the share of their description that the first searched terms pay
    lenient: float = 0.3  # the share that later terms pay
    strict_span: float = 20.0  # in nats; about three terms
    few_rows: float = 30.0  # with this many the cost doubles, as one odd row can carry a term
    wave_cost: float = 0.03  # a wave has to remove about 3% of the error
    wave_freedom: float = 30.0  # divided by the rows, a further cost: a frequency can fit noise
    unshown_wave_cost: float = 0.5  # without a period to show, it has to remove 40% more
    least_turns: float = 2.0  # over the safe range, so about one and a half in the data
    levels_per_turn: float = 3.0  # distinct values; with two, any frequency has an alias
    reach_cost: float = 0.15  # of straying far on rows beyond the training ranges
    far_rows: float = 0.02  # the weight, in rows, of a new row at the farthest point
    farthest_reach: float = 1e4  # in spreads; charged for a term that may be undefined there
    concentration_cost: float = 1.0  # of a term that rests on few rows
    safe_margin: float = 0.1  # a term must be defined this share of each range beyond its ends
    far_margin: float = 0.5  # a term pays for its reach this far beyond the ranges
    trusted_rows: int = 100  # this many count in full, even if they repeat
    trusted_weighted_rows: int = 20  # one heavy row must not leave the others no evidence at all

    # Under a likelihood, the search works on a quadratic likeness of it, renewed at each review.
    review_growth: float = 1.3  # reviews thin out, as each costs about a generation
    proposals: int = 2  # the best models that a review fits by the true likelihood
    least_curvature: float = 0.05  # of a row, beside the mean
    least_steepness: float = 0.05  # classes that a formula separates leave almost none
    least_precision: float = 0.01  # of the prior on weights; keeps them finite under separation
    least_unspent: float = 0.25  # bounds the correction of the dispersion for few groups
    fits_to_finish: float = 6.0  # the time that the chosen formula takes, in fits of the plain one

    # A model is a constant unless one of these tests is passed. Noise passes one time in twenty.
    joint_proof: float = 1.4  # nats of evidence for all columns under a shared prior
    lone_proof: float = 2.6  # nats beyond the description of a column, or of the best model
    # The best ridge can lose to no ridge. Half of it, then one factor for all weights, seldom does.
    ridge_share: float = 0.5
    search_freedom: float = 0.5  # in weights: the overfit for each nat of description
    least_factor: float = 0.5  # a formula that has passed its test is not shrunk away
    negligible: float = 0.01  # the share of what is explained that doubtful terms may take along
    ample_evidence: float = 150.0  # nats; with less, a term that looks negligible may well not be

    # Finishing turns the best models into formulas.
    as_well: float = 1.01  # a smaller or rounder formula wins within this ratio of errors
    finishing_share: float = 0.25  # of `max_seconds`, at most; the front is thinned to keep to it
    least_shrinkage: float = 0.01  # below this, weights stay those of least squares
    dead_share: float = 1e-10  # a term with less of the target's spread is dropped


# The limits on terms that the short models take in turn.
FEW_TERMS = (1, 2, 1, 3)
# Signs, doubles, halves and turns: the factors that laws have inside functions.
PLAIN_FACTORS = (-1.0, -1.0, 2.0, -2.0, 0.5, -0.5, math.pi, math.tau)
# A sum of terms adds already, so products are the operators most needed inside a term.
_FREQUENCIES = {
    "add": 4,
    "sub": 4,
    "mul": 12,
    "div": 8,
    "min": 2,
    "max": 2,
    "square": 9,
    "exp": 6,
    "log": 6,
    "sqrt": 6,
    "sin": 3,
    "cos": 3,
}


def frequency(operator: str) -> int:
    """How often an operator is drawn, beside others of its arity."""
    return _FREQUENCIES.get(operator, 1)
