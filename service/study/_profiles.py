"""A column's name as words and its cells as numbers or labels, each worked out once."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service.datasets._cells import holds_numbers, read_labels, read_numbers
from gpq.service.datasets._suspects import are_numbers

_FIRST_ROWS = 1000  # they rule most things out, and spare a pass over a long table


def words_of(name: str) -> list[str]:
    """In lower case, and without a unit in brackets after a space."""
    name = re.sub(r"\s+[\[(].*[\])]$", "", name).replace("+/-", "±")
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W_]+|±", name.lower())


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    cells: pd.Series

    @cached_property
    def words(self) -> list[str]:
        return words_of(self.name)

    @cached_property
    def phrase(self) -> str:
        return " ".join(self.words)

    def has_word(self, words: Collection[str]) -> bool:
        return any(word in words for word in self.words)

    @cached_property
    def is_text(self) -> bool:
        """False also for numbers with a slip among them, which reading them will point out."""
        return not (holds_numbers(self.cells) or are_numbers(*self._categories))

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """With NaN for a gap. None unless every other cell is a number."""
        if self.is_text:
            return None
        try:
            return read_numbers(self.cells, "")
        except InputError:
            return None

    @cached_property
    def is_whole(self) -> bool:
        if (numbers := self.numbers) is None:
            return False
        return not ((numbers[:_FIRST_ROWS] % 1 > 0).any() or (numbers % 1 > 0).any())

    @property
    def labels(self) -> tuple[str, ...]:
        return self._categories[1]

    @cached_property
    def codes(self) -> np.ndarray:
        """Each cell's position among the sorted distinct values, or -1 for a gap."""
        if holds_numbers(self.cells) and self.numbers is not None:
            return pd.factorize(self.numbers, sort=True)[0]
        return np.nan_to_num(self._categories[0], nan=-1).astype(np.intp)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many rows have each distinct value."""
        return np.bincount(self.codes[self.codes >= 0])

    @cached_property
    def gaps(self) -> np.ndarray:
        return self.codes < 0 if self.numbers is None else np.isnan(self.numbers)

    def has_at_most(self, n_values: int) -> bool:
        if self.numbers is not None and len(pd.unique(self.numbers[:_FIRST_ROWS])) > n_values + 1:
            return False
        return len(self.counts) <= n_values

    @cached_property
    def _categories(self) -> tuple[np.ndarray, tuple[str, ...]]:
        return read_labels(self.cells)
