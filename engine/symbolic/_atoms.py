"""The small formulas that an edit may bring into a law, with their values on the rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from gpq.engine.expression._program import Program, run
from gpq.engine.symbolic._refining import OFF_ROUND

_MOST_TRIPLED = 7  # columns; more have too many triples
_MOST_SHAPED = 4  # columns; with more, the rows are too few for peaks and steps in each
_MOST_TURNS = 8  # of a wave over a column's range


class Atoms(NamedTuple):
    programs: list[Program]
    values: np.ndarray  # (atoms, rows), with a root mean square of 1
    sizes: np.ndarray  # that root mean square, before
    nats: np.ndarray


def atoms_of(
    programs: Sequence[Program], values: np.ndarray, nats: Callable[[Program], float]
) -> Atoms:
    """Those that are defined on every row."""
    with np.errstate(all="ignore"):
        sizes = np.sqrt(np.mean(values * values, axis=1))
    kept = np.flatnonzero((sizes > 1e-150) & (sizes < 1e150))
    programs = [programs[k] for k in kept.tolist()]
    costs = np.array([nats(program) for program in programs])
    return Atoms(programs, values[kept] / sizes[kept, None], sizes[kept], costs)


def atom_programs(bases: Sequence[Program], X: np.ndarray) -> Iterator[Program]:
    """The constant comes first."""
    yield (1.0,)
    for x in bases:
        yield from _powers(x, (1, -1, 2, -2, 3, -3, 4, 0.5, -0.5))
        yield from ((name, *x) for name in ("log", "exp", "sin", "cos", "abs", "tanh"))
        yield from (("square", name, *x) for name in ("sin", "cos"))
        yield from (("div", 1.0, name, *x) for name in ("log", "exp", "sin", "cos"))
        yield from ((name, "square", *x) for name in ("sin", "cos"))
        yield from (("log", "abs", *x), ("sqrt", "abs", *x), ("exp", "neg", "square", *x))
        for one in (
            (("add", 1.0, *x), ("sub", 1.0, *x)),
            (("add", 1.0, "square", *x), ("sub", 1.0, "square", *x)),
        ):
            yield from ((*f, *u) for u in one for f in (("log",), ("sqrt",), ("div", 1.0)))
        yield from _shapes(x, run(x, X), has_all=len(bases) <= _MOST_SHAPED)
    for x, z in combinations(bases, 2):
        for p, q in product((1, -1, 2, -2), repeat=2):
            yield monomial((x, p), (z, q))
        joined = [(name, *x, *z) for name in ("add", "sub", "mul", "div")] + [("div", *z, *x)]
        yield from joined[:2]
        yield from ((name, *both) for both in joined for name in ("sin", "cos", "sqrt"))
        yield from (("div", 1.0, *both) for both in joined[:2])
        yield from (("square", *both) for both in joined[:2])
        for a, b in (x, z), (z, x):
            yield from (("mul", *a, name, *b) for name in ("sin", "cos", "log", "exp"))
            yield from (("pow", *a, *b), ("div", *a, *joined[0]))
            yield from (("mul", *a, "log", sign, 1.0, *b) for sign in ("add", "sub"))
    for triple in combinations(bases, 3) if len(bases) <= _MOST_TRIPLED else ():
        for exponents in product((1, -1), repeat=3):
            yield monomial(*zip(triple, exponents, strict=True))
        for k, sign in product(range(3 * (len(bases) <= _MOST_SHAPED + 1)), ("add", "sub")):
            x, both = triple[k], (sign, *triple[k - 1], *triple[k - 2])
            yield from (("mul", *x, *both), ("div", *both, *x), ("div", *x, *both))


def _powers(x: Program, exponents: Sequence[float]) -> Iterator[Program]:
    return (monomial((x, exponent)) for exponent in exponents)


def monomial(*factors: tuple[Program, float]) -> Program:
    """The product of these bases, each to its exponent."""
    program: Program = ()
    for base, exponent in sorted(factors, key=lambda factor: factor[1] < 0):
        if size := abs(exponent):
            named = {0.5: ("sqrt", *base), 1: base, 2: ("square", *base)}
            power = named.get(size, ("pow", *base, float(size)))
            if exponent < 0:
                program = ("div", *(program or (1.0,)), *power)
            else:
                program = ("mul", *program, *power) if program else power
    return program or (1.0,)


def _shapes(x: Program, values: np.ndarray, has_all: bool) -> Iterator[Program]:
    """Decays, waves, peaks, steps and hinges on a grid over the column's range."""
    low, span = float(values.min()), float(np.ptp(values)) * OFF_ROUND
    if len(np.unique(values)) < 5 or not span < math.inf:
        return
    for rate in (-30, -10, -3, 3, 10) if has_all else (-4, 4):
        yield "exp", "mul", rate / span, *x
    for share in 0.02, 0.2:
        yield "div", 1.0, "add", *x, share * span - low
    for quarter in range(2, 4 * _MOST_TURNS if has_all else 8):
        yield from ((name, "mul", quarter * math.pi / 2 / span, *x) for name in ("sin", "cos"))
    for centre in np.quantile(values, np.arange(1, 10) / 10).tolist() if has_all else ():
        shifted = ("sub", *x, centre * OFF_ROUND)
        yield from (("exp", "mul", -((k / span) ** 2), "square", *shifted) for k in (3, 12))
        yield "div", 1.0, "add", 1.0, "exp", "mul", -16 / span, *shifted
        yield "max", *shifted, 0.0
