"""Units, read by Pint."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from gpq.engine._errors import InputError

_LONGEST = 100  # characters
# Pint computes what it reads, so a tower of powers would never end.
_POWER_OF_A_NUMBER = re.compile(r"[\d⁰¹²³⁴-⁹][\s)]*(\*\*|\^)")
Powers = Mapping[str, float]

# Pint takes no number in a unit, so 10^9/L is read as billion/L.
_MULTIPLES = {3: "thousand", 4: "ten_thousand", 6: "million", 9: "billion", 12: "trillion"}
_MULTIPLE = re.compile(r"^[x×*]?\s*(?:10\s*(?:\^|\*\*?|[eE])\s*|1[eE]|10(?=[¹³⁴⁶⁹]))([\d¹²³⁴⁶⁹]+)")
_DEFINITIONS = (
    "international_unit = enzyme_unit = IU = iu",
    "equivalent = [equivalents] = Eq = eq",
    "beats_per_minute = 1 / minute = bpm",
    *(f"{name} = 1e{power}" for power, name in _MULTIPLES.items()),
)
# What Pint lacks or misreads: to it Nm is a yarn count, pct a picocarat, and deg C has a coulomb.
_SPELLINGS = {
    r"\b([kmM]?N)m\b": r"(\1*m)",
    r"(?i)\b(pct|per ?cent)\b": "percent",
    r"(?i)\ba\. ?u\b\.?|\barb\.? ?units?\b": "1",
    r"(?:\b[Dd]eg(?:rees?)?[ ._]*|[°º] ?)(?:([CFK])|(C)elsius|(F)ahrenheit)\b": r"deg\1\2\3",
    r"(?i)\b(wks?|weeks?)\b": "week",
    r"(?i)\b(mos?|months?)\b": "month",
    r"\by\b|(?i:\b(yrs?|years?)\b)": "year",
    r"(?i)\bdays?\b": "day",
    r"(?i)\b(hrs?|hours?)\b": "hour",
    r"\bBPM\b": "bpm",
    r"\bmcg\b": "ug",
    r"(?i)\bmm ?hg\b": "mmHg",
    r"(?i)^\s*(beats|breaths|cells)?\s*/": "1/",
}


@dataclass(frozen=True)
class Unit:
    symbols: Powers  # as it was written: km/h is {"km": 1, "h": -1}
    dimensions: Powers  # {"[length]": 1, "[time]": -1}
    offset: float = 0.0  # to add, for a scale whose zero is absolute: 273.15 for °C
    factor: float = 1.0  # to a pure number, if it is one: π/180 for degrees
    step: float = 1.0  # its size in base units: 1000 for km


DIMENSIONLESS = Unit({}, {})


@cache
def _registry() -> Any:
    import pint  # slow, and most runs have no units

    registry: Any = pint.UnitRegistry()
    for definition in _DEFINITIONS:
        registry.define(definition)
    return registry


def _for_pint(text: str) -> str:
    def named(found: re.Match[str]) -> str:
        return _MULTIPLES.get(int(unicodedata.normalize("NFKC", found[1])), found[0])

    text = _MULTIPLE.sub(named, text.strip())
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    return text


@cache
def read_unit(text: str, owner: str) -> Unit:
    """`owner` is what has this unit, for the error."""
    if text.strip() in ("", "1", "-"):
        return DIMENSIONLESS
    registry = _registry()
    try:
        if len(text) > _LONGEST or _POWER_OF_A_NUMBER.search(spelt := _for_pint(text)):
            raise ValueError(text)
        unit = registry.parse_units(spelt)
        zero, one = (registry.Quantity(x, unit).to_base_units().magnitude for x in (0.0, 1.0))
        powers = registry.Quantity(1, unit).unit_items()
        symbols = {registry.get_symbol(name): float(power) for name, power in powers}
    except Exception as error:  # Pint's parser raises a dozen kinds
        raise InputError(
            f"The unit of {owner}, {text[:_LONGEST]!r}, is not known. Write it as Pint does, such "
            'as "kg*m/s**2", "mmol/L" or "degC", or "1" for a pure number.'
        ) from error
    dimensions = {name: float(power) for name, power in unit.dimensionality.items()}
    if not dimensions:
        return Unit(symbols, {}, factor=1.0 if zero else float(one), step=float(one))
    offset = round(float(zero / (one - zero)), 9)
    absolute = {_absolute(name): power for name, power in symbols.items()}
    return Unit(absolute, dimensions, offset, step=float(one - zero))


def _absolute(symbol: str) -> str:
    return {"°C": "K", "Δ°C": "K", "°F": "°R", "Δ°F": "°R"}.get(symbol, symbol)


def written(symbols: Powers) -> str:
    """As Pint would read it again; empty for a pure number."""

    def factors(sign: int) -> Sequence[str]:
        powers = {name: round(sign * power, 4) for name, power in symbols.items()}
        return [name + f"**{p:g}" * (p != 1) for name, p in powers.items() if p > 0]

    above, below = "*".join(factors(1)), factors(-1)
    if not below:
        return above
    return f"{above or 1}/" + (below[0] if len(below) == 1 else f"({'*'.join(below)})")
