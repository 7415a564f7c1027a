"""Options that several commands share, and the parsers of their values."""

import csv
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gpq.cli._output import check_output, note

if TYPE_CHECKING:
    from gpq.service.store._store import Store
    from gpq.service.workers._broker import Broker

_Value = TypeVar("_Value")
_NO_COLUMN = object()  # the value false, as against a flag that is not set
FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _remember(context: click.Context, option: click.Parameter, value: str | None) -> None:
    """The flag may also stand before the subcommand, with which the group shares `meta`."""
    # An empty --broker switches the fleet off, whereas an empty --db says nothing.
    if value or (value == "" and option.name == "broker"):
        context.meta[f"gpq.{option.name}"] = value


_server_option = partial(click.option, callback=_remember, expose_value=False)
database_option = _server_option(
    "--db", metavar="PATH|URL", help="The database.  [default: GPQ_DATABASE_URL, or gpq.db]"
)
broker_option = _server_option(
    "--broker", metavar="URL", help="The fleet's Redis server.  [default: GPQ_BROKER_URL, or none]"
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


def open_store(note: Callable[[str], None] = note) -> "Store":
    """SQLAlchemy is imported only now, so that `--help` does without it."""
    from gpq.service.store._store import Store

    return Store(click.get_current_context().meta.get("gpq.db"), note)


def pass_store(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --db, and passes its store first. `-o` is checked before any work is done."""

    @database_option
    @wraps(command)
    def opened(**arguments: Any) -> None:
        with open_store() as store:
            if output := arguments.get("output"):
                others = (value for name, value in arguments.items() if name != "output")
                check_output(store, output, [path for path in others if isinstance(path, Path)])
            command(store, **arguments)

    return opened


def given_broker() -> str | None:
    return click.get_current_context().meta.get("gpq.broker")


def given_fleet() -> "Broker | None":
    from gpq.service.workers._broker import broker_of

    return broker_of(given_broker())


def choice_option(flag: str, values: Sequence[str], help: str) -> Any:
    """The first value is the default."""
    return click.option(
        flag, type=click.Choice(values), default=values[0], show_default=True, help=help
    )


def repeated_option(flag: str, metavar: str, help: str, **keys: Any) -> Any:
    return click.option(flag, multiple=True, metavar=metavar, help=f"{help} Repeatable.", **keys)


def settings_option(help: str) -> Any:
    callback = _pairs(_setting, "KEY=VALUE, as in max_size=25")
    return click.option(
        "--set", "settings", multiple=True, metavar="KEY=VALUE", callback=callback, help=help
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

        from gpq.service.tables._reader import Reading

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


def _pairs(split: Callable[[str], tuple[str, Any] | None], form: str) -> Callable[..., Any]:
    """The parser of a repeated NAME=VALUE. `split` gives None for a text that it refuses."""

    def parse(_context: click.Context, _option: click.Parameter, texts: Sequence[str]) -> Any:
        pairs = []
        for text in texts:
            if "=" not in text or (pair := split(text)) is None:
                raise click.BadParameter(f"{text!r} is not {form}.")
            pairs.append((pair[0].strip(), pair[1]))
        return _by_key(pairs)

    return parse


def _setting(text: str) -> tuple[str, Any]:
    key, value = text.split("=", 1)
    with suppress(tomllib.TOMLDecodeError):  # a bare word stays, as in linkage=random
        value = tomllib.loads(f"value = {value}")["value"]
    return key, value


def _direction(text: str) -> tuple[str, int] | None:
    name, way = text.rsplit("=", 1)
    return (name, int(way)) if name and way.strip() in ("1", "+1", "-1") else None


def _unit(text: str) -> tuple[str, str]:
    name, unit = text.rsplit("=", 1)
    return name, unit.strip()


parse_definitions = _pairs(lambda text: text.partition("=")[::2], "NAME=FORMULA, as in cube=u**3")
parse_costs = _pairs(_setting, "OPERATOR=NUMBER, as in sin=3")
parse_directions = _pairs(_direction, "COLUMN=1 or COLUMN=-1")
_parse_references = _pairs(lambda text: text.partition("=")[::2], "COLUMN=LABEL, as in stage=I")
_parse_units = _pairs(_unit, "COLUMN=UNIT, as in T=K")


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
    repeated_option(
        "--target",
        "COLUMN",
        "The column to predict. Several get a model each, or are the states of dynamics.",
        callback=lambda _context, _option, names: names[0] if len(names) == 1 else names,
    ),
    click.option("--task", help="regression, classification, survival, count or dynamics."),
    click.option("--time", metavar="COLUMN", help="For dynamics: the clock."),
    click.option(
        "--positive", metavar="LABEL", help="The class that is modelled, or the label of an event."
    ),
    click.option("--event", metavar="COLUMN", help="For survival: whether the event happened."),
    repeated_option(
        "--censored", "LABEL", "For survival: a label of no event. Other labels compete."
    ),
    _role("--other-time", "For survival: the time where the target is empty."),
    _role("--entry", "For survival: when each row came under observation."),
    _role("--origin", "For survival: the date from which time counts, if the target is a date."),
    click.option("--horizon", type=float, help="For survival: predict the risk by this time."),
    _role("--exposure", "For counts: the time or population observed."),
    click.option("--weights", metavar="COLUMN", help="Sampling weights."),
    _role("--frequency", "How many individuals each row stands for."),
    _role("--sigma", "The target's error bars: one standard deviation."),
    repeated_option("--units", "COLUMN=UNIT", "The unit of a column.", callback=_parse_units),
    _role("--group", "Marks rows that validation keeps together, such as a trajectory."),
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
        type=click.Choice(["multiple", "impute", "drop", "refuse"]),
        help="What to do with missing cells.  [default: impute, or multiple if over 5% of rows]",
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
