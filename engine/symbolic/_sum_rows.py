"""What the choice of a sum's terms needs from the rows, whatever their likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Generic, NamedTuple

import numpy as np

from gpq.engine._resuming import Leader, State
from gpq.engine.expression._program import Program
from gpq.engine.likelihoods._families import Likelihood
from gpq.engine.likelihoods._newton import WeightEstimate
from gpq.engine.symbolic._grammar import Grammar, Term
from gpq.engine.symbolic._leaders import Leaders
from gpq.engine.symbolic._search import Point

MOST_ROWS = 10_000  # a term that it takes more rows to see adds too little to be printed
MERGED = 2.5  # a row with a higher count stands for more than two


class SumRows(ABC, Generic[Point]):
    """A sample on which terms are chosen, and the fit of the chosen ones on all rows."""

    X: np.ndarray
    loss: Likelihood
    effective_rows: float
    precision: float  # of a weak prior on the weights of standardised terms
    domain: np.ndarray
    grammar: Grammar
    signal = 0.0  # the most nats that a sum has gained so far, beyond chance

    @abstractmethod
    def gain(self, mean_loss: np.ndarray) -> np.ndarray:
        """The nats by which a model with this loss beats a constant."""

    @abstractmethod
    def error(self, mean_loss: float) -> float:
        """The mean squared error, or the mean deviance."""

    @abstractmethod
    def point(self, terms: Sequence[Program], description: float) -> Point:
        """The terms with their weights from all rows, within what the user requires.

        The weights are shrunk the more, the longer the `description` of what was searched for.
        """

    def finalist(self, terms: Sequence[Program], description: float) -> tuple[Point, float]:
        """The same for a formula that may be chosen, and any nats that its values cost."""
        return self.point(terms, description), 0.0

    @cached_property
    @abstractmethod
    def leaders(self) -> Leaders: ...

    @abstractmethod
    def leader(self, terms: Sequence[Program]) -> Leader:
        """Their sum for the front so far, with weights from the sample."""

    @abstractmethod
    def seconds_for(self, size: int) -> float:
        """Roughly how long `point` takes for a formula of this size."""

    def state(self) -> State:
        """What it has learnt, also from a `finish` that only checked `target_error`."""
        return {"signal": float(self.signal)}

    def restore(self, state: State) -> None:
        self.signal = float(state["signal"])

    def learn_dispersion(self, estimate: WeightEstimate) -> None:
        """From a good model, if the likelihood leaves it open."""


class Selection(NamedTuple):
    """Some terms, fitted to the sample."""

    terms: tuple[Term, ...]
    columns: np.ndarray  # (terms, rows), standardised
    estimate: WeightEstimate
    loss: float  # the mean, which does not depend on the dispersion
    risks: tuple[float, ...] = ()  # in nats, of each term for resting on few rows

    @property
    def programs(self) -> list[Program]:
        return [term.program for term in self.terms]
