"""What every search is given and gives back, and what the user knows of the formula."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine._errors import InputError
from gpq.engine._estimators import column_position
from gpq.engine._front import FrontPoint, LikelihoodPoint
from gpq.engine.expression._parsing import Form, parse_form
from gpq.engine.expression._program import Program, Variable, summands
from gpq.engine.kernels._intervals import is_monotone_on
from gpq.engine.symbolic._settings import Settings
from gpq.engine.symbolic._terms import SMALLEST_TERM

_MOST_GUESSES = 50
_MOST_UNKNOWNS = 20


@dataclass(frozen=True, kw_only=True)
class Knowledge:
    guesses: tuple[Form, ...] = ()
    required: tuple[int, ...] = ()
    directions: tuple[tuple[int, int], ...] = ()  # a column, and +1 or −1
    box: np.ndarray | None = None  # the training ranges

    @classmethod
    def read(cls, estimator: Any, columns: Sequence[str], X: np.ndarray) -> Self:
        """From the parameters that every symbolic estimator has, once they are checked."""
        required = tuple(
            {column_position(c, columns, "require"): 0 for c in estimator.require or ()}
        )
        if constant := [columns[j] for j in required if not np.ptp(X[:, j])]:
            raise InputError(
                f"`require` has {constant[0]!r}, which has one value in all training rows, so they "
                "say nothing of its effect. Remove it from `require`."
            )
        return cls(
            guesses=tuple(read_form(text, columns, "guesses") for text in estimator.guesses or ()),
            required=required,
            directions=tuple(
                (column_position(column, columns, "monotone"), int(direction))
                for column, direction in (estimator.monotone or {}).items()
                if direction
            ),
            box=np.column_stack([X.min(axis=0), X.max(axis=0)]),
        )

    def keeps_directions(self, program: Program) -> bool:
        box = self.box
        return all(box is None or is_monotone_on(program, box, *d) for d in self.directions)

    def is_honoured(self, program: Program) -> bool:
        return not self._missing([program]) and self.keeps_directions(program)

    def honouring(
        self, terms: Sequence[Program], fit: Callable[[Sequence[Program]], Program], max_size: int
    ) -> Program:
        """The weighted sum that `fit` makes of the terms, changed until it honours all.

        A required column that the data turn the wrong way stays in, with a weight of 0.
        """
        program, barred = fit(terms), set[Variable]()
        for _ in range(max_size if self.required or self.directions else 0):
            terms = [term for term in summands(program) if any(map(_is_column, term))]
            wrong = [term for term in terms if not self.keeps_directions(term)]
            missing = self._missing(terms)
            if wrong:
                terms.remove(wrong[-1])
                barred.update(wrong[-1][-1:] if len(wrong[-1]) < SMALLEST_TERM else ())  # type: ignore[arg-type]
            elif terms and len(program) + SMALLEST_TERM * len(missing) > max_size:
                spare = [t for t in terms if self._missing([o for o in terms if o != t]) == missing]
                terms.remove((spare or [max(terms, key=len)])[-1])
            elif fresh := [column for column in missing if column not in barred]:
                terms += [(column,) for column in fresh]
                program = fit(terms)
                barred.update(column for column in fresh if column not in program)
                continue
            else:
                break
            program = fit(terms)
        for column in self._missing([program]):
            program = ("add", *program, "mul", 0.0, column)
        return program

    def _missing(self, terms: Sequence[Program]) -> list[Variable]:
        required = map(Variable, self.required)
        return [column for column in required if not any(column in term for term in terms)]


def check_knowledge(estimator: Any) -> None:
    """What can be checked before there are columns."""
    guesses, require = estimator.guesses or (), estimator.require or ()
    if len(guesses) > _MOST_GUESSES or not all(isinstance(text, str) for text in guesses):
        raise InputError(
            f"`guesses` is a list of at most {_MOST_GUESSES} formulas, each in quotes."
        )
    for text in guesses:
        parse_form(text, (), "guesses")
    if (needed := 1 + SMALLEST_TERM * len(require)) > estimator.max_size:
        raise InputError(f"`require` has {len(require)} columns, so set `max_size` to {needed}.")
    directions: Mapping[Any, Any] = estimator.monotone or {}
    for column, direction in directions.items():
        if isinstance(direction, bool) or direction not in (-1, 0, 1):
            raise InputError(
                f"`monotone` has {direction!r} for {column!r}. Use 1 if the target rises with the "
                "column, and -1 if it falls."
            )


def read_form(text: str, columns: Sequence[str], key: str) -> Form:
    form = parse_form(text, columns, key)
    if not any(isinstance(n, Variable) and n.position < len(columns) for n in form.program):
        raise InputError(
            f"`{key}` has {text[:60]!r}, which uses no column. The columns are "
            f"{', '.join(columns[:10])}{', …' * (len(columns) > 10)}."
        )
    if len(form.unknowns) > _MOST_UNKNOWNS:
        raise InputError(f"`{key}` has more than the limit of {_MOST_UNKNOWNS} constants to fit.")
    return form


def _is_column(node: object) -> bool:
    return isinstance(node, Variable)


Point = TypeVar("Point", FrontPoint, LikelihoodPoint)


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """What the user asked for, and the means to do it."""

    max_size: int
    functions: Sequence[str]
    settings: Settings
    budget: Budget
    rng: np.random.Generator
    threads: Executor
    n_threads: int
    knowledge: Knowledge


class Search(ABC, Generic[Point]):
    domain: np.ndarray  # (columns, 2): the box on which its formulas are defined
    loss: str | None = None  # if it has chosen one

    @property
    def is_settled(self) -> bool:
        """Whether more time would be of no use."""
        return False

    @abstractmethod
    def advance(self) -> float:
        """Run one generation. Returns the largest share of the loss explained so far."""

    @abstractmethod
    def error(self) -> float:
        """The mean error of the model that would be chosen now; 0 if it fits exactly."""

    @abstractmethod
    def seconds_to_finish(self) -> float:
        """Roughly how long `finish` will take."""

    @abstractmethod
    def finish(self) -> tuple[list[Point], Point]:
        """The front, and the point of it that is expected to do best on new rows."""
