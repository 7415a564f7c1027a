"""The formats of `gpq show` that another program runs."""

from gpq.service._records import StoredRun
from gpq.service.exports._calculation import calculation_of
from gpq.service.exports._calculator import to_calculator
from gpq.service.exports._r import to_r
from gpq.service.exports._spreadsheet import to_cells, to_workbook
from gpq.service.exports._sql import to_sql
from gpq.service.models._python import to_python

_FORMATS = {
    "r": ("R", to_r),
    "excel": ("a spreadsheet", to_cells),
    "sql": ("SQL", to_sql),
    "html": ("a calculator", to_calculator),
}


def export_text(run: StoredRun, format: str) -> str:
    if format == "python":
        return to_python(run)
    language, write = _FORMATS[format]
    return write(calculation_of(run, language))


def export_workbook(run: StoredRun) -> bytes:
    return to_workbook(calculation_of(run, _FORMATS["excel"][0]))
