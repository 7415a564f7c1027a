"""What a search shows of itself while it runs, and what it needs to go on later.

A checkpoint is exact, and serves one release on the same rows. A population is only a good start,
and serves any later release. Both may come from a database, and kernels check no bounds, so
whatever becomes an index or a length is checked as it is restored.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpq.engine._errors import GpqError
from gpq.engine.expression._operators import OPERATORS
from gpq.engine.expression._program import Node, Program, Variable, fold

# Nested dictionaries and lists of numbers, texts, None and arrays of plain numbers.
State = Mapping[str, Any]
COLUMN, NUMBER = -1, -2  # stored kinds of node; the others are places among the operators' names


class StateError(GpqError):
    """A checkpoint or a population is damaged, or is that of another search."""


class Leader(NamedTuple):
    """The best formula of its size so far, before the finish has tidied it."""

    size: int
    formula: str  # rounded
    explained: float  # R² on the rows that the search sees, or the share of the deviance
    is_best: bool = False  # the one that the search prefers


class Monitor:
    """Whoever watches a search. This one wants nothing of it."""

    checkpoint: State | None = None  # to go on from
    is_stop_requested = False

    def visit(
        self, leaders: Callable[[float], Sequence[Leader]], state: Callable[[], State | None]
    ) -> None:
        """Called often. Neither function may change the search's result.

        `leaders` takes about the seconds that it is given, and may leave some sizes for later.
        `state` gives None where the search cannot be taken up again, and else copies of its own.
        """


class WarmStart(NamedTuple):
    """Where a fit ended."""

    columns: tuple[str, ...]
    programs: Sequence[Program]  # the model, and then the others of the front
    population: State | None = None
    name: str | None = None  # of the model, if it is a named form


@contextmanager
def restoring(what: str) -> Iterator[None]:
    """Data of the wrong shape raise all kinds of error."""
    try:
        yield
    except (LookupError, TypeError, ValueError, OverflowError, AttributeError) as error:
        raise StateError(f"The stored {what} is damaged.") from error


def require(is_sound: Any) -> None:
    """Within `restoring`. An array has to be true throughout."""
    if not np.all(is_sound):
        raise ValueError


def checked(array: Any, dtype: DTypeLike, *shape: int) -> np.ndarray:
    """Within `restoring`: the array, if it has this type and shape."""
    require(array.dtype == dtype and array.shape == shape)
    return array


def saved(array: np.ndarray) -> Any:
    """A copy. That of records is a dictionary of their fields."""
    return (
        {name: saved(array[name]) for name in array.dtype.names}
        if array.dtype.names
        else array.copy()
    )


def restore(array: np.ndarray, copy: Any) -> None:
    """Fill the array from what `saved` gave."""
    for name in array.dtype.names or ():
        restore(array[name], copy[name])
    if not array.dtype.names:
        array[...] = checked(copy, array.dtype, *array.shape)


def saved_programs(programs: Iterable[Program]) -> State:
    """Node by node: the place of an operator among `operators`, or a column, or a number."""
    operators, ends, kinds, values = {name: k for k, name in enumerate(OPERATORS)}, [0], [], []
    for program in programs:
        for node in program:
            if isinstance(node, str):
                kinds.append(operators[node])
                values.append(0.0)
            else:
                kinds.append(COLUMN if isinstance(node, Variable) else NUMBER)
                values.append(node.position if isinstance(node, Variable) else node)
        ends.append(len(kinds))
    arrays = np.array(ends, np.int64), np.array(kinds, np.int8), np.array(values, np.float64)
    return dict(zip(("ends", "kinds", "values"), arrays, strict=True), operators=list(operators))


def restored_programs(state: State, n_columns: int) -> list[Program]:
    """Within `restoring`."""
    operators, kinds, values = state["operators"], state["kinds"], state["values"]
    columns = values[kinds == COLUMN]
    require(OPERATORS.keys() >= set(operators) and (columns >= 0) & (columns < n_columns))
    nodes: list[Node] = [
        operators[kind] if kind >= 0 else Variable(int(value)) if kind == COLUMN else float(value)
        for kind, value in zip(kinds.tolist(), values.tolist(), strict=True)
    ]
    programs = [tuple(nodes[start:end]) for start, end in pairwise(state["ends"].tolist())]
    for program in programs:
        fold(program, lambda *_: None)  # raises unless it is one whole tree
    return programs
