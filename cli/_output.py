"""Writing results to stdout or a file. A file may replace gpq's outputs, and never its inputs."""

import csv
import io
import os
import re
import tomllib
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpq.cli._terminal import open_store
from gpq.engine._errors import InputError
from gpq.service._text import csv_text
from gpq.service._writing import write_whole

if TYPE_CHECKING:
    from gpq.service.store._store import Store

_SQLITE_LOGS = "-wal", "-shm", "-journal"
_SQLITE_HEADER = b"SQLite format 3\0"
_FIGURE_HEADERS = b"\x89PNG", b"%PDF"
_SAMPLED_BYTES = 1 << 20
_SAMPLED_LINES = 6
_TABLE_SUFFIXES = ".csv", ".tsv", ".tab", ".dat", ".data"
# The first line of each table that gpq writes.
_OUTPUT_HEADER = re.compile(
    r"(row,part,observed,|[^,]*,)?prediction(,\"?probability.*)?(,note)?"
    r"|query,rank,candidate,predicted_distance|a,b,distance|dataset,method,runs,done,.*"
    r"|id,dataset,method,.*|beamlet,beam,.*"
)


def write_result(text: str | bytes, output: Path | None) -> None:
    if output is None:
        click.echo(text, nl=False)
        return
    try:
        write_whole(output, text.encode() if isinstance(text, str) else text)
    except OSError as error:
        raise _unwritable(output, error) from error


def write_rows(rows: Iterable[Iterable[object]], output: Path | None) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([csv_text(c) if isinstance(c, str) else c for c in row] for row in rows)
    write_result(text.getvalue(), output)


def _unwritable(output: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write {output}: {error.strerror}. Give -o another path.")


def check_output(output: Path, inputs: Sequence[Path], *, db: str | None) -> None:
    """Check `-o` before any work is done. `inputs` are the command's other paths."""
    try:
        if any(_is_same(output, path) for path in inputs):
            raise InputError(f"{output} is an input of this command. Give -o another file.")
        with open_store(db) as store:
            check_replaceable(output, store, "-o")
        folder = Path(os.path.realpath(output)).parent
        if not (output.exists() or (folder.is_dir() and os.access(folder, os.W_OK))):
            raise InputError(
                f"{output} cannot be written. Give -o a path in a folder where you may write."
            )
    except OSError as error:
        raise _unwritable(output, error) from error


def check_replaceable(output: Path, store: "Store", option: str) -> None:
    if what := _protected(output, store):
        raise InputError(
            f"{output} is {what}, and gpq does not replace it. Give {option} another name."
        )


def _protected(output: Path, store: "Store") -> str | None:
    """What the file is, if it must not be replaced."""
    from gpq.service.store._sources import experiment_read_from

    target, database = Path(os.path.realpath(output)), store.database.file
    if database:
        parts = (Path(os.path.realpath(database) + ending) for ending in ("", *_SQLITE_LOGS))
        if any(_is_same(target, part) for part in parts):
            return "a file of the database"
    for ending in filter(target.name.endswith, _SQLITE_LOGS):
        if _start(Path(str(target).removesuffix(ending))).startswith(_SQLITE_HEADER):
            return "a file of a database"
    if not (start := _start(target)):
        return None
    if experiment := experiment_read_from(store, output):
        return f"a file that the experiment {experiment!r} was read from"
    return _by_content(target, start)


def _by_content(file: Path, start: bytes) -> str | None:
    """This also protects the files of other databases, and those that were never submitted."""
    if start.startswith(_SQLITE_HEADER):
        return "a database"
    if start.startswith(_FIGURE_HEADERS) or _is_model_workbook(file):
        return None
    if b"\0" in start:  # such as a workbook, an image or a dose matrix
        return "a data file that gpq did not write"
    text = start.decode("utf-8-sig", errors="replace")
    if file.suffix.lower() == ".toml" or _is_grid(text):
        return "a grid"
    if _is_foreign_table(text, file.suffix.lower()):
        return "a table that gpq did not write"
    return None


def _is_same(first: Path, second: Path) -> bool:
    """Also for a file that does not exist yet. Devices, such as a terminal, are never the same."""
    if first.exists():
        return first.is_file() and second.exists() and first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def _start(file: Path) -> bytes:
    if not file.is_file():
        return b""
    with file.open("rb") as opened:
        return opened.read(_SAMPLED_BYTES)


def _is_grid(text: str) -> bool:
    with suppress(tomllib.TOMLDecodeError):
        return bool({"datasets", "cases", "methods"} & tomllib.loads(text).keys())
    return False


def _is_model_workbook(file: Path) -> bool:
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(file) as archive:
        return b">gpq</dc:creator>" in archive.read("docProps/core.xml")
    return False


def _is_foreign_table(text: str, suffix: str) -> bool:
    """Under any suffix, text is a table if its first rows have equally many cells."""
    lines = [line for line in text.splitlines() if line.strip()][:_SAMPLED_LINES]
    if len(lines) < 2 or lines[0].startswith("Experiment ") or _OUTPUT_HEADER.fullmatch(lines[0]):
        return False
    if len(lines) == 2 and "\t=" in lines[1]:  # a model as cells to paste
        return False
    with suppress(csv.Error):
        for separator in ",;\t|":
            widths = {len(row) for row in csv.reader(lines, delimiter=separator)}
            if len(widths) == 1 and widths != {1}:
                return True
    return suffix in _TABLE_SUFFIXES or bool(re.fullmatch(r"[-+.\deE\s]+", lines[-1]))
