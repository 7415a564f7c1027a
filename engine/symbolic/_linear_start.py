"""The linear model that the searches start from, and the test of whether it has any signal."""

import math
from typing import Any

import numpy as np

from gpq.engine.likelihoods._families import Likelihood, Squared
from gpq.engine.likelihoods._newton import Quadratic, design_of, fitted
from gpq.engine.symbolic._grammar import standardised
from gpq.engine.symbolic._risks import EXACT
from gpq.engine.symbolic._sum_rows import Selection, SumRows

_SHORTLIST = 64  # columns beyond those that there is room for; more would only cost time
_COLLINEAR = 1e-4  # the share of a column that the others have to leave unexplained
_MOST_TESTED = 200  # among more columns, only a strong one is a sign of any signal
_STRONG_NATS = 1.0  # beyond those that name a column
_JOINT_PROOF = 1.4  # nats of evidence under a shared prior; noise has it one time in thirty


def best_columns(X: np.ndarray, loss: Likelihood, room: int) -> list[int]:
    """Up to `room` columns, the most useful first."""
    shortlist, bare = _around_a_constant(X, loss, room + _SHORTLIST)
    left = bare.with_prior(bare.best_prior().precision)
    least, added = _COLLINEAR * bare.blocks().trace(axis1=1, axis2=2), list[int]()
    while len(added) < room and (is_new := bare.blocks().trace(axis1=1, axis2=2) > least).any():
        best = int(np.where(is_new, left.gains(), -1).argmax())
        bare, left = bare.given(best), left.given(best)
        added.append(int(shortlist[best]))
    return added


def has_joint_signal(X: np.ndarray, loss: Likelihood) -> bool:
    """Whether all columns together predict better than chance, although none alone may."""
    if X.shape[1] > _MOST_TESTED:
        return False
    return _around_a_constant(X, loss, _MOST_TESTED)[1].best_prior().evidence > _JOINT_PROOF


def weak_evidence(rows: SumRows[Any], linear: Selection) -> float:
    """The nats for many weak effects, among the columns that are not strong ones by themselves."""
    loss = rows.loss
    # With fewer rows, the chosen columns would fit noise and make the rest seem precise.
    if rows.X.shape[1] > min(_MOST_TESTED, rows.effective_rows / 3) or not linear.terms:
        return 0.0
    held = [term.columns[0] for term in linear.terms]
    others = standardised(np.delete(rows.X, held, axis=1).T, loss.counts)
    if isinstance(loss, Squared):
        unspent = max(rows.effective_rows - 1 - len(held), 1)
        loss = loss.discounted(max(2 * linear.loss, EXACT) * rows.effective_rows / unspent)
    design = design_of(loss, np.vstack([linear.columns, others]).T)
    left = Quadratic.around(loss, design, linear.estimate.z, linear.estimate.weights)
    weak, strong = list(range(left.n_columns)), _STRONG_NATS + math.log(left.n_columns)
    floor = _COLLINEAR * left.blocks().trace(axis1=1, axis2=2).mean()
    while (
        weak
        and (gains := left.over(weak).with_prior(floor).gains()).max() > strong + left.width - 1
    ):
        left = left.given(weak.pop(gains.argmax()))
    return max(left.over(weak).best_prior().evidence, 0.0)


def _around_a_constant(X: np.ndarray, loss: Likelihood, count: int) -> tuple[np.ndarray, Quadratic]:
    """So many columns that follow the target most closely, and the likelihood of their weights."""
    columns, constant = standardised(X.T, loss.counts), fitted(loss, X[:, :0], 1.0, None)
    pulls = (columns @ loss.gradient(constant.z)).reshape(len(columns), -1)
    best = np.argsort(-(pulls**2).sum(axis=1), kind="stable")[:count]
    design = design_of(loss, columns[best].T)
    return best, Quadratic.around(loss, design, constant.z, constant.weights)
