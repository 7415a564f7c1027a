"""The names of columns: how they are tidied, and how a model finds its own in a new table."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from gpq.service._wording import listing
from gpq.service.datasets._units import is_symbol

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
        renamed = {j: next(free) for j, own in enumerate(names) if own == name}
        names = [renamed.get(j, own) for j, own in enumerate(names)]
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
        return [at for at in found if not _differ_in_unit(name, spelt[at])]

    return {name: exact.get(tidy(name)) or in_any_case(name) for name in wanted}


def _differ_in_unit(first: str, second: str) -> bool:
    """As `P [mW]` and `P [MW]` do."""
    units = [re.search(r"[\[(]([^\])]+)[\])]$", name) for name in (first, second)]
    found = {unit[1] for unit in units if unit and is_symbol(unit[1])}
    return len(found) > 1
