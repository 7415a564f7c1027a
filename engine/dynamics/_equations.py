"""A candidate system: its terms, the equations that they enter, and the nats that name it."""

import math
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from gpq.engine.dynamics._terms import Term
from gpq.engine.expression._program import Node, Program, fold, sum_of_parts, weighted

# Added to the prior on a law. Changing one of the first four by 1.5 moved the recovery of the
# systems in benchmarks/dynamics.py by about two points at most.
_CURVED_NATS = 1.0  # for a term that is no product of powers
_SHARED_NATS = 1.0  # to name a term that another equation has already
_TIED_NATS = 0.5  # more for its weight to be the same there, or the opposite
_UNIT_WEIGHT_NATS = 1.5
_MULTIPLE_NATS = 1.5  # for each further unit of a stoichiometry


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


def untied(equations: Equations) -> Equations:
    """With a flux for each term of each equation."""
    return tuple(
        Flux(term, weight * share, tuple(int(i == state) for i in range(len(shares))), is_round)
        for term, weight, shares, is_round in equations
        for state, share in enumerate(shares)
        if share
    )


def merged(equations: Equations) -> Equations:
    """In one spelling: a term enters an equation once, and stoichiometries are coprime."""
    by_shape: dict[object, list[Flux]] = {}
    for flux in equations:
        by_shape.setdefault(flux.term.shape, []).append(flux)
    fluxes = []
    for same in by_shape.values():
        if len(same) > 1 and np.count_nonzero([flux.shares for flux in same], axis=0).max() > 1:
            weights = np.array([flux.weight for flux in same]) @ [flux.shares for flux in same]
            rows = zip(weights.tolist(), np.eye(len(weights), dtype=int).tolist(), strict=True)
            same = [Flux(same[0].term, weight, tuple(row)) for weight, row in rows if weight]
        for flux in same:
            factor = math.gcd(*flux.shares) * (1 if next(filter(None, flux.shares)) > 0 else -1)
            shares = tuple(share // factor for share in flux.shares)
            fluxes.append(
                Flux(flux.term, flux.weight * factor, shares, flux.is_round and abs(factor) == 1)
            )
    return tuple(fluxes)


def flux_nats(flux: Flux, is_known: bool) -> float:
    """To name it, without its constants. A known term is in another equation already."""
    term, states = flux.term, [state for state, share in enumerate(flux.shares) if share]
    nats = term.nats + _CURVED_NATS * (not term.is_plain)
    shared = _SHARED_NATS + math.log(max(len(flux.shares) - 1, 1))
    nats = min(nats, shared) if is_known else nats
    nats += (len(states) - 1) * (shared + _TIED_NATS) + _UNIT_WEIGHT_NATS * flux.is_round
    return nats + _MULTIPLE_NATS * sum(abs(flux.shares[state]) - 1 for state in states)


def structure_nats(equations: Equations) -> float:
    nats, known = 0.0, set()
    for flux in sorted(equations, key=lambda flux: flux_nats(flux, False)):
        nats += flux_nats(flux, flux.term.shape in known)
        known.add(flux.term.shape)
    return nats


def in_order(equations: Equations, state: int) -> list[int]:
    """The fluxes of one equation: its gains and then its losses, each from the shortest."""
    own = {k: flux for k, flux in enumerate(equations) if flux.shares[state]}
    return sorted(
        own,
        key=lambda k: (
            own[k].weight * own[k].shares[state] < 0,
            len(own[k].term.program),
            own[k].term.columns,
        ),
    )


def without_unit_factor(node: Node, *operands: Program) -> Program:
    if node == "mul" and operands[0] in ((1.0,), (-1.0,)):
        return operands[1] if operands[0] == (1.0,) else ("neg", *operands[1])
    return node, *chain(*operands)


def written(equations: Equations, state: int) -> Program:
    """One state's rate, as it is printed."""
    program: Program = ()
    for term, weight, shares, _ in (equations[k] for k in in_order(equations, state)):
        weight *= shares[state]
        part = weighted(abs(weight) if program else weight, term.program)
        part = fold(part, without_unit_factor)
        program = ("add" if weight > 0 else "sub", *program, *part) if program else part
    return program or (0.0,)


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
        slots = ({slot for _, slot, _ in uses[a:b]} for a, b in pairwise(self.bounds))
        self.n_constants = np.array([*map(len, slots)])  # in each equation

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
