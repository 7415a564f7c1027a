"""The files of SPSS, Stata and SAS → a table, with their value labels and missing codes."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service.tables._calendars import as_dates, calendar_of
from gpq.service.tables._cells import as_label, holds_numbers
from gpq.service.tables._files import MAX_CELLS, check_bytes, check_shape
from gpq.service.tables._names import ByColumn, distinct
from gpq.service.tables._value_labels import Labelled

# By suffix: the program, and pyreadstat's function.
PROGRAMS = {
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".dta": ("Stata", "read_dta"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS transport", "read_xport"),
}
_SECONDS, _BYTES_A_SECOND = 60, 100_000  # far more time than reading takes; damage can hang it
_XPT_RECORD = 80  # bytes; the format states no number of rows, so only this shows a cut


def read_labelled(path: Path, encoding: str | None) -> pd.DataFrame:
    """The codes as they are stored, with their labels in `attrs["stored_labels"]`."""
    catalog, program = _catalog(path), PROGRAMS[path.suffix.lower()][0]
    columns, meta = _read(path, catalog, encoding)
    notes = [f"took the value labels from {catalog.name}"] if catalog else []
    table, by_column = {}, ByColumn()
    for name, (stored, values) in zip(distinct(columns, notes), columns.items(), strict=True):
        cells = _as_cells(values, meta["types"].get(stored)).rename(name)
        labels = _labels(dict(meta["labels"].get(stored, ())), holds_numbers(cells))
        calendar = calendar_of(program.split()[0], meta["formats"].get(stored) or "")
        if calendar and holds_numbers(cells):
            cells = as_dates(Labelled(cells, labels, None, notes).as_amounts(), calendar)
        elif labels:
            by_column[name] = labels
        table[name] = cells
    frame = pd.DataFrame(table)
    frame.index += 1
    frame = frame.dropna(how="all")
    frame.attrs = {"first_row": 1, "read_as": [program], "notes": notes, "stored_labels": by_column}
    return frame


def _catalog(path: Path) -> Path | None:
    """SAS keeps value labels in a file of their own."""
    if not PROGRAMS[path.suffix.lower()][0].startswith("SAS"):
        return None
    beside = {file.name.lower(): file for file in path.parent.iterdir()}
    return beside.get(f"{path.stem.lower()}.sas7bcat") or beside.get("formats.sas7bcat")


def _read(path: Path, catalog: Path | None, encoding: str | None) -> tuple[Any, Any]:
    """The cells by column, with every kind of missing value as None or NaN, and the metadata."""
    (program, reader), size = PROGRAMS[path.suffix.lower()], path.stat().st_size
    check_bytes(str(path), size)
    request: dict[str, Any] = {
        "reader": reader,
        "path": str(path),
        "catalog": catalog and str(catalog),
    }
    request |= {"most_cells": MAX_CELLS, "encoding": encoding}
    try:
        answer = json.loads(
            subprocess.run(
                [sys.executable, "-P", str(Path(__file__).with_name("_readstat.py"))],
                input=json.dumps(request).encode(),
                capture_output=True,
                check=True,
                timeout=_SECONDS + size / _BYTES_A_SECOND,
            ).stdout
        )
    except subprocess.SubprocessError:
        answer = "it is damaged"
    if not isinstance(answer, str):
        columns, meta = answer
        n_rows = max(map(len, columns.values())) if columns else 0
        check_shape(str(path), max(n_rows, meta["n_rows"]), meta["n_columns"])
        if n_rows >= meta["n_rows"] and not (reader == "read_xport" and size % _XPT_RECORD):
            return columns, meta
        answer = "it is cut short"
    both = f", or its labels in {catalog.name} are not" if catalog else ""
    fix = "Set `encoding`, as in cp1252." if re.search("(en|de)cod", answer) else "Save it again."
    raise InputError(f"{path} is no readable {program} file{both}: {answer.rstrip('.')}. {fix}")


def _as_cells(values: Sequence[Any], stored_as: str | None) -> pd.Series:
    """As they would be read from the same table in a text file."""
    cells = pd.Series(values, dtype=object)
    if pd.api.types.infer_dtype(cells) not in (
        "floating",
        "integer",
        "mixed-integer-float",
        "empty",
    ):
        texts = cells.astype("str")
        return texts.mask(texts.str.strip() == "")
    numbers = cells.to_numpy(np.float64, na_value=np.nan)
    if stored_as == "float":  # Stata's default has seven digits, and 0.1 is not 0.10000000149
        numbers = numbers.astype(np.float32).astype(str).astype(np.float64)
    is_whole = (np.abs(numbers) < 2**53).all() and not (numbers % 1).any()
    return pd.Series(numbers.astype(np.int64) if is_whole else numbers)


def _labels(stored: Mapping[Any, str], of_numbers: bool) -> dict[str, str]:
    """By code, in their order. Letters among numbers are the missing values of Stata and SAS."""
    codes = sorted(code for code in stored if isinstance(code, str) != of_numbers and code == code)
    return {
        as_label(code) if of_numbers else code.strip(): stored[code].strip()
        for code in codes
        if stored[code].strip()
    }
