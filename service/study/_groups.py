"""Which rows belong together: ids and names, the subjects that they mark, and subgroups."""

import base64
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._records import Json
from gpq.service._text import rows, unknown
from gpq.service.study._columns import Profile, ranked, vocabulary, words_of
from gpq.service.study._dataset import Dataset
from gpq.service.study._labels import flag_order
from gpq.service.tables._cells import (
    are_dates,
    are_ids,
    as_number,
    read_labels,
    read_numbers,
    recode,
)
from gpq.service.tables._names import find_columns, shown_labels

_PEOPLE = (
    "patient|pat|pt|subject|subj|usubj|participant|person|individual|indiv|volunteer|proband"
    "|respondent|donor|record|student|pupil|customer|client|user|employee|player"
    "|paciente|paziente|patienten|sujet|sujeto|teilnehmer"
)
# Alone, these may also name a count or a species.
_KINDS = (
    "case|fall|resp|mother|child|infant|baby|animal|mouse|rat|dog|cow|pig|chick|bird|fish|plant"
    "|tree"
)
_SUBJECTS = f"{_PEOPLE}|{_KINDS}"
_SCHOOL_SUBJECT = re.compile(r"math\w*|english|science|physics|history|biology", re.IGNORECASE)
_ID_WORDS = "id|ident|identifier|no|nr|num|number|nummer|code|key|barcode|ref|uid"
_NAMED_AS_SUBJECT = re.compile(
    rf"(\w+ )?({_SUBJECTS}) ?({_ID_WORDS})|(id|no|nr|num) ?({_SUBJECTS})"
    r"|mrn|[ersp]id|nhs ?(no|number)?|ssn|bsn|dni|seqn|uuid|study ?id"
    r"|(study|screening|randomi[sz]ation|hospital|chart|medical record) ?(no|nr|num|number)"
)
_NAMED_AS_ID = re.compile(r"(.* )?(id|uid|nr|identifier|barcode|accession)( \d+)?|id .*")
_NAMED_AS_ROW = re.compile(
    r"((row|obs|sample|serial|seq|s|sl|lfd|running) ?)?(names?|n[or]|num(ber|mer)?|index|idx)"
    r"|row|obs|observation|sample|lfd|unnamed 0|1|"
)
_NAMED_AS_PERSON = re.compile(
    rf"((first|last|full|given|family|middle|maiden|sur|fore|vor|nach|{_SUBJECTS}) ?)?name"
    r"|nom|prénom|nombre|apellidos?|naam|姓名|氏名|фио|фамилия"
    r"|initials|e ?mail|(home )?address|(tele)?phone"
)
_STAFF = vocabulary(
    "doctor physician surgeon nurse clinician oncologist radiologist pathologist therapist "
    "consultant operator observer rater reader examiner interviewer technician teacher author "
    "owner arzt reviewer assessor investigator"
)
# A column with one of these words marks no subject, unless it is an id with traits.
_OCCASIONS = vocabulary(
    "visit occasion session wave period round trial rep replicate repeat repetition timepoint "
    "time day week month quarter year hour minute date cycle step sequence order item question "
    "days weeks months years yr t"
)
_CATEGORIES = vocabulary(
    "centre center site hospital clinic ward team store school batch lab region country state "
    "county city town district province zip postcode treatment arm drug dose diagnosis dx icd "
    "type class category kind stage grade group species strain variety genotype gene occupation "
    "job industry make model brand vendor manufacturer product colour color race ethnicity "
    "language material department cause procedure histology location cultivar compound "
    "condition"
)
_NO_SUBJECTS = _OCCASIONS | _CATEGORIES | _STAFF
_QUANTITIES = vocabulary(
    "age height weight length size count score rank level temperature temp pressure rate "
    "income price wavelength frequency channel distance position angle x"
)
_FULL_NAME = re.compile(r"([A-ZÀ-Þ][^\W\d]*[.,'-]? ?){1,3}[ ,][A-ZÀ-Þ][^\W\d]*([.'-]\w*)?")
_TITLE_OR_EMAIL = re.compile(r"\b(Dr|Prof|Mr|Mrs|Ms|Miss)\b\.? [A-ZÀ-Þ]|\w@[\w-]+\.\w")
_NAMED_AS_REMARK = re.compile(r"(.* )?(remarks?|comments?|notes?|bemerkung(en)?|kommentar)")
_LONGEST_NAME = 60
_NUMBERED = re.compile(r"(\D*)\d.*")
_FEWEST_NAMED = 3  # subjects, if the column's name leaves no doubt
_FEWEST_LABELS = 5
_FEWEST_UNNAMED = 10  # with fewer values, a column under any other name is a category
_MANY_CODES = 20
_MOST_CATEGORIES = 100  # more texts are no predictor, so they may as well be subjects
_MOST_CANDIDATES, _MOST_WITNESSES, _MOST_SUBJECTS = 20, 50, 2000  # keep large tables quick
_FEWEST_DIFFERENCES = 15  # that chance would put among the pairs, so that none is no accident
# The variance within subjects, as a share of that between them. A height gives 0, and a weight
# that drifts between visits about 0.05.
_STEADY_PREDICTOR = 0.1
_STEADY_TARGET = 0.5


def may_be_an_id(name: str) -> bool:
    """By its name alone, as for new rows."""
    phrase = " ".join(words_of(name))
    is_bare = re.fullmatch(_SUBJECTS, phrase)
    return bool(is_bare or _NAMED_AS_SUBJECT.fullmatch(phrase) or _NAMED_AS_ID.fullmatch(phrase))


def identifies(column: Profile, classes: Profile | None = None) -> str | None:
    """Why the column may say who a row is, if it may. `classes` is a target that has them."""
    if column.numbers is not None and not column.is_whole:
        return None
    if _holds_names(column):
        return "people's names"
    if column.is_text and _NAMED_AS_REMARK.fullmatch(column.phrase):
        return "free text, which may name people"
    if may_be_an_id(column.name):
        is_bare = re.fullmatch(_SUBJECTS, column.phrase)
        return "an id" if not is_bare or _has_many_alike(column) else None
    if column.numbers is None:
        is_unique = len(column.labels) > len(column.cells) / 2 and not are_dates(column.labels)
        is_id = is_unique and are_ids(column.labels, len(column.cells))
        return "an id" if is_id and (column.is_text or _are_codes(column.labels)) else None
    is_named = _NAMED_AS_ROW.fullmatch(column.phrase)
    if not (is_named or classes) or not len(column.counts) == len(column.cells) > _FEWEST_UNNAMED:
        return None
    if is_named:
        return "a row number"
    # Under another name it may be a dose, but not in a file that lists one class after another.
    in_order = classes.codes[column.codes.argsort()] if classes else np.empty(0)
    is_sorted = np.count_nonzero(np.diff(in_order)) < len(np.unique(in_order))
    is_quantity = column.has_word(_QUANTITIES | _OCCASIONS | {"dose"})
    return "a row number" if is_sorted and _runs_on(column) and not is_quantity else None


def _has_many_alike(column: Profile) -> bool:
    """A bare `patient` or `case` may be a yes or no, and `child` a count with mostly low values."""
    counts, fewest = column.counts, _FEWEST_NAMED
    if re.fullmatch(_KINDS, column.phrase):
        may_be_other = not _are_codes(column.labels) if column.is_text else "0" in column.labels[:1]
        fewest = _FEWEST_UNNAMED if may_be_other else _FEWEST_LABELS
    if column.is_text and any(map(_SCHOOL_SUBJECT.fullmatch, column.labels)):
        return False
    return len(counts) >= fewest and counts.max() <= max(5 * np.median(counts), counts.sum() / 10)


def _holds_names(column: Profile) -> bool:
    if _NAMED_AS_PERSON.fullmatch(column.phrase):
        return column.numbers is None or "phone" in column.phrase
    if column.numbers is not None or not (labels := column.labels[:_MOST_SUBJECTS]):
        return False
    if any(map(_TITLE_OR_EMAIL.search, labels)):
        return True
    last = "".join(column.words[-1:])
    if (
        last in _STAFF
        or (last == "by" and column.words[0].endswith("ed"))
        or (last == "name" and column.has_word(_STAFF))
    ):
        # Unless they are numbered, as `rater 1`, or say whether there was one.
        are_words = all(re.fullmatch(r"\D{3,}", label) for label in labels)
        is_role = not _STAFF.isdisjoint(words_of(" ".join(labels)))
        return are_words and not is_role and not flag_order(labels)
    are_names = [len(x) <= _LONGEST_NAME and bool(_FULL_NAME.fullmatch(x)) for x in labels]
    is_many = len(labels) >= _FEWEST_UNNAMED and not column.has_word(_CATEGORIES)
    return is_many and sum(are_names) >= 0.8 * len(labels)


def subject_column(
    columns: Sequence[Profile], ids: Sequence[Profile], target: Profile
) -> Profile | None:
    """The column whose value the rows of one subject share. `ids` are some of the `columns`."""
    # A unique `id` may number the visits, but a unique `patient_id` means one row for each.
    is_one_row_each = any(
        re.match("(pat|subj|partic).*", column.phrase) and len(column.counts) == len(column.cells)
        for column in ids
    )
    candidates = [
        column
        for column in [*ids, *(c for c in columns if c not in ids and not is_one_row_each)]
        if _may_mark_subjects(column, column in ids)
    ][:_MOST_CANDIDATES]
    witnesses = [column for column in columns if column not in ids][:_MOST_WITNESSES]
    found = {}
    for column in candidates:
        n_values = len(column.counts)
        is_named = column in ids and names_a_subject(column)
        others = [w for w in witnesses if w is not column and _may_be_a_trait(w, column)]
        # A trait is a predictor that hardly changes within a subject.
        has_traits = any(_is_steady(w, column, _STEADY_PREDICTOR) for w in others)
        if is_named or has_traits or _marks_subjects_alone(column, column in ids, target):
            # With traits, a coarser column keeps more rows together. Without, it may be a centre.
            found[column] = is_named, has_traits, -n_values if has_traits else n_values
    return max(found, key=found.__getitem__, default=None)


def names_a_subject(column: Profile) -> bool:
    patterns = [_NAMED_AS_SUBJECT.pattern, _SUBJECTS, "id|name"]
    return any(re.fullmatch(pattern, column.phrase) for pattern in patterns)


def _may_mark_subjects(column: Profile, is_id: bool) -> bool:
    is_coded = column.numbers is not None or len(column.labels) <= _MOST_CATEGORIES
    if not is_id and is_coded and column.has_word(_NO_SUBJECTS | _QUANTITIES):
        return False
    fewest = _FEWEST_NAMED if is_id and names_a_subject(column) else _FEWEST_UNNAMED
    if not (column.numbers is None or column.is_whole) or len(column.counts) < fewest:
        return False
    if _NAMED_AS_REMARK.fullmatch(column.phrase):
        return False
    # An id that stands only in each subject's first row repeats nowhere.
    if column.counts.max() == 1:
        return is_id and not column.gaps[0] and column.gaps.mean() > 0.5
    if is_id:
        return True
    if column.numbers is None:
        return not are_dates(column.labels)
    return column.has_word(_ID_WORDS.split("|")) or _is_numbered(column)


def _is_numbered(column: Profile) -> bool:
    """As ids are: in steps of one from 0, 1 or a large number, or all long and of equal length."""
    values = np.unique(np.asarray(column.numbers)[~column.gaps])
    is_long = values[0] >= 1e5 and len({len(f"{end:.0f}") for end in values[[0, -1]]}) == 1
    is_round = (values % 10 == 0).mean() > 0.5
    starts_as_ids = 0 <= values[0] <= 1 or values[0] >= 100
    return (_runs_on(column) and starts_as_ids) or (is_long and not is_round)


def _runs_on(column: Profile) -> bool:
    """Most ids follow the one before, even after exclusions or with a centre's number in front."""
    return bool((np.diff(np.unique(np.asarray(column.numbers)[~column.gaps])) == 1).mean() > 0.5)


def _are_codes(labels: Sequence[str]) -> bool:
    """Such as S-001 and S-002, or 01-701-1015."""
    found = [_NUMBERED.fullmatch(label) for label in labels[:_MOST_SUBJECTS]]
    if not all(found) or len({match[1].lower() for match in found if match}) > 1:
        return False
    prefix = words_of(found[0][1]) if found[0] else []
    if not prefix:
        return all(re.fullmatch(r"\d\w*([-_/]\w+)+", label) for label in labels[:_MOST_SUBJECTS])
    return _NO_SUBJECTS.isdisjoint(prefix)


def _may_be_a_trait(witness: Profile, column: Profile) -> bool:
    """A second coding of the same thing, such as a category's name beside its number, is none."""
    if witness.numbers is None:
        return witness.has_at_most(len(column.counts) // 2)
    return not (
        witness.is_whole and len(witness.counts) == len(column.counts) and _runs_on(witness)
    )


def _marks_subjects_alone(column: Profile, is_id: bool, target: Profile) -> bool:
    """Without a trait, only the column's form and the target can show it."""
    n_values, counts = len(column.counts), column.counts
    if is_id:
        return not column.has_word(_NO_SUBJECTS)
    is_small = n_values >= _MANY_CODES or counts.mean() <= _FEWEST_UNNAMED
    is_balanced = bool(np.bincount(counts).max() >= 0.8 * n_values)
    if not is_small:
        return False
    if column.numbers is None and _are_codes(column.labels):
        return True
    if column.numbers is not None or n_values < _MANY_CODES:
        return is_balanced and _is_steady(target, column, _STEADY_TARGET)
    is_design = is_balanced and counts.mean() <= _FEWEST_UNNAMED
    return is_design or _is_steady(target, column, _STEADY_TARGET)


def _is_steady(witness: Profile, column: Profile, share: float) -> bool:
    """Whether the witness hardly varies within a value of the column, and jumps to the next.

    A function of a measured quantity varies little within its values too, but changes smoothly.
    """
    rows = np.flatnonzero((column.codes >= 0) & (column.codes < _MOST_SUBJECTS) & ~witness.gaps)
    rows = np.random.default_rng(0).permutation(rows)[: 10 * _MOST_SUBJECTS]
    order = column.codes[rows].argsort(kind="stable")
    values = witness.codes[rows] if witness.numbers is None else ranked(witness.numbers[rows])
    is_within = np.diff(column.codes[rows][order]) == 0

    def differences(ordered: np.ndarray) -> np.ndarray:
        steps = np.diff(ordered)
        return steps != 0 if witness.numbers is None else steps**2

    by_chance, found = differences(values), differences(values[order])
    if is_within.all() or is_within.sum() * np.mean(by_chance > 0) < _FEWEST_DIFFERENCES:
        return False
    within, between = found[is_within].mean(), found[~is_within].mean()
    return bool(within <= share * min(between, by_chance.mean()) and between > by_chance.mean() / 2)


_MOST_TRAITS = 50  # columns that are tried; a few suffice to tell subjects apart
_MOST_ALIKE = 0.1  # a share of the subjects
_MOST_UNTRACED = 0.02  # a share of the rows; so few cannot lift a score by much


def read_groups(table: pd.DataFrame, name: str, where: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's group, as a position among the groups' labels.

    A row without an id joins the subject whose traits it has: the values, such as a height, that
    never change within a subject. If ids stand only in each subject's first row, they carry on.
    """
    codes, labels = read_labels(table[name])
    if not (gaps := np.isnan(codes)).any():
        return codes.astype(np.intp), labels
    if not gaps[0] and len(labels) == np.count_nonzero(~gaps) < len(codes) / 2:
        return pd.Series(codes).ffill().to_numpy(np.intp), labels
    traits = _traits(table.loc[:, table.columns != name], codes)
    subjects = pd.Series(codes).groupby(traits)
    n_alike = subjects.transform("nunique").to_numpy()
    # Subjects that a row could each belong to become one group, unless that takes in too many.
    is_traced = pd.Series(gaps).groupby(traits).transform("any").to_numpy()
    is_traced = is_traced & (n_alike <= max(1, _MOST_ALIKE * len(labels)))
    untraced = gaps & ~is_traced
    codes = np.where(is_traced, subjects.transform("first"), codes)
    if not labels or untraced.sum() > max(1, _MOST_UNTRACED * len(codes)):
        raise InputError(
            f"{where}: the `group` column {name!r} is empty in {rows(table.index[gaps])}, so a "
            "subject's rows could fall on both sides of a split. Fill the cells, or set "
            "`group = false` if no subject has several rows."
        )
    unknown = np.isnan(codes)
    distinct, codes[unknown] = np.unique(traits[unknown], return_inverse=True)
    codes[unknown] += len(labels)
    return codes.astype(np.intp), (*labels, *(f"(empty {n + 1})" for n in range(len(distinct))))


def _traits(table: pd.DataFrame, codes: np.ndarray) -> np.ndarray:
    """A number for each row, which is equal where the columns that no subject changes are."""
    known = ~np.isnan(codes)
    columns = [pd.factorize(cells)[0] for _, cells in table.iloc[:, :_MOST_TRAITS].items()]
    steady = [
        column
        for column in columns
        if (pd.Series(column[known]).groupby(codes[known]).nunique() == 1).all()
    ]
    return np.unique(np.c_[np.zeros(len(codes)), *steady], axis=0, return_inverse=True)[1].ravel()


_MOST_LABELS = 30
_MOST_NUMBERS = 10  # more values are a measurement, which is cut into thirds
_IN_NONE = 255
_FEWEST_ROWS = 5  # the mean outcome of fewer tells too much of one person, whom the label may name


@dataclass(frozen=True, eq=False)
class Subgroups:
    labels: Sequence[str]
    codes: np.ndarray  # for each row of the dataset, a position in `labels` or beyond them

    def to_json(self) -> Json:
        packed = zlib.compress(self.codes.astype(np.uint8).tobytes())
        return {"labels": list(self.labels), "codes": base64.b64encode(packed).decode()}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        codes = zlib.decompress(base64.b64decode(data["codes"]))
        return cls(data["labels"], np.frombuffer(codes, np.uint8))


def read_subgroups(
    table: pd.DataFrame,
    names: Sequence[str],
    dataset: Dataset,
    target: str | None,
    where: str,
    n_before: int = 0,
) -> dict[str, Json]:
    """By column. The `n_before` training rows that precede an external cohort are in none."""
    where, found = f"{where}: `subgroups`", {}
    event = dataset.roles.get("event")
    for name, positions in find_columns(names, table.columns).items():
        if not positions:
            raise InputError(f"{where}: {unknown('column', name, filter(None, table))}")
        cells = table.iloc[:, positions[0]].loc[dataset.file_rows]
        if {name, cells.name} & {target, dataset.target.name, event and event.name}:
            raise InputError(
                f"{where}: {name!r} is the outcome, and a score among rows that were chosen by "
                "their outcome means nothing. Remove it."
            )
        codes, labels = _read_subgroup(cells, where)
        if identifies(Profile(str(cells.name), cells)) or _marks_groups(codes, dataset):
            labels = tuple(shown_labels(name, labels))
        codes, labels = _pooled(codes, labels)
        if np.isnan(codes).any():
            codes, labels = np.nan_to_num(codes, nan=len(labels)), (*labels, "(missing)")
        found[name] = Subgroups(labels, np.r_[np.full(n_before, _IN_NONE), codes]).to_json()
    return found


def _read_subgroup(cells: pd.Series, where: str) -> tuple[np.ndarray, tuple[str, ...]]:
    codes, labels = read_labels(cells)
    if len(labels) > _MOST_NUMBERS and all(as_number(label) is not None for label in labels):
        return _thirds(read_numbers(cells, where))
    if len(labels) > _MOST_LABELS:
        raise InputError(
            f"{where}: column {cells.name!r} has {len(labels):,} categories, and the limit is "
            f"{_MOST_LABELS}. Merge some in a new column."
        )
    return codes, labels


def _marks_groups(codes: np.ndarray, dataset: Dataset) -> bool:
    """Whether most categories hold a single one of the dataset's groups, as subjects' names do."""
    if dataset.groups is None:
        return False
    return bool(pd.Series(dataset.groups[:, 0]).groupby(codes).nunique().median() == 1)


def _pooled(codes: np.ndarray, labels: tuple[str, ...]) -> tuple[np.ndarray, tuple[str, ...]]:
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(labels))
    if not (is_rare := (counts > 0) & (counts < _FEWEST_ROWS)).any():
        return codes, labels
    kept = [label for label, rare in zip(labels, is_rare, strict=True) if not rare]
    return recode(codes, np.where(is_rare, len(kept), np.cumsum(~is_rare) - 1)), (*kept, "(rare)")


def _thirds(values: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    cuts = np.unique(np.nanquantile(values, [1 / 3, 2 / 3], method="lower"))
    ends = [f"{cut:.10g}" for cut in cuts]
    middle = [f"over {ends[0]}, up to {ends[-1]}"] * (len(cuts) > 1)
    codes = np.where(np.isnan(values), np.nan, np.searchsorted(cuts, values))
    return codes, (f"up to {ends[0]}", *middle, f"over {ends[-1]}")
