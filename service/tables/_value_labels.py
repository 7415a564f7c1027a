"""What a column's value labels make of its codes: categories, other numbers, or gaps."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import listing, rows, some
from gpq.service.tables._cells import NO_NUMBER, as_label, as_number, holds_numbers, missing_labels
from gpq.service.tables._names import ByColumn, columns_meant, loose

if TYPE_CHECKING:
    from gpq.service.tables._reader import Purpose, Reading

_LABELLED = 0.9  # of the rows, in a column of categories; the rest are slips
_NO_ANSWER = re.compile(
    r"missing|unknown|refus|don.?t know|no (answer|response|data|information)|^(n/?[ak]|dk|unk)$"
    r"|not (applicable|available|known|done|measured|recorded|reported|asked|ascertained|stated"
    r"|assess(ed|able)|evalua(ted|ble)|tested|specified|documented|collected)"
    r"|unbekannt|keine angabe|fehlend|inconnu|manquant|desconocid|sconosciut|onbekend",
    re.IGNORECASE,
)
_NOTHING = re.compile(r"none|nil|zero", re.IGNORECASE)
_EXTREME = re.compile(r"\b(worst|best)\b", re.IGNORECASE)
_BOUND = re.compile(
    r"[<>≤≥+]|\b(more|less|fewer|older|younger|over|under|above|below|higher|lower|least|plus)\b",
    re.IGNORECASE,
)
# Codebooks keep such codes for missing answers. The short ones are also points of scales.
_LONG_CODE = re.compile(r"-?(9+[6-9]|88+|77+)(\.9+)?")
_SHORT_CODE = re.compile(r"-?[7-9]")


@dataclass(frozen=True, eq=False)
class Labelled:
    """A column as its file stores it. `notes` collects what the user might not expect."""

    cells: pd.Series
    labels: Mapping[str, str]  # by code, in their order
    na_values: Sequence[str] | None
    notes: list[str]

    @cached_property
    def codes(self) -> pd.Series:
        spell = as_label if holds_numbers(self.cells) else str.strip
        return self.cells.map({cell: spell(cell) for cell in self.cells.dropna().unique().tolist()})

    @cached_property
    def counts(self) -> dict[str, int]:
        return self.codes.value_counts().to_dict()

    @cached_property
    def answers(self) -> dict[str, str]:
        """The labels, apart from those for a missing answer."""
        gaps = set(missing_labels(self.na_values))
        if any(as_number(text) is not None for text in self.labels.values()):
            gaps |= NO_NUMBER
        return {
            code: text
            for code, text in self.labels.items()
            if _NOTHING.fullmatch(text) or not (text in gaps or _NO_ANSWER.search(text))
        }

    @cached_property
    def used(self) -> dict[str, str]:
        """The answers that occur."""
        return {code: text for code, text in self.answers.items() if code in self.counts}

    @cached_property
    def unanswered(self) -> dict[str, str]:
        """The other labels that occur."""
        return {c: x for c, x in self.labels.items() if c in self.counts and c not in self.answers}

    @property
    def are_categories(self) -> bool:
        """An amount may have labels too, for its ends or for a missing answer."""
        bare = [n for code, n in self.counts.items() if code not in self.labels]
        is_mostly = sum(bare) <= (1 - _LABELLED) * sum(self.counts.values())
        return not (bare and holds_numbers(self.cells)) or (
            len(self.used) > len(bare) and is_mostly
        )

    @cached_property
    def numbers(self) -> dict[str, str] | None:
        """By code, if all labels are numbers, as where R has written a factor."""
        found = {
            code: "0" if code == "0" and _NOTHING.fullmatch(text) else text
            for code, text in self.used.items()
        }
        return found if found and None not in map(as_number, found.values()) else None

    def as_texts(self) -> pd.Series:
        spelt = {code: self.labels.get(code, code) for code in self.counts}
        return self.codes.map(spelt).astype("str")

    def as_amounts(
        self, values: Mapping[str, str] | None = None, as_text: bool = False
    ) -> pd.Series:
        """With `values` in place of their codes, and gaps for the missing answers."""
        if gaps := self.unanswered:
            self.notes.append(f"{listing(gaps.values())} counts as missing in {self.cells.name!r}")
        if not values:
            return self.cells.mask(self.codes.isin(gaps)) if gaps else self.cells
        spelt = {code: values.get(code, code) for code in self.counts if code not in gaps}
        numbers = {code: as_number(text) for code, text in spelt.items()}
        return self.codes.map(spelt if as_text or None in numbers.values() else numbers)

    def check_no_stray(
        self, where: str, otherwise: str, known: Sequence[str] = (), span: Sequence[float] = ()
    ) -> None:
        """Refuses a labelled code that may be no amount. Those `known`, or in `span`, are."""
        if not holds_numbers(self.cells):
            return
        settled = {*known, *missing_labels(self.na_values)}
        bare = [code for code in self.counts if code not in self.labels]
        bare = bare or [code for code in self.used if not _is_like_missing(code)]
        if not len(values := np.unique([*map(float, bare), *span])):
            return
        for code, text in self.used.items():
            if code not in settled and _is_stray(code, self.answers, values):
                listed = json.dumps([text, *(self.na_values or ["NA"])], ensure_ascii=False)
                raise InputError(
                    f"{where}: column {self.cells.name!r}, "
                    f"{rows(self.cells.index[self.codes == code][:1])}: {code} is labelled "
                    f"{text!r}, and stands apart from the other values. If that means missing, "
                    f"set `na_values` to {listed}. If it is an amount, {otherwise}."
                )


def with_labels(
    table: pd.DataFrame, reading: "Reading", purpose: "Purpose", where: str
) -> pd.DataFrame:
    """Each labelled column as categories or as amounts, unless a model is to decide that."""
    names, notes, taken, kept = list(table), table.attrs["notes"], ByColumn(), ByColumn()
    gaps = ByColumn()
    modelled, used = set(columns_meant(purpose.modelled, names)), set(purpose.used(names))
    for name, labels in table.attrs["stored_labels"].items():
        if name in modelled:
            continue
        column = Labelled(table[name], labels, reading.na_values, notes)
        if column.are_categories and column.numbers:
            is_text = purpose.keeps_spelling(name, [*column.used.values()])
            table[name] = column.as_amounts(column.numbers, is_text)
        elif column.are_categories and loose(name) not in purpose.amounts:
            table[name], taken[name] = column.as_texts(), labels
        else:
            if name in used and loose(name) not in purpose.as_they_are:
                column.check_no_stray(where, "list the column under `keep`")
            if column.are_categories and column.used:
                notes.append(f"{name!r} keeps its codes: {legend(column.used)}")
            table[name], kept[name] = column.as_amounts(), column.answers
            if column.unanswered and holds_numbers(column.cells):
                gaps[name] = [*column.unanswered]
    table.attrs |= {"value_labels": taken, "code_labels": kept, "missing_codes": gaps}
    return table


def legend(labels: Mapping[str, str]) -> str:
    return some([f"{code} = {text!r}" for code, text in labels.items()], most=10)


def numbers_in(text: str) -> list[str]:
    return [as_label(number) for number in re.findall(r"(?:(?<!\w)-)?\d+(?:\.\d+)?", text)]


def _is_like_missing(code: str) -> bool:
    return bool(_LONG_CODE.fullmatch(code) or _SHORT_CODE.fullmatch(code))


def _is_stray(code: str, answers: Mapping[str, str], values: np.ndarray) -> bool:
    """`values` are the column's sure amounts, sorted."""
    text, number, is_like_missing = answers[code], float(code), _is_like_missing(code)
    is_named = any(abs(float(other) - number) <= 1 for other in numbers_in(text))
    if is_named and (_BOUND.search(text) or text == code or not is_like_missing):
        return False  # as a top code, "90 or older"
    if _EXTREME.search(text) or (number == 0 and _NOTHING.fullmatch(text)):
        return False
    if _LONG_CODE.fullmatch(code) or (number < 0 <= values[0] and code[1:] not in answers):
        return True
    if values[0] <= number <= values[-1]:
        return False
    # Other labelled points of a scale may lead up to it.
    edge, labelled = np.clip(number, values[0], values[-1]), np.array([*map(float, answers)])
    between = labelled[(labelled - edge) * (labelled - number) < 0]
    gap = np.diff(np.unique([edge, *between, number])).max()
    if gap <= np.diff(values).max(initial=1):
        return False
    opposite = labelled <= values[0] if number > edge else labelled >= values[-1]
    is_an_end = opposite.any() and not len(between)
    return is_like_missing or not (is_an_end or 2 * gap <= np.ptp(values))
