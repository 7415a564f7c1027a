"""Names by which a formula refers to columns."""

import keyword
import re
import unicodedata
from collections.abc import Collection, Sequence

# Adding a name here would change how stored formulas print.
_RESERVED = frozenset({"exp", "log", "sqrt", "sin", "cos", "__debug__", *keyword.kwlist})
# Signs that tell categories apart, as in size_<=20, ER_- and dose_0.5. A hyphen is no such sign.
_SIGNS = {
    "<=|≤": "_le_",
    ">=|≥": "_ge_",
    "!=|≠": "_ne_",
    "<": "_lt_",
    ">": "_gt_",
    r"\+": "_plus_",
    r"(?<![^\W_])[-−](?=[\w.])|[-−](?=$|[-−+/)])": "_minus_",
    r"(?<=\d)\.(?=\d)": "p",
}
_SIGN = re.compile("|".join(f"({pattern})" for pattern in _SIGNS))


def identifiers(columns: Sequence[str], functions: Collection[str] = ()) -> tuple[str, ...]:
    """A distinct Python name for each column: its name if that is one, or else an alias.

    A column gives up its name to one of `functions`, those that the formula calls. So a function
    that gpq gains later renames nothing in the formulas that were stored before it.
    """
    names = _usable_names(columns)
    taken = {*names, *functions}
    return tuple(_claim(f"{name}_", taken) if name in functions else name for name in names)


def _usable_names(columns: Sequence[str]) -> list[str]:
    taken = {column for column in columns if _is_usable(column)}
    unclaimed = set(taken)
    names = []
    for column in columns:
        if column in unclaimed:
            unclaimed.remove(column)
            names.append(column)
        else:
            names.append(_claim(_readable(column), taken))
    return names


def _claim(stem: str, taken: set[str]) -> str:
    """Take the stem, or if it is taken, the stem with the first free number."""
    name, copy = stem, 1
    while name in taken:
        copy += 1
        name = f"{stem}_{copy}"
    taken.add(name)
    return name


def _is_usable(name: str) -> bool:
    # Python normalises identifiers, so a name that is not normal would not find its column.
    return name.isidentifier() and name not in _RESERVED and unicodedata.is_normalized("NFKC", name)


def _readable(column: str) -> str:
    text = unicodedata.normalize("NFKC", column)
    words = list(_SIGNS.values())
    text = _SIGN.sub(lambda sign: words[(sign.lastindex or 0) - 1], text)
    text = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in text)
    name = unicodedata.normalize("NFKC", re.sub("_+", "_", text).strip("_")) or "x"
    if name in _RESERVED:
        return f"{name}_"
    return name if name.isidentifier() else f"x_{name}"
