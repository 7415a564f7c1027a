"""What the user and the command tell the reader of a table."""

import codecs
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from gpq.service.datasets._decimals import Spelling


class Reading(BaseModel):
    """The grid's keys that settle how a file is read. Each is found out if it is not given."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    sheet: str | int | None = None
    encoding: str | None = None
    separator: Literal[",", ";", "\t", "|", " "] | None = None
    decimal: Literal[".", ","] | None = None
    header: Annotated[int, Field(ge=0, le=10_000)] | None = None  # its row; 0 for none
    na_values: list[str] | None = None  # in place of the usual texts that mean missing

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError('no such encoding; try "utf-8" or "cp1250"') from None

    @field_validator("na_values", mode="before")
    @classmethod
    def _as_texts(cls, codes: object) -> object:
        if not isinstance(codes, list):
            return codes
        return [str(code) if type(code) in (int, float) else code for code in codes]


@dataclass(frozen=True, kw_only=True)
class Purpose:
    """What a table is read for."""

    # From all names, the columns whose numbers are used. Only they decide the decimal mark.
    used: Callable[[Sequence[str]], Sequence[str]] = list
    # From a column's name and its first cells, whether it stays text, so that 038 is not 38.
    keeps_spelling: Callable[[str, Sequence[str]], bool] = lambda _name, _cells: False
    target: str | None = None  # a workbook's sheet of data has this column
    trained: Spelling = field(default_factory=Spelling)  # that of a model's training file
