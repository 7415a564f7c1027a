"""The names and units of columns, and how a model finds its columns in a new table."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Self

import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import listing

# Groups of these kinds are no persons. Any other kind may be, so its labels are not kept.
_PLACE = re.compile(
    r"((study|trial|clinical|recruit\w*|source) )?"
    r"(cent(er|re|ro)|zentrum|site|inst|institution|practice|ward|cohort|dataset|source|country|"
    r"region|state|county|district|city|school|batch|plate|instrument|scanner|material|species|"
    r"year|season|fold)s?( ?(id|no|nr|number|code|name))?"
    # A hospital number or a study id is often a patient's.
    r"|(hospital|hosp|clinic|klinik|study|trial|registry|lab|laboratory)s?( ?name)?"
)


def tidy(name: object) -> str:
    """With one form of each accent, and one plain space for any run of white space."""
    return unicodedata.normalize("NFC", " ".join(str(name).split()))


def spelt_otherwise(headers: Iterable[str]) -> dict[str, str]:
    """Each name whose header has a line break, other spaces or other accents → that header."""
    return {tidy(header): header.strip() for header in headers if tidy(header) != header.strip()}


def loose(name: str) -> str:
    """Without case, and without the mark that NumPy writes before a header."""
    return name.casefold().lstrip("# ")


def shown_labels(column: str, labels: Sequence[str]) -> list[str]:
    """What results call a column's groups: centres keep their labels, and subjects get numbers."""
    if _PLACE.fullmatch(" ".join(re.findall(r"[^\W_]+", column.casefold()))):
        return list(labels)
    return [f"group {number}" for number in range(1, len(labels) + 1)]


def distinct(names: Iterable[str], notes: list[str]) -> list[str]:
    """Equal names are all numbered, so that none stands for one of them by chance."""
    names = [tidy(name) for name in names]
    counts, taken = Counter(names), set(names)
    for name in [name for name in counts if name and counts[name] > 1]:
        free = (f"{name}_{n}" for n in range(1, 2 * len(names)) if f"{name}_{n}" not in taken)
        renamed = {j: next(free) for j, other in enumerate(names) if other == name}
        names = [renamed.get(j, other) for j, other in enumerate(names)]
        notes.append(
            f"the {len(renamed)} columns named {name!r} become {listing(renamed.values())}"
        )
    return names


def columns_meant(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """The names that `find_columns` finds, for any of those wanted."""
    return [names[position] for at in find_columns(wanted, names).values() for position in at]


def find_columns(wanted: Sequence[str], names: Iterable[object]) -> dict[str, list[int]]:
    """For each wanted name, the positions of the columns that could be meant.

    Case is ignored, unless it tells two wanted names or two columns apart.
    """
    exact, alike = defaultdict(list), defaultdict(list)
    for position, name in enumerate(spelt := list(map(tidy, names))):
        exact[name].append(position)
        alike[loose(name)].append(position)
    # pandas calls two columns of one name `a` and `a.1`, where gpq has `a_1` and `a_2`.
    for name in list(exact):
        if (copy := re.fullmatch(r"(.+)\.(\d{1,4})", name)) and copy[1] in exact:
            exact.setdefault(f"{copy[1]}_1", exact[copy[1]])
            exact.setdefault(f"{copy[1]}_{int(copy[2]) + 1}", exact[name])
    rivals = Counter(map(loose, wanted))

    def in_any_case(name: str) -> list[int]:
        found = alike[loose(name)] if rivals[loose(name)] == 1 else []
        return [at for at in found if len({cased_unit(name), cased_unit(spelt[at])} - {""}) < 2]

    return {name: exact.get(tidy(name)) or in_any_case(name) for name in wanted}


def find_cells(table: pd.DataFrame, names: Sequence[str], where: str) -> dict[str, pd.Series]:
    """The columns for those of the names that the table has. Refuses one that it has twice."""
    found = find_columns(names, table.columns)
    if repeated := [name for name, positions in found.items() if positions[1:]]:
        raise InputError(f"{where}: duplicate column name {listing(repeated)}.")
    return {name: table.iloc[:, at[0]].rename(name) for name, at in found.items() if at}


def cased_unit(name: str) -> str:
    """The unit that ends a name, with its brackets, if its case counts as in `P [mW]`."""
    unit = re.search(r"[\[(]([^\])]+)[\])]$", name)
    symbols = rf"(?:(?:{_SYMBOL})(?:\^?-?\d)?(?:[ /*·.]|$))+"
    return unit[0] if unit and re.fullmatch(symbols, unit[1][:_LONGEST_UNIT]) else ""


_SYMBOL = (
    "[fpnuµμmcdhkMGT]?(?:m|g|s|A|K|mol|M|Hz|N|Pa|J|W|Wh|C|V|F|S|T|H|L|l|Gy|Sv|Bq|eV|bar|rad|cal"
    "|Ω|Ω|[Oo]hm|U|IU|Eq|Da|pc|t|B|Nm|Ah)|[мкМсн]?(?:м|г|с|л|Н|Па|Дж|Вт|В|А|К|Гц|моль)"
)
_WORD = (
    "(?:sec|second|min|minute|h|hr|hour|d|day|wk|week|mo|month|y|yr|year|deg|degree|degC|degF"
    "|celsius|kelvin|met(?:er|re)|gram|volt|newton|in|inch|ft|lb|lbf|oz|psi|atm|torr|mmHg|mcg|meq|rpm|bpm"
    "|ppm|ppb|cc|au|mag|mph|count|percent|pct|unit|point|usd|eur|a\\.u\\.)s?"
    "|jahre|tage|ans|jours|años|días|anni|jaar|лет|мин|ч"
)
_UNIT = re.compile(
    rf"[\[(].*[\])]|.*[%°‰℃$€£²³].*"
    r"|(?:(?:1|[x×*]? ?10[\^*eE]?\d+|[x×*]? ?10[⁴-⁹]|beats|breaths|cells)[ /]?|/)?"
    rf"(?:(?:{_SYMBOL}|(?i:{_WORD}))(?:\^?-?\d)?(?:[ /*·.]+|$))+"
)
_LONGEST_UNIT = 24


class ByColumn(dict[str, Any]):
    """For a table's `attrs`. It is not changed once made, so pandas need not copy it each step."""

    def __deepcopy__(self, _memo: Any) -> Self:
        return self


def is_unit(text: str) -> bool:
    is_amount = re.match(r"[<>~]?\s*\d[\d.,]*\s*[%°€$£]|[$€£]\s*\d|\(\d[\d.,]*\)", text)
    return len(text) <= _LONGEST_UNIT and not is_amount and bool(_UNIT.fullmatch(text))


def bare_unit(text: str) -> str:
    """Without the brackets around it. Empty for a column that has no unit."""
    text = re.sub(r"^\[([^\]]*)\]$|^\(([^)]*)\)$", r"\1\2", text).strip()
    return "" if text in ("-", "--", "–", "—") else text
