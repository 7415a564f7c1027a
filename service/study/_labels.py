"""What the words of a label say: yes or no, a death, a disease, or no event."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from gpq.service.study._columns import vocabulary, words_of

_YES = vocabulary("1 true t yes y ja oui si sí sim")
_NO = vocabulary("0 false f no n nein nee non não")
_NEGATION = re.compile(r"\b(no|not|non|without|never|kein\w*|nicht|sans|sin)\b|fre[ei]\b")
_DEATH = re.compile(
    r"\b(non ?)?(dead|deaths?|died|dies|deceased|expired|fatal|killed|lethal|mortality|dod|tot|tod"
    r"|(ver|ge)storben|décès|décédée?|mort|muert[aeo]|fallecid[ao]|overleden)(free)?\b"
)
_DISEASE = re.compile(
    r"\b(non ?)?(events?|relaps\w*|recur\w*|rezidiv\w*|progress\w*|metasta\w*|fail\w*|malign\w*"
    r"|diseased?|cancer\w*|tumou?r|carcinoma|case|sick|ill|krank|infect\w*|diabet\w*|abnormal"
    r"|patholog\w*|affected|positive|pos|stroke|sep(sis|tic)|toxic\w*|complications?"
    r"|dement\w*|readmi\w*|reject\w*|hypertens\w*|enferm[ao]|malade|r[ée]cidiv\w*"
    r"|(graft|implant|pregnancy) los[st])(free)?\b"
)
_SPARED = re.compile(
    r"\b(alive|living|live[ds]?|surviv(e|ed|ing|ors?|al)|lebend|lebt|vivante?|viv[ao]|healthy"
    r"|gesund|well|none|ned|remission)\b"
)
# These tell classes apart, but say nothing of follow-up.
_COMPARISON = re.compile(r"\b(controls?|benign|normal|negative|neg|unaffected|sain|san[ao])\b")
_CENSORED = re.compile(
    r"\b(cens|censor\w*|zensiert|lost|ltfu?|withdr\w*|ongoing|end of|study end|drop\w* ?out"
    r"|emigrat\w*|moved|administrative\w*|(loss to|in|under) follow ?up)\b"
)
_NO_DEATH = re.compile(rf"\b(no|not|non|without) {_DEATH.pattern}|(death|mortality) ?free|^nond")
_DENIAL = re.compile(r"^(no|not|without|sin|sans)\b|\bfree$")
_RELAPSE = re.compile(r"relaps\w*|recur\w*")
_ANY_EVENT = rf"(events?|death|dead|died|disease|failure|progression|metastas.s|{_RELAPSE.pattern})"
_UNHARMED = re.compile(
    rf"\b((no|not|without|w o|free of) (evidence of )?{_ANY_EVENT}|{_ANY_EVENT} ?free|^no$|none"
    r"|alive|living|live[ds]?|surviv(ed|ing|ors?)|lebend|lebt|vivante?|viv[ao]|healthy|gesund|well"
    r"|ned|cens|censor(ed|ing)?|zensiert|ongoing|end of (study|follow ?up)|(in|under) follow ?up)\b"
)
_AROUND_NO_EVENT = vocabulary(
    "still and or at to of in the from by last contact seen follow up followup fu study trial "
    "end patient subject consent away abroad right"
)
_UNDECIDED = re.compile(
    r"\b(transfer\w*|complet\w*|finish\w*|discharg\w*|discontinu\w*|relocat\w*|migrat\w*|left"
    r"|refus\w*|declin\w*|stopped|ended|closed|exit\w*|exclu\w*|(in)?active|stable|functioning"
    r"|continu\w*|pending|still|current\w*|(on|off|in) (study|treatment|therapy|care|hospital)"
    r"|follow ?up|consent|cut ?off|unknown|missing|unclear)\b|^(other|9+)$"
)
_OTHER_CAUSE = re.compile(
    r"((of|from|by|due to) )?((an)?others?|competing|unrelated)( (cause|event|risk|reason)s?)?"
    r"|(in )?(remission|cr)|nrm|trm"
)
_DENIED = re.compile(r"\b(?:non ?|(?:no|not|without|w o) (?:of |from |due to )?)(\w+)|(\w+) free\b")
_ALIKE = 0.75  # the share of their letters that two words have in common; one wrong in four


def flag_order(labels: Sequence[str]) -> tuple[str | None, str | None] | None:
    """The label for no and that for yes, if all are of that kind. A column may lack one."""
    no, yes = ([label for label in labels if label.lower() in words] for words in (_NO, _YES))
    if len(no) > 1 or len(yes) > 1 or not labels or len(no) + len(yes) < len(labels):
        return None
    return next(iter(no), None), next(iter(yes), None)


def harm(label: str) -> int:
    """2 for a death, 1 for a disease, -1 for their absence, and 0 if the words do not say."""
    text = " ".join(words_of(label))
    is_negated = bool(_NEGATION.search(text) or re.match(r"non\w{4}", text))
    if _SPARED.search(text) and not _DEATH.search(text):
        return 1 if re.search(r"\b(not|non) ", text) or " with " in text else -1
    if level := 2 if _DEATH.search(text) else 1 if _DISEASE.search(text) else 0:
        return -1 if is_negated and not text.startswith(("dead ", "died ")) else level
    return 0


def positive_class(labels: Sequence[str]) -> str:
    """Of two classes: yes, or the death or the disease, or else the last when sorted."""
    if (flags := flag_order(labels)) and flags[1]:
        return flags[1]
    letters = {label: "".join(words_of(label)) for label in labels}

    def weight(label: str) -> int:
        denials = [f"(no[nt]?){re.escape(letters[other])}" for other in labels if other != label]
        is_denial = any(re.fullmatch(denial, letters[label]) for denial in denials)
        return harm(label) or -bool(is_denial or _COMPARISON.search(label.lower()))

    return max(reversed(labels), key=weight)


def _event_sign(label: str) -> int:
    text = " ".join(words_of(label))
    if text in ("uncensored", "not censored"):
        return 1
    if _DEATH.search(text) and not (_NO_DEATH.search(text) or _CENSORED.search(text)):
        return -1 if text.startswith(("no ", "nonfatal")) else 1  # as a death without relapse is
    if _CENSORED.search(_DISEASE.sub("x", text)) or _DENIAL.search(text):
        return 1 if re.fullmatch(r"not (alive|living|survived)", text) else -1
    return min(harm(label), 1)


def speak_of_survival(labels: Sequence[str]) -> bool:
    """Whether they mark a column as an endpoint, whatever its name."""
    texts = [" ".join(words_of(label)) for label in labels]
    has_death = any(_DEATH.search(text) for text in texts) and min(map(_event_sign, labels)) < 0
    return has_death or any(re.search(r"\bcensored\b", text) for text in texts)


def _text(label: str) -> str:
    """With what stands in brackets, and without a leading code, as in `0:LIVING`."""
    return re.sub(r"^\d+ ", "", " ".join(words_of(re.sub(r"[\[(]", " ", label))))


def _means_no_event(label: str) -> bool:
    """As a whole, since `graft lost` and `discharged alive` are events in spite of one word."""
    rest, n_found = re.subn(f"{_UNHARMED.pattern}|{_CENSORED.pattern}", " ", _text(label))
    return bool(n_found) and _AROUND_NO_EVENT.issuperset(rest.split())


def says_spared(label: str) -> bool:
    """Unlike `lost` or `withdrawn`, which leave open what the rows that stayed are called."""
    text = _text(label)
    return bool(_DENIAL.search(text) or (_means_no_event(label) and _UNHARMED.search(text)))


def event_signs(labels: Sequence[str]) -> list[int]:
    """1 for each label that says that an event happened, -1 for none, and 0 if it is open."""
    signs = list(map(_event_sign, labels))
    if len(labels) <= 2:  # each is then the other's opposite, so a part of it is enough
        return signs
    denials = {form.format(_text(x)) for x in labels for form in ("no {}", "{} free")}
    return [
        -1 if _means_no_event(label) or _text(label) in denials else max(sign, 0)
        for label, sign in zip(labels, signs, strict=True)
    ]


def may_only_end_follow_up(label: str) -> bool:
    """Whether it may be a cause, or just the state in which follow-up ended."""
    text = _text(label)
    if _event_sign(label) > 0 and _DEATH.search(text):
        return False
    rest, patterns = _DISEASE.sub("x", text), (_UNDECIDED, _SPARED, _CENSORED, _DENIAL)
    return label.startswith("-") or any(pattern.search(rest) for pattern in patterns)


def nearly_repeats(label: str, other: str) -> bool:
    """As a slip of the keys does, or another word for the same."""
    texts = _text(label), _text(other)
    if any(all(map(same.fullmatch, texts)) for same in (_DEATH, _RELAPSE)):
        return _event_sign(label) == _event_sign(other)
    words = [text.split() for text in texts]
    if len(words[0]) != len(words[1]):
        return "".join(words[0]) == "".join(words[1])
    # Short words and numbers tell causes apart, as in `type A` and `grade3`.
    slips = [
        (a + b).isalpha()
        and max(len(a), len(b)) > 3
        and (sorted(a) == sorted(b) or SequenceMatcher(None, a, b).ratio() >= _ALIKE)
        for a, b in zip(*words, strict=True)
        if a != b
    ]
    return slips == [True]


def is_another_cause(label: str, causes: Sequence[str]) -> bool:
    """Whether it is named only by how it differs from the cause of interest."""
    text = _text(label)
    if _OTHER_CAUSE.fullmatch(" ".join(_DEATH.sub("", text).split())):
        return True
    # `non-cancer death` denies another of the causes, and `non-Hodgkin lymphoma death` does not.
    named = {word for cause in causes if cause != label for word in _text(cause).split()}
    denied = {"".join(found) for found in _DENIED.findall(text)}
    return _event_sign(label) > 0 and bool(_DEATH.search(text) and denied & named)
