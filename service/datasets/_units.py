"""What a unit of measurement looks like."""

import re
from typing import Any, Self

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


class Units(dict[str, str]):
    """Column → unit. It is not changed once made, so pandas need not copy it at every step."""

    def __deepcopy__(self, _memo: Any) -> Self:
        return self


def is_unit(text: str) -> bool:
    is_amount = re.match(r"[<>~]?\s*\d[\d.,]*\s*[%°€$£]|[$€£]\s*\d|\(\d[\d.,]*\)", text)
    return len(text) <= _LONGEST_UNIT and not is_amount and bool(_UNIT.fullmatch(text))


def is_symbol(text: str) -> bool:
    """Whether it is made of symbols such as mW, whose case counts, and not of words."""
    return bool(re.fullmatch(rf"(?:(?:{_SYMBOL})(?:\^?-?\d)?(?:[ /*·.]|$))+", text[:_LONGEST_UNIT]))


def bare_unit(text: str) -> str:
    """Without the brackets around it. Empty for a column that has no unit."""
    text = re.sub(r"^\[([^\]]*)\]$|^\(([^)]*)\)$", r"\1\2", text).strip()
    return "" if text in ("-", "--", "–", "—") else text
