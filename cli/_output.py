"""Results go to stdout or a file, and warnings to stderr."""

import csv
import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from gpq.engine._errors import InputError
from gpq.service._text import csv_text, printable
from gpq.service._writing import write_whole


def write_result(text: str | bytes, output: Path | None) -> None:
    if output is None:
        click.echo(text, nl=False)
        return
    try:
        write_whole(output, text.encode() if isinstance(text, str) else text)
    except OSError as error:
        raise InputError(
            f"Cannot write {output}: {error.strerror}. Give -o another path."
        ) from error


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([csv_text(c) if isinstance(c, str) else c for c in row] for row in rows)
    return text.getvalue()


@contextmanager
def shown_warnings() -> Iterator[None]:
    """Print the block's warnings as plain lines, each once."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        click.echo(f"Warning: {printable(message)}", err=True)
