"""Terms as prefix programs in fixed records, sums of them, and the way back to a program."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Annotated, Any, TypedDict

import numpy as np

from gpq.engine.expression._arranging import arranged
from gpq.engine.expression._formula import telling_rows
from gpq.engine.expression._parsing import Form
from gpq.engine.expression._program import (
    Node,
    Program,
    Variable,
    fold,
    run,
    simplified,
    sum_of_parts,
    summands,
    weighted,
    without_scaling,
)
from gpq.engine.kernels._compilation import Array, Records, any_int, dtype_of, routine, step
from gpq.engine.kernels._intervals import is_defined_on
from gpq.engine.kernels._primitives import (
    FIRST_COLUMN,
    SYMBOL,
    arity,
    arity_of,
    subprogram,
    symbol_of,
)
from gpq.engine.symbolic._vocabulary import Vocabulary

MAX_TERMS = 28
LONGEST_TERM = 31
LONGEST_OPERAND = 11
TERM_CAPACITY = 48  # one edit of the longest term always fits
SMALLEST_TERM = 4  # + weight * column


class Summand(TypedDict):
    length: int
    size: int  # the nodes that it adds to the printed formula
    description: float  # the nats that it takes to name it, which are none for a plain column
    freedom: int  # its weight and its inner constants
    risk: float
    symbols: Annotated[np.ndarray, Array(SYMBOL, TERM_CAPACITY)]
    constants: Annotated[np.ndarray, Array(float, TERM_CAPACITY)]


class SumModel(TypedDict):
    n_terms: int
    size: int
    error: float  # 1 − R²
    description: float
    freedom: int
    risk: float
    terms: Annotated[Records[Summand], Array(Summand, MAX_TERMS)]


_SUM = dtype_of(SumModel)


def constant_sums(count: int) -> np.ndarray:
    sums = np.zeros(count, _SUM)
    sums["size"] = sums["error"] = 1
    return sums


def sum_of(terms: np.ndarray) -> np.ndarray:
    """Its error is not known until a search has scored it."""
    model = constant_sums(1)[0]
    model["n_terms"], model["terms"][: len(terms)] = len(terms), terms
    for field in "size", "description", "freedom", "risk":
        model[field] += terms[field].sum()
    return model


def plain_sum(columns: Sequence[int]) -> np.ndarray:
    terms = np.zeros(len(columns), dtype_of(Summand))
    terms["length"], terms["size"], terms["freedom"] = 1, SMALLEST_TERM, 1
    terms["symbols"][:, 0] = FIRST_COLUMN + np.array(columns, np.intp)
    return sum_of(terms)


def unappraised_terms(programs: Sequence[Program], vocabulary: Vocabulary) -> np.ndarray:
    """Of those that are short enough."""
    defined: Mapping[Any, int] = vocabulary.symbols
    programs = [
        program for program in map(vocabulary.folded, programs) if len(program) <= LONGEST_TERM
    ]
    terms = np.zeros(len(programs), dtype_of(Summand))
    for term, program in zip(terms, programs, strict=True):
        term["length"] = len(program)
        term["symbols"][: len(program)] = [defined.get(node) or symbol_of(node) for node in program]
        term["constants"][: len(program)] = [n if isinstance(n, float) else 0 for n in program]
    return terms


def terms_of(model: np.ndarray) -> np.ndarray:
    return model["terms"][: model["n_terms"]]


def term_programs(model: Any, vocabulary: Vocabulary) -> list[Program]:
    programs, defined = [], {symbol: name for name, symbol in vocabulary.symbols.items()}
    for j in range(model["n_terms"]):
        term = model["terms"][j]
        stack: list[Program] = []
        length = term["length"]
        nodes = zip(term["symbols"][:length].tolist(), term["constants"].tolist(), strict=False)
        for symbol, constant in reversed(list(nodes)):
            children = [stack.pop() for _ in range(arity_of(symbol))]
            if symbol in defined:
                stack.append(vocabulary.applied(defined[symbol], *children))
            else:
                stack.append(subprogram(symbol, constant, *children))
        programs.append(stack.pop())
    return programs


@routine
def subtree_end(term: Summand, start: int) -> int:
    missing = 1
    while missing:
        missing += arity(term["symbols"][start]) - 1
        start += 1
    return start


@routine
def copy_nodes(term: Summand, at: int, source: Summand, start: int, stop: int) -> None:
    for node in range(stop - start):
        to, origin = np.uint64(at + node), np.uint64(start + node)
        term["symbols"][to] = source["symbols"][origin]
        term["constants"][to] = source["constants"][origin]


@step
def copy_subtree(term: Summand, source: Summand, start: int, stop: int) -> None:
    copy_nodes(term, any_int(0), source, any_int(start), stop)
    term["length"] = stop - start


@routine
def copy_term(term: Summand, source: Summand) -> None:
    copy_subtree(term, source, 0, source["length"])
    term["size"], term["risk"] = source["size"], source["risk"]
    term["description"], term["freedom"] = source["description"], source["freedom"]


@routine
def copy_sum(model: SumModel, source: SumModel) -> None:
    model["n_terms"], model["size"] = source["n_terms"], source["size"]
    model["error"], model["risk"] = source["error"], source["risk"]
    model["description"], model["freedom"] = source["description"], source["freedom"]
    for j in range(source["n_terms"]):
        copy_term(model["terms"][j], source["terms"][j])


@routine
def resize(term: Summand, start: int, stop: int, length: int) -> None:
    """Make the nodes from `start` to `stop` a gap of the given length."""
    shift, tail = start + length - stop, term["length"] - stop
    for k in range(tail):
        node = stop + (tail - 1 - k if shift > 0 else k)
        term["symbols"][np.uint64(node + shift)] = term["symbols"][np.uint64(node)]
        term["constants"][np.uint64(node + shift)] = term["constants"][np.uint64(node)]
    term["length"] += shift


@step
def add_term(model: SumModel, term: Summand, sign: int) -> None:
    """To the model's totals; or with a sign of −1, take it from them."""
    model["size"] += sign * term["size"]
    model["description"] += sign * term["description"]
    model["freedom"] += sign * term["freedom"]
    model["risk"] += sign * term["risk"]


_TOO_SHORT_TO_TIDY = 2  # nodes
_READABLE = 20  # nodes in all terms


def printable_terms(model: np.ndarray, vocabulary: Vocabulary) -> list[Program]:
    """Simplified and distinct, without the constants that a weight and an intercept replace."""
    terms = (_simplified_term(term, vocabulary) for term in term_programs(model, vocabulary))
    return [term for term in dict.fromkeys(terms) if term]


def _simplified_term(term: Program, vocabulary: Vocabulary) -> Program:
    simple = simplified(term, may_square="square" in vocabulary.functions)
    return without_scaling(vocabulary.rewritten(term, simple))


def uncapped(program: Program, X: np.ndarray, n_rows: range) -> Program:
    """Without any min or max that makes a difference to so many rows."""

    def visit(node: Node, *operands: Program) -> Program:
        whole = (node, *(inner for operand in operands for inner in operand))
        capped = operands if node in ("min", "max") else ()
        idle = (part for part in capped if np.sum(run(part, X) != run(whole, X)) in n_rows)
        return next(idle, whole)

    return fold(program, visit)


def terms_of_formula(program: Program) -> list[Program]:
    """For a search to start from."""
    return [term for part in summands(program) if (term := without_scaling(part))]


def guessed_terms(form: Form, n_columns: int) -> list[Program]:
    """Its unknowns start at 1, for the search to tune."""
    unknowns = {Variable(n_columns + k) for k in range(len(form.unknowns))}
    program = tuple(1.0 if node in unknowns else node for node in form.program)
    return terms_of_formula(program)


class TermSimplifier:
    """Writes terms in their shortest form. The models of one front share most of theirs."""

    def __init__(
        self, X: np.ndarray, box: np.ndarray, functions: Sequence[str], vocabulary: Vocabulary
    ) -> None:
        self._X, self._rows, self._box = X, telling_rows(X), box
        self._vocabulary, self._allowed = vocabulary, {*functions, *vocabulary.defined, "neg"}
        self._tidied = cache(self._tidy)

    def __call__(self, terms: Sequence[Program], *, is_chosen: bool) -> list[Program]:
        """Tidying takes as long as thousands of trials, so it goes where it will be read."""
        is_short = sum(map(len, terms)) <= _READABLE
        if is_short or is_chosen:
            terms = [self._tidied(term, not (is_short and is_chosen)) for term in terms]
        return [term for term in dict.fromkeys(terms) if term]

    def without_lone_caps(self, term: Program) -> Program:
        """Without a min or max that is there for one or two rows, if it stays defined."""
        freed = _simplified_term(uncapped(term, self._X, range(1, 3)), self._vocabulary)
        is_sound = not freed or (self._vocabulary.allows(freed) and is_defined_on(freed, self._box))
        return freed if is_sound else term

    def _tidy(self, term: Program, is_hasty: bool) -> Program:
        if len(term) <= _TOO_SHORT_TO_TIDY:
            return term
        tidy = without_scaling(arranged(term, self._rows, up_to_a_factor=True, is_hasty=is_hasty))
        if not tidy or tidy == term:
            return term
        is_short = len(weighted(2.0, tidy)) <= len(weighted(2.0, term))
        is_allowed = self._allowed.issuperset(self._vocabulary.operators(tidy))
        is_sound = is_short and is_allowed and is_defined_on(tidy, self._box)
        return self._vocabulary.rewritten(term, tidy) if is_sound else term


def summed(intercept: float | None, terms: Sequence[tuple[float, Program]]) -> Program:
    parts: list[Program] = [] if intercept is None else [(float(intercept),)]
    parts += [weighted(float(weight), term) for weight, term in terms]
    return sum_of_parts(parts)
