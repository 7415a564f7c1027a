"""Options that several commands share, and the parsers of their values."""

import csv
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click

_Command = TypeVar("_Command", bound=Callable[..., Any])
_Value = TypeVar("_Value")
_NO_COLUMN = object()  # the value false, as against a flag that is not set
FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _inherited(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """The flag may also stand before the subcommand, with which the group shares `meta`."""
    key = f"gpq.{option.name}"
    # An empty --broker switches the fleet off, whereas an empty --db says nothing.
    if value or (value == "" and option.name == "broker"):
        context.meta[key] = value
    return context.meta.get(key)


database_option = click.option(
    "--db",
    metavar="PATH|URL",
    callback=_inherited,
    help="The database.  [default: GPQ_DATABASE_URL, or gpq.db]",
)
broker_option = click.option(
    "--broker",
    metavar="URL",
    callback=_inherited,
    help="The fleet's Redis server.  [default: GPQ_BROKER_URL, or none]",
)
wait_option = click.option(
    "--wait", is_flag=True, help="With a broker: wait for the fleet, and print the report."
)
workers_option = click.option(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Processes to compute on, without a broker.  [default: one for each core]",
)
size_option = click.option(
    "--size",
    type=click.IntRange(min=0),
    help="Use the largest model of the run's size-accuracy front within this size.",
)
output_option = click.option("-o", "--output", type=FILE, help="Write to this file.")
full_option = click.option(
    "--full", is_flag=True, help="Print everything, and not only the answer on one screen."
)
name_option = click.option(
    "--name", help="The experiment's name. By default, one made from the file's."
)


def choice_option(flag: str, values: Sequence[str], help: str) -> Any:
    """The first value is the default."""
    return click.option(
        flag, type=click.Choice(values), default=values[0], show_default=True, help=help
    )


def repeated_option(flag: str, metavar: str, help: str, **keys: Any) -> Any:
    return click.option(flag, multiple=True, metavar=metavar, help=f"{help} Repeatable.", **keys)


def settings_option(help: str) -> Any:
    return click.option(
        "--set", "settings", multiple=True, metavar="KEY=VALUE", callback=_parse_settings, help=help
    )


_READING_OPTIONS = {
    "sheet": click.option("--sheet", help="Of a workbook, by name or number."),
    "header": click.option(
        "--header", type=click.IntRange(0, 10_000), help="The row of column names; 0 for none."
    ),
    "separator": click.option("--separator", type=click.Choice([",", ";", "|", "tab", "space"])),
    "decimal": click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    "encoding": click.option("--encoding", help="If neither Unicode nor Western, as in cp1250."),
    "na_values": click.option(
        "--na-values",
        multiple=True,
        metavar="TEXT",
        help="A cell that means missing, in place of NA and the like. Repeatable; '' for none.",
    ),
}


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """The flags that settle how a table is read, passed on as one argument, `reading`."""

    @wraps(command)
    def gathered(**arguments: Any) -> None:
        from pydantic import ValidationError

        from gpq.service._keys import Reading

        keys = {key: arguments.pop(key) for key in _READING_OPTIONS}
        keys["separator"] = {"tab": "\t", "space": " "}.get(keys["separator"], keys["separator"])
        codes = keys["na_values"]
        keys["na_values"] = [code for code in codes if code] if codes else None
        try:
            reading = Reading(**keys)
        except ValidationError as error:
            (first, *_) = error.errors()
            problem = first["msg"].removeprefix("Value error, ")
            raise click.BadParameter(problem, param_hint=f"--{first['loc'][0]}") from error
        command(**arguments, reading=reading)

    for option in reversed(_READING_OPTIONS.values()):
        gathered = option(gathered)
    return gathered


def _by_key(pairs: Iterable[tuple[str, _Value]]) -> dict[str, _Value]:
    found: dict[str, _Value] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise click.BadParameter(f"{key!r} is given two different values. Keep one.")
    return found


def _parse_settings(
    _context: click.Context, _option: click.Parameter, settings: tuple[str, ...]
) -> dict[str, Any]:
    parsed = []
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise click.BadParameter(f"{setting!r} is not KEY=VALUE, as in max_size=25.")
        try:
            parsed.append((key.strip(), tomllib.loads(f"value = {text}")["value"]))
        except tomllib.TOMLDecodeError:
            parsed.append((key.strip(), text))  # a bare word, as in linkage=random
    return _by_key(parsed)


def parse_directions(
    _context: click.Context, _option: click.Parameter, directions: tuple[str, ...]
) -> dict[str, int]:
    parsed = []
    for direction in directions:
        name, _, way = direction.rpartition("=")
        if not name or way.strip() not in ("1", "+1", "-1"):
            raise click.BadParameter(f"{direction!r} is not COLUMN=1 or COLUMN=-1.")
        parsed.append((name.strip(), int(way)))
    return _by_key(parsed)


def _parse_references(
    _context: click.Context, _option: click.Parameter, references: tuple[str, ...]
) -> dict[str, str]:
    for reference in references:
        if "=" not in reference:
            raise click.BadParameter(f"{reference!r} is not COLUMN=LABEL, as in stage=I.")
    parts = (reference.partition("=") for reference in references)
    return _by_key((name.strip(), label) for name, _, label in parts)


def _parse_units(
    _context: click.Context, _option: click.Parameter, units: tuple[str, ...]
) -> dict[str, str]:
    for unit in units:
        if "=" not in unit:
            raise click.BadParameter(f"{unit!r} is not COLUMN=UNIT, as in T=K.")
    parts = (unit.rpartition("=") for unit in units)
    return _by_key((name.strip(), text.strip()) for name, _, text in parts)


def _parse_ordinals(
    _context: click.Context, _option: click.Parameter, columns: tuple[str, ...]
) -> list[str] | dict[str, list[str]]:
    """As a grid's `ordinal`. Without a comma after it, an equals sign is part of the name."""
    parsed = []
    for column in columns:
        name, _, order = column.partition("=")
        if "," in order:
            labels = next(csv.reader(order.splitlines(), skipinitialspace=True))
            parsed.append((name.strip(), labels))
        else:
            parsed.append((column, []))
    orders = _by_key(parsed)
    return orders if any(orders.values()) else list(columns)


def _parse_role(_context: click.Context, _option: click.Parameter, name: str | None) -> Any:
    return _NO_COLUMN if name == "false" else name


def _role(flag: str, help: str) -> Any:
    return click.option(flag, metavar="COLUMN|false", callback=_parse_role, help=help)


_DATASET_OPTIONS = [
    click.option("--target", metavar="COLUMN", help="The column to predict."),
    click.option("--task", help="regression, classification, survival or count."),
    click.option(
        "--positive", metavar="LABEL", help="The class that is modelled, or the label of an event."
    ),
    click.option("--event", metavar="COLUMN", help="For survival: whether the event happened."),
    repeated_option("--censored", "LABEL", "For survival: a label of no event."),
    _role("--other-time", "For survival: the time where the target is empty."),
    click.option("--horizon", type=float, help="For survival: predict the risk by this time."),
    _role("--exposure", "For counts: the time or population observed."),
    click.option("--weights", metavar="COLUMN", help="Sampling weights."),
    _role("--frequency", "How many individuals each row stands for."),
    _role("--sigma", "The target's error bars: one standard deviation."),
    repeated_option("--units", "COLUMN=UNIT", "The unit of a column.", callback=_parse_units),
    _role("--group", "Marks rows that validation keeps together."),
    _role("--id", "Is no predictor, and `predict` copies it."),
    repeated_option("--predictors", "COLUMN", "Use only these."),
    repeated_option("--keep", "COLUMN", "A predictor that gpq is to take as it is."),
    repeated_option("--drop", "COLUMN", "A column to leave out."),
    repeated_option("--one-hot", "COLUMN", "A column of categories."),
    repeated_option(
        "--ordinal",
        "COLUMN[=A,B,…]",
        "Code it 0, 1, … in this order, or else as sorted.",
        callback=_parse_ordinals,
    ),
    repeated_option(
        "--reference",
        "COLUMN=LABEL",
        "The category that the others are compared with.",
        callback=_parse_references,
    ),
    click.option(
        "--missing",
        type=click.Choice(["impute", "drop", "refuse"]),
        help="What to do with rows that have missing cells.  [default: impute]",
    ),
]


def dataset_options(command: Callable[..., None]) -> Callable[..., None]:
    """The flags of `init` and `fit` that stand for a dataset's keys in a grid."""
    for option in reversed(_DATASET_OPTIONS):
        command = option(command)
    return command


def given_keys(options: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that the user has set, as the keys of a grid."""
    return {
        key: False if value is _NO_COLUMN else list(value) if isinstance(value, tuple) else value
        for key, value in options.items()
        if value or type(value) is float
    }
