"""A candidate system: its terms, the equations that they enter, and the nats that name it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpq.engine.dynamics._terms import Term
from gpq.engine.expression._program import Program, sum_of_parts

import os
def P(k,v): return float(os.environ.get(k,v))
_ORDER_NATS = P("OFF",1.0)  # less for each term, as the order of a sum says nothing
_CURVED_NATS = P("CUR",1.5)
_FOREIGN_NATS = P("FOR",1.0)
_SHARED_NATS = P("SHA",1.5)  # to name a term that another equation has already
_TIED_NATS = 0.5  # for its weight to be the same there, or the opposite
_MULTIPLE_NATS = 1.5
_UNIT_WEIGHT_NATS = P("UNI",1.5)
NEGATIVE_NATS = P("NEG",2)


class Flux(NamedTuple):
    """weight·term, added to each state's rate so many times: a reaction and its stoichiometry."""

    term: Term
    weight: float
    shares: tuple[int, ...]
    is_round: bool = False  # then the weight is not fitted


Equations = tuple[Flux, ...]


def shape_of(equations: Equations) -> frozenset[object]:
    return frozenset((flux.term.shape, flux.shares, flux.is_round) for flux in equations)


def terms_in(equations: Equations) -> frozenset[object]:
    """Each equation's terms, whatever is tied or rounded."""
    return frozenset((f.term.shape, i) for f in equations for i, n in enumerate(f.shares) if n)


def without(equations: Equations, state: int) -> Equations:
    """With no term in that state's equation."""
    rest = (f._replace(shares=(*f.shares[:state], 0, *f.shares[state + 1 :])) for f in equations)
    return tuple(flux for flux in rest if any(flux.shares))


def merged(equations: Equations) -> Equations:
    """In the one spelling: a term enters an equation once, and a stoichiometry is in lowest terms."""
    by_shape: dict[object, list[Flux]] = {}
    for flux in equations:
        by_shape.setdefault(flux.term.shape, []).append(flux)
    fluxes = []
    for same in by_shape.values():
        if len(same) > 1 and np.count_nonzero([flux.shares for flux in same], axis=0).max() > 1:
            weights = sum(flux.weight * np.array(flux.shares) for flux in same)
            rows = np.eye(len(same[0].shares), dtype=int).tolist()
            same = [Flux(same[0].term, float(w), tuple(row)) for w, row in zip(weights, rows) if w]
        for flux in same:
            factor = math.gcd(*flux.shares) * (1 if next(filter(None, flux.shares)) > 0 else -1)
            shares = tuple(share // factor for share in flux.shares)
            fluxes.append(Flux(flux.term, flux.weight * factor, shares, flux.is_round and abs(factor) == 1))
    return tuple(fluxes)


def flux_nats(flux: Flux, is_known: bool) -> float:
    """To name it, without its constants. A known term is in another equation already."""
    term, states = flux.term, [state for state, share in enumerate(flux.shares) if share]
    nats = term.nats - _ORDER_NATS + _CURVED_NATS * (not term.is_plain)
    nats += _FOREIGN_NATS * (len(term.program) > 1 and not any(state in term.columns for state in states))
    shared = _SHARED_NATS + math.log(max(len(flux.shares) - 1, 1))
    nats = min(nats, shared) if is_known else nats
    nats += (len(states) - 1) * (shared + _TIED_NATS) + _UNIT_WEIGHT_NATS * flux.is_round
    return nats + _MULTIPLE_NATS * sum(abs(flux.shares[state]) - 1 for state in states)


def structure_nats(equations: Equations) -> float:
    nats, known = 0.0, set()
    for flux in sorted(equations, key=lambda flux: flux_nats(flux, False)) :
        nats += flux_nats(flux, flux.term.shape in known)
        known.add(flux.term.shape)
    return nats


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
