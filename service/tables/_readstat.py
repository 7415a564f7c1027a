"""The program that runs ReadStat in a process of its own, since a damaged file can crash it.

It reads a request from its input and writes the answer, both as JSON. It imports none of gpq.
"""

import json
import sys
from typing import Any

import pyreadstat


def _bare(format_name: str) -> str:
    """Without the width that a column adds, as in SEX8."""
    return format_name.upper().rstrip("0123456789.")


def _answer(reader: str, path: str, catalog: str | None, most_cells: int, **options: Any) -> Any:
    read = getattr(pyreadstat, reader)
    meta = read(path, metadataonly=True, output_format="dict", **options)[1]
    most_rows = most_cells // max(meta.number_columns, 1)
    if (meta.number_rows or 0) > most_rows:
        return None, _described(meta, meta.number_rows)
    stated = meta.number_rows
    limit = 0 if stated else most_rows + 1
    # pyreadstat knows only some of the formats of dates, so all stay numbers here.
    columns, meta = read(
        path, output_format="dict", row_limit=limit, disable_datetime_conversion=True, **options
    )
    if catalog:
        formats = pyreadstat.read_sas7bcat(catalog, output_format="dict", **options)[1].value_labels
        by_name = {_bare(name): labels for name, labels in formats.items()}
        meta.variable_value_labels = {
            column: by_name[key]
            for column, name in meta.variable_to_label.items()
            if (key := _bare(name)) in by_name
        }
    return columns, _described(meta, stated)


def _described(meta: Any, n_rows: int | None) -> dict[str, Any]:
    return {
        "n_rows": n_rows or 0,
        "n_columns": meta.number_columns,
        "types": meta.readstat_variable_types,
        "formats": meta.original_variable_types,
        "labels": {name: [*of.items()] for name, of in meta.variable_value_labels.items()},
    }


if __name__ == "__main__":
    try:
        result = _answer(**json.load(sys.stdin))
    except Exception as error:
        result = str(error) or type(error).__name__
    sys.stdout.write(json.dumps(result))
