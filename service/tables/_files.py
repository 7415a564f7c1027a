"""Users' files → text or a table, refused early if they are past the limits."""

import codecs
import gzip
import re
import socket
import statistics
import warnings
import zlib
from collections.abc import Iterator
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any

import chardet
import pandas as pd
from sklearn import datasets

from gpq.engine._errors import InputError
from gpq.service._text import unknown
from gpq.service.tables._cells import has_lost_digits

MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000
# At 8 bytes a cell, a snapshot stays below the 1 GB that both databases allow for one value.
MAX_CELLS = 120_000_000
# Once unpacked. Reading takes several times as much memory.
MAX_FILE_BYTES = 2_000_000_000
MAX_WORKBOOK_BYTES = 300_000_000


def check_bytes(where: str, count: int, limit: int = MAX_FILE_BYTES) -> None:
    if count > limit:
        raise InputError(
            f"{where} holds more than the limit of {limit:,} bytes. Use a part of the table, "
            "or save it as Parquet."
        )


def check_shape(where: str, n_rows: int, n_columns: int) -> None:
    for count, limit, unit in [
        (n_rows, MAX_ROWS, "rows"),
        (n_columns, MAX_COLUMNS, "columns"),
        (n_rows * n_columns, MAX_CELLS, "cells"),
    ]:
        if count > limit:
            raise InputError(
                f"{where} has more than the limit of {limit:,} {unit}. Use a part of the table."
            )


_BLOCK_BYTES = 1 << 22
# A table has too few words to tell one code page from another, so the rest need `encoding`.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """A plain or gzipped file's text, and its encoding."""
    _check_size(path)
    if not (content := b"".join(_blocks(path))).lstrip(b"\xef\xbb\xbf\xff\xfe"):
        raise InputError(f"{path} is empty.")
    found = (
        encoding
        or chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content))["encoding"]
    )
    encoding_name = codecs.lookup(found or "latin-1").name  # it finds none for binary content
    try:
        text = content.decode(encoding_name)
    except (UnicodeError, LookupError) as error:
        if encoding:
            problem = f"is not in the `encoding` {encoding}. Give another, or none."
        else:
            problem = "is neither Unicode nor Windows-1252. Set `encoding`, or save it as UTF-8."
        raise InputError(f"{path} {problem}") from error
    if "\0" in text:  # at which pandas would cut a cell short
        raise InputError(
            f"{path} holds NUL bytes, so it is not plain text. Give it the suffix of its type "
            "(.xlsx, .parquet or .gz), set `encoding`, or save it as CSV."
        )
    # A table that has been through a workbook may keep its spelling of a carriage return.
    return text.removeprefix("\ufeff").replace("_x000D_", ""), encoding_name


def read_parquet(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """The table, and the names of the binary columns that it leaves out."""
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            check_shape(str(path), file.metadata.num_rows, file.metadata.num_columns)
            stored = file.read()
        columns = [
            (name, _as_cells(column))
            for name, column in zip(stored.column_names, stored.columns, strict=True)
            if not name.startswith("__index_level_")
        ]
    except pa.ArrowException as error:
        raise InputError(f"{path} is no readable Parquet file: {error}") from error
    kept = [(name, cells) for name, cells in columns if cells is not None]
    table = pd.DataFrame(dict(enumerate(cells for _, cells in kept)))
    table.columns = [name for name, _ in kept]
    return table, [name for name, cells in columns if cells is None]


def _as_cells(column: Any) -> pd.Series | None:
    """None for bytes that are no text."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type) and "binary" in str(column.type):
        column = column.cast(column.type.value_type)
    cells = column.to_pandas()
    if pa.types.is_integer(column.type) and has_lost_digits(cells):
        return column.cast(pa.string()).to_pandas()
    if cells.dtype != object:
        return cells
    try:
        texts = cells.astype("str")
    except UnicodeDecodeError:
        return None
    is_binary = "binary" in str(column.type) and not all(map(str.isprintable, texts.dropna()))
    return None if is_binary else texts


def _blocks(path: Path) -> Iterator[bytes]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            while block := file.read(_BLOCK_BYTES):
                yield block
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is no whole gzip file: {error}. Compress it again.") from error


def _check_size(path: Path) -> None:
    """Counts as it reads, so that an oversized file never takes its size in memory."""
    check_bytes(str(path), path.stat().st_size)
    n_bytes = feeds = returns = n_columns = 0
    for block in _blocks(path):
        if not n_bytes:
            lines = [line for line in block.splitlines()[:50] if line.strip()] or [b""]
            marks = (max(map(line.count, b",;\t|")) or len(line.split()) - 1 for line in lines)
            n_columns = 1 + statistics.median_high(marks)
        n_bytes += len(block)
        feeds += block.count(b"\n")
        returns += block.count(b"\r")
        check_bytes(str(path), n_bytes)
        check_shape(str(path), max(feeds, returns) - 1, n_columns)


_SILENCE_SECONDS = 15.0  # after which a download counts as stalled
_SHIPPED = {
    "sklearn:breast_cancer": datasets.load_breast_cancer,
    "sklearn:diabetes": partial(datasets.load_diabetes, scaled=False),
    "sklearn:iris": datasets.load_iris,
    "sklearn:linnerud": datasets.load_linnerud,
    "sklearn:wine": datasets.load_wine,
}


def load_source(source: str) -> tuple[pd.DataFrame, str | None]:
    """The table, with rows counted from 1, and its target if it has just one."""
    if source in _SHIPPED:
        loaded = _SHIPPED[source](as_frame=True)
    elif openml := re.fullmatch(r"openml:([0-9]{1,9})", source):
        loaded = _download(int(openml[1]))
    else:
        problem = unknown("source", source, [*_SHIPPED, "openml:ID"])
        raise InputError(f"{problem} (An OpenML ID is a number, as in 'openml:531'.)")
    table = loaded.frame.set_axis(pd.RangeIndex(1, len(loaded.frame) + 1))
    return table, loaded.target.name if isinstance(loaded.target, pd.Series) else None


def _download(id: int) -> Any:
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SILENCE_SECONDS)  # the loader has no timeout
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "A network error|Invalid cache")
            return datasets.fetch_openml(data_id=id, as_frame=True, n_retries=1)
    except (OSError, ValueError, EOFError, HTTPException, zlib.error) as error:
        raise InputError(
            f"openml:{id} could not be fetched: {error}. Check the id and the network, "
            "or download the table and give its `path`."
        ) from error
    finally:
        socket.setdefaulttimeout(before)
