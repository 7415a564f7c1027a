"""Options that several commands share."""

import tomllib
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click

_Command = TypeVar("_Command", bound=Callable[..., Any])
_Value = TypeVar("_Value")


def database_option(command: _Command) -> _Command:
    """Add `--db`, which may also stand before the subcommand, and pass it on as `db`."""
    return click.option(
        "--db",
        metavar="PATH|URL",
        callback=_resolve_database,
        help="The database.  [default: GPQ_DATABASE_URL, or gpq.db]",
    )(command)


def broker_option(command: _Command) -> _Command:
    """Add `--broker`, which may also stand before the subcommand."""
    return click.option(
        "--broker",
        metavar="URL",
        callback=_resolve_broker,
        help="The fleet's Redis server.  [default: GPQ_BROKER_URL, or none]",
    )(command)


def wait_option(command: _Command) -> _Command:
    return click.option(
        "--wait", is_flag=True, help="With a broker: wait for the fleet, and print the report."
    )(command)


def workers_option(command: _Command) -> _Command:
    return click.option(
        "--workers",
        type=click.IntRange(min=1),
        metavar="N",
        help="Processes to compute on, without a broker.  [default: one for each core]",
    )(command)


def _resolve_database(
    context: click.Context, _option: click.Parameter, url: str | None
) -> str | None:
    if url:  # a group and its subcommands share `meta`
        context.meta["gpq.db"] = url
    return context.meta.get("gpq.db")


def _resolve_broker(
    context: click.Context, _option: click.Parameter, url: str | None
) -> str | None:
    if url is not None:
        context.meta["gpq.broker"] = url
    return context.meta.get("gpq.broker")


size_option = click.option(
    "--size",
    type=click.IntRange(min=0),
    help="Use the largest model of the run's size-accuracy front within this size.",
)
output_option = click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file."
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

        from gpq.service.commands._tables import Reading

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


def by_key(pairs: Iterable[tuple[str, _Value]]) -> dict[str, _Value]:
    found: dict[str, _Value] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise click.BadParameter(f"{key!r} is given two different values. Keep one.")
    return found


def parse_settings(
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
    return by_key(parsed)


def parse_directions(
    _context: click.Context, _option: click.Parameter, directions: tuple[str, ...]
) -> dict[str, int]:
    parsed = []
    for direction in directions:
        name, _, way = direction.rpartition("=")
        if not name or way.strip() not in ("1", "+1", "-1"):
            raise click.BadParameter(f"{direction!r} is not COLUMN=1 or COLUMN=-1.")
        parsed.append((name.strip(), int(way)))
    return by_key(parsed)
