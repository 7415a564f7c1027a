"""What the tables of a grid file have in common, and the keys that say how a file is read."""

import codecs
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator


class Keys(BaseModel):
    """A table of a grid file."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


_LONGEST_NAME = 200


def check_name(name: str) -> str:
    """Of an experiment, a dataset, a case or a method."""
    if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise ValueError(f"a name is 1 to {_LONGEST_NAME} printable characters")
    return name


Name = Annotated[str, AfterValidator(check_name)]


class Reading(Keys):
    """The grid's keys that settle how a file is read. Each is found out if it is not given."""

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
