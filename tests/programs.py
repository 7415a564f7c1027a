"""Each export, run by the real program. All take a list of cases, and start only once."""

import os
import sqlite3
import subprocess
from contextlib import closing

import openpyxl
import pandas as pd
import psycopg
from openpyxl.formula.translate import Translator
from servers import find_binary

from gpq.service.tables._names import tidy


def _read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False, skip_blank_lines=False)


def in_r(cases, folder):
    lines = []
    for at, case in enumerate(cases):
        (folder / f"{at}.R").write_text(case.export("r"))
        case.cells.to_csv(folder / f"{at}.csv", index=False)
        lines.append(
            f'source("{at}.R"); rows <- read.csv("{at}.csv", check.names = FALSE, '
            "blank.lines.skip = FALSE); "
            f'write.csv(gpq_predict(rows), "{at}.out", row.names = FALSE)'
        )
    (folder / "all.R").write_text("\n".join(lines))
    environment = {**os.environ, "LC_ALL": "C.UTF-8", "R_ENABLE_JIT": "0"}  # saves time
    subprocess.run([find_binary("Rscript"), "all.R"], cwd=folder, env=environment, check=True)
    return [_read(folder / f"{at}.out") for at in range(len(cases))]


def _in_database(connection, mark, cases, typed):
    found = []
    for case in cases:
        table = case.typed if typed else case.cells
        kinds = {"f": "DOUBLE PRECISION", "i": "INTEGER", "b": "BOOLEAN"}
        columns = [
            f'"{name.replace(chr(34), 2 * chr(34))}" {kinds.get(cells.dtype.kind, "TEXT")}'
            for name, cells in table.items()
        ]
        connection.execute(f"CREATE TABLE data ({', '.join(columns)})")
        connection.cursor().executemany(
            f"INSERT INTO data VALUES ({', '.join([mark] * len(columns))})",
            table.astype(object).where(table.notna(), None).to_numpy().tolist(),
        )
        cursor = connection.execute(case.export("sql"))
        found.append(pd.DataFrame(cursor.fetchall(), columns=[c[0] for c in cursor.description]))
        connection.execute("DROP TABLE data")
    return found


def in_sqlite(cases, typed):
    with closing(sqlite3.connect(":memory:")) as connection:
        return _in_database(connection, "?", cases, typed)


def in_postgresql(cases, url, typed):
    with psycopg.connect(url) as connection:
        return _in_database(connection, "%s", cases, typed)


def in_a_spreadsheet(cases, folder):
    """The workbook, with the rows typed in and the formulas filled down."""
    for at, case in enumerate(cases):
        (path := folder / f"{at}.xlsx").write_bytes(case.workbook())
        book, typed = openpyxl.load_workbook(path), case.typed.rename(columns=tidy)
        for top, first in list(book["Model"].iter_cols(max_row=2)):
            formula = None if top.value in typed else Translator(first.value, first.coordinate)
            for row in range(len(case.cells)):
                cell = first.offset(row)
                if top.value in typed:
                    value = typed[top.value].tolist()[row]
                    cell.value = None if pd.isna(value) else value
                    cell.data_type = "s" if isinstance(value, str) else cell.data_type
                else:
                    cell.value = formula.translate_formula(row_delta=row)
        book.save(path)
    recalculate([f"{at}.xlsx" for at in range(len(cases))], folder)
    return [_read(folder / "out" / f"{at}.csv") for at in range(len(cases))]


def recalculate(files, folder, *options):
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    as_csv = "csv:Text - txt - csv (StarCalc):44,34,76,1,,0,false,true,false"
    command = [find_binary("soffice"), profile, "--headless", *options, "--convert-to", as_csv]
    subprocess.run(
        [*command, "--outdir", "out", *files], cwd=folder, check=True, stdout=subprocess.DEVNULL
    )


_FILL_IN = """rows => rows.map(row => {
  for (const field of document.querySelectorAll("input, select")) {
    const cell = row[field.name];
    if (field.tagName === "INPUT") field.value = cell;
    else {
      const options = [...field.options];
      const chosen = options.find(node => node.textContent === (cell || "(missing)"));
      if (!chosen) return null;
      chosen.selected = true;
    }
    field.dispatchEvent(new Event("input", { bubbles: true }));
  }
  const outputs = [...document.querySelectorAll("output")];
  return Object.fromEntries(outputs.map(node => [node.name, node.dataset.value]));
})"""


def in_a_browser(cases, page, folder):
    """Rows with an unseen category are left out, since a list offers only the known ones."""
    found = []
    for at, case in enumerate(cases):
        (path := folder / f"{at}.html").write_text(case.export("html"))
        page.goto(path.as_uri())
        rows = page.evaluate(
            _FILL_IN, case.cells.rename(columns=tidy).replace("NA", "").to_dict("records")
        )
        found.append(pd.DataFrame.from_dict({i: r for i, r in enumerate(rows) if r}, "index"))
    return found
