"""What the words of an outcome's labels say: which is the death or the disease, and which not."""

import re
from collections.abc import Sequence

from gpq.service.study._profiles import vocabulary, words_of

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
    r"|dement\w*|readmi\w*|reject\w*|hypertens\w*|enferm[ao]|malade|r[ée]cidiv\w*)(free)?\b"
)
_SPARED = re.compile(
    r"\b(alive|living|live[ds]?|surviv(e|ed|ing|ors?|al)|lebend|lebt|vivante?|viv[ao]|healthy"
    r"|gesund|well|none|ned|remission)\b"
)
# These tell classes apart, but say nothing of follow-up.
_COMPARISON = re.compile(r"\b(controls?|benign|normal|negative|neg|unaffected|sain|san[ao])\b")
_CENSORED = re.compile(r"\b(cens|censor\w*|zensiert|lost|ltfu|withdr\w*|ongoing|end of)\b")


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

    def weight(label: str) -> int:
        text, others = _letters(label), [_letters(other) for other in labels if other != label]
        is_denial = any(re.fullmatch(f"(no[nt]?){re.escape(other)}", text) for other in others)
        return harm(label) or -bool(is_denial or _COMPARISON.search(label.lower()))

    return max(reversed(labels), key=weight)


def _letters(label: str) -> str:
    return "".join(words_of(label))


def event_sign(label: str) -> int:
    """1 if the label says that the event happened, -1 if it says that it did not, or else 0."""
    text = " ".join(words_of(label))
    if text in ("uncensored", "not censored"):
        return 1
    if _CENSORED.search(text) or re.search(r"^(no|not|without|sin|sans)\b|\bfree$", text):
        return 1 if re.fullmatch(r"not (alive|living|survived)", text) else -1
    return min(harm(label), 1)


def speak_of_survival(labels: Sequence[str]) -> bool:
    """Whether they mark a column as an endpoint, whatever its name."""
    texts = [" ".join(words_of(label)) for label in labels]
    has_death = any(_DEATH.search(text) for text in texts) and min(map(event_sign, labels)) < 0
    return has_death or any(re.search(r"\bcensored\b", text) for text in texts)
