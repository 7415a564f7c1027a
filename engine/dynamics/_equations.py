"""A candidate system: its terms, the equations that they enter, and the nats that name it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpq.engine.dynamics._terms import Term
from gpq.engine.expression._program import Program, sum_of_parts
from gpq.engine.symbolic._law_prior import ARITHMETIC_NATS

SHARED_NATS = 1.5  # to name a term that another equation has already
_TIED_NATS = 0.7  # for its weight to be the same there, or the opposite
_UNIT_WEIGHT_NATS = 1.5


class Flux(NamedTuple):
    """weight·term, added to each state's rate so many times: a reaction and its stoichiometry."""

    term: Term
    weight: float
    shares: tuple[int, ...]
    is_round: bool = False  # then the weight is not fitted


Equations = tuple[Flux, ...]


def shape_of(equations: Equations) -> frozenset[object]:
    return frozenset((f.term.shape, f.shares, f.is_round) for f in equations)


def structure_nats(equations: Equations) -> float:
    shapes = {flux.term.shape: flux.term for flux in equations}
    nats = sum(term.nats for term in shapes.values()) + ARITHMETIC_NATS * len(shapes)
    n_uses = sum(np.count_nonzero(flux.shares) for flux in equations)
    nats += SHARED_NATS * (n_uses - len(shapes)) + _TIED_NATS * (n_uses - len(equations))
    nats += sum(math.log(abs(share)) * 3 for flux in equations for share in flux.shares if share)
    return float(nats + _UNIT_WEIGHT_NATS * sum(flux.is_round for flux in equations))


class Layout:
    """The equations as programs, and where in them each fitted constant stands.

    The constants are the weights, and then those inside the terms.
    """

    def __init__(self, equations: Equations, n_states: int) -> None:
        self.equations = equations
        self.weighted = [k for k, flux in enumerate(equations) if not flux.is_round]
        self.terms = {flux.term.shape: flux.term for flux in equations}
        values, self.firsts = [equations[k].weight for k in self.weighted], {}
        is_positive = [False] * len(values)
        for shape, term in self.terms.items():
            self.firsts[shape] = len(values)
            values += term.values
            is_positive += term.is_positive
        self.values, self.is_positive = np.array(values), np.array(is_positive, bool)

        self.programs: list[Program] = []
        uses: list[tuple[int, int, float]] = []  # a node, its constant, and the factor between them
        self.bounds, first = np.zeros(n_states + 1, np.intp), 0  # of each equation's uses
        for state in range(n_states):
            own = [(k, flux) for k, flux in enumerate(equations) if flux.shares[state]]
            parts, at = list[Program](), first + len(own) - 1
            for k, (term, weight, shares, is_round) in own:
                if not is_round:
                    uses.append((at + 1, self.weighted.index(k), shares[state]))
                for slot, places in enumerate(term.free, self.firsts[term.shape]):
                    uses += [(at + 2 + place, slot, 1.0) for place in places]
                parts.append(
                    ("mul", float(weight * shares[state]), *self.terms[term.shape].program)
                )
                at += len(parts[-1])
            self.programs.append(sum_of_parts(parts))
            self.bounds[state + 1], first = len(uses), first + len(self.programs[-1])
        self.nodes = np.array([node for node, _, _ in uses], np.intp)
        self.factors = np.zeros((len(uses), len(values)))
        for use, (_, slot, factor) in enumerate(uses):
            self.factors[use, slot] = factor

    def equations_at(self, values: Sequence[float]) -> Equations:
        weights = dict(zip(self.weighted, values, strict=False))
        terms = {
            shape: term.at(values[self.firsts[shape] :][: len(term.free)]) if term.free else term
            for shape, term in self.terms.items()
        }
        return tuple(
            flux._replace(term=terms[flux.term.shape], weight=weights.get(k, flux.weight))
            for k, flux in enumerate(self.equations)
        )
