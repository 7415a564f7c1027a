"""The flags of `init` and `fit` that stand for a dataset's keys in a grid."""

import csv
from collections.abc import Callable, Mapping
from typing import Any

import click

from gpq.cli._options import by_key

_NO_COLUMN = object()  # false, as against a flag that is not set


def _parse_references(
    _context: click.Context, _option: click.Parameter, references: tuple[str, ...]
) -> dict[str, str]:
    for reference in references:
        if "=" not in reference:
            raise click.BadParameter(f"{reference!r} is not COLUMN=LABEL, as in stage=I.")
    parts = (reference.partition("=") for reference in references)
    return by_key((name.strip(), label) for name, _, label in parts)


def _parse_units(
    _context: click.Context, _option: click.Parameter, units: tuple[str, ...]
) -> dict[str, str]:
    for unit in units:
        if "=" not in unit:
            raise click.BadParameter(f"{unit!r} is not COLUMN=UNIT, as in T=K.")
    parts = (unit.rpartition("=") for unit in units)
    return by_key((name.strip(), text.strip()) for name, _, text in parts)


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
    orders = by_key(parsed)
    return orders if any(orders.values()) else list(columns)


def _parse_role(_context: click.Context, _option: click.Parameter, name: str | None) -> Any:
    return _NO_COLUMN if name == "false" else name


def _role(flag: str, help: str) -> Any:
    return click.option(flag, metavar="COLUMN|false", callback=_parse_role, help=help)


def _repeated(flag: str, metavar: str, help: str, **keys: Any) -> Any:
    return click.option(flag, multiple=True, metavar=metavar, help=f"{help} Repeatable.", **keys)


_OPTIONS = [
    click.option("--target", metavar="COLUMN", help="The column to predict."),
    click.option("--task", help="regression, classification, survival or count."),
    click.option(
        "--positive", metavar="LABEL", help="The class that is modelled, or the label of an event."
    ),
    click.option("--event", metavar="COLUMN", help="For survival: whether the event happened."),
    _repeated("--censored", "LABEL", "For survival: a label of no event."),
    _role("--other-time", "For survival: the time where the target is empty."),
    click.option("--horizon", type=float, help="For survival: predict the risk by this time."),
    _role("--exposure", "For counts: the time or population observed."),
    click.option("--weights", metavar="COLUMN", help="Sampling weights."),
    _role("--frequency", "How many individuals each row stands for."),
    _role("--sigma", "The target's error bars: one standard deviation."),
    _repeated("--units", "COLUMN=UNIT", "The unit of a column.", callback=_parse_units),
    _role("--group", "Marks rows that validation keeps together."),
    _role("--id", "Is no predictor, and `predict` copies it."),
    _repeated("--predictors", "COLUMN", "Use only these."),
    _repeated("--keep", "COLUMN", "A predictor that gpq is to take as it is."),
    _repeated("--drop", "COLUMN", "A column to leave out."),
    _repeated("--one-hot", "COLUMN", "A column of categories."),
    _repeated(
        "--ordinal",
        "COLUMN[=A,B,…]",
        "Code it 0, 1, … in this order, or else as sorted.",
        callback=_parse_ordinals,
    ),
    _repeated(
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
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def given_keys(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the user has set, as a grid would have them."""
    return {
        key: False if value is _NO_COLUMN else list(value) if isinstance(value, tuple) else value
        for key, value in options.items()
        if value or type(value) is float
    }
