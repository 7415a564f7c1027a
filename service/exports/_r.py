"""A model as one R function that needs no package."""

import unicodedata
from collections.abc import Iterable

from gpq.service._text import printable
from gpq.service.exports._calculation import Calculation, Input
from gpq.service.exports._expressions import Writer
from gpq.service.outcomes._outcome import ExportedColumn

_USAGE = [
    'Use: source("model.R")',
    '     gpq_predict(read.csv("new.csv", check.names = FALSE, colClasses = "character"))',
    "A row that the model cannot predict gives NA.",
]
_READING = r"""
  spaced <- function(text) trimws(gsub("[[:space:]\u00a0\u202f]+", " ", text))
  column <- function(spellings) {
    name <- spellings[1]
    given <- spaced(names(data))
    found <- which(given %in% spaced(spellings))
    has_case <- endsWith(given, paste0("", attr(spellings, "cased")))
    if (!length(found)) found <- which(has_case & tolower(given) %in% tolower(spaced(spellings)))
    # read.csv mends names, and numbers those that then collide.
    mended <- outer(make.names(spellings), c("", ".1"), paste0)
    if (!length(found)) found <- which(given %in% mended)
    if (length(found) != 1) stop("The data need one column named '", name, "'.", call. = FALSE)
    data[[found]]
  }
  as_number <- function(text) {
    text <- gsub("\u2212", "-", text, fixed = TRUE)
    is_number <- grepl("^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]+)?$", text)
    as.numeric(ifelse(is_number, text, NA))
  }
  is_gap <- function(cells, missing) {
    text <- spaced(cells)
    by_value <- match(as_number(text), as_number(missing), incomparables = NA)
    is.na(cells) | text %in% missing | !is.na(by_value)
  }
  report <- function(rows, name, problem) {
    if (any(rows, na.rm = TRUE)) warning("'", name, "' ", problem, call. = FALSE)
  }
  numbers <- function(spellings, missing, fill, range = c(-Inf, Inf), limits = c(-Inf, Inf)) {
    cells <- column(spellings)
    name <- spellings[1]
    values <- if (is.numeric(cells)) as.numeric(cells) else as_number(spaced(cells))
    gaps <- is_gap(cells, missing)
    if (!all(is.finite(values[!gaps]))) stop("'", name, "' must be numbers.", call. = FALSE)
    values[gaps] <- fill
    report(gaps & !is.na(fill), name, "is imputed in some rows.")
    report(values < range[1] | values > range[2], name, "is outside the training range.")
    far <- values < limits[1] | values > limits[2]
    report(far, name, "is far outside the training range in some rows, which get NA.")
    ifelse(far, NA_real_, values)
  }
  # Each way to match a cell is a list of keys and of their codes.
  categories <- function(spellings, missing, fill, exact, by_lower_case, by_value) {
    cells <- column(spellings)
    code_of <- function(keys, table) as.numeric(table[[2]])[match(keys, table[[1]])]
    text <- spaced(cells)
    found <- code_of(text, exact)
    # Numbers have lost their spelling, so they cannot choose between 038 and 38.
    if (is.numeric(cells)) found[] <- NA
    found <- ifelse(is.na(found), code_of(tolower(text), by_lower_case), found)
    found <- ifelse(is.na(found), code_of(as_number(text), by_value), found)
    # read.csv takes a column of T and F for truth values.
    letter <- if (is.logical(cells)) substr(text, 1, 1) else NA
    found <- ifelse(is.na(found), code_of(letter, exact), found)
    gaps <- is_gap(cells, missing)
    report(gaps & !is.na(fill), spellings[1], "is imputed in some rows.")
    report(is.na(found) & !gaps, spellings[1], "has an unknown category, which gives NA.")
    as.numeric(ifelse(gaps, fill, found))
  }
"""


def to_r(calculation: Calculation) -> str:
    kinds = dict.fromkeys(tuple(cell.missing) for cell in calculation.inputs)
    missing = {labels: f"missing_{number}" for number, labels in enumerate(kinds, 1)}
    body = [f"{name} <- {r_texts(labels)}" for labels, name in missing.items()]
    body += [
        f"{cell.name} <- {_input(cell, missing[tuple(cell.missing)])}"
        for cell in calculation.inputs
    ]
    body += [
        f"{c.gap} <- 1*is_gap(column({_spellings(c)}), {missing[tuple(c.missing)]})"
        for c in calculation.inputs
        if c.gap
    ]
    body += [
        f"{name} <- {piece.text}" for name, piece in Writer(calculation.steps, "r").steps.items()
    ]
    body.append("result <- data.frame(row.names = seq_len(nrow(data)))")
    body += [
        f"result[[{_quoted(output.heading)}]] <- rep_len({_output(output)}, nrow(data))"
        for output in calculation.outputs
    ]
    return "\n".join(
        [
            *(f"# {printable(line)}" for line in [*calculation.comments, *_USAGE]),
            "gpq_predict <- function(data) {" + _READING,
            *(f"  {line}" for line in [*body, "result"]),
            "}",
        ]
    )


def _spellings(cell: Input) -> str:
    name = cell.feature.name
    spellings = r_texts(dict.fromkeys([name, cell.header, unicodedata.normalize("NFD", name)]))
    return f"structure({spellings}, cased = {_quoted(cell.cased)})" if cell.cased else spellings


def _input(cell: Input, missing: str) -> str:
    feature = cell.feature
    arguments = [_spellings(cell), missing, "NA_real_" if cell.fill is None else repr(cell.fill)]
    if feature.kind == "number":
        ranges = [_numbers(ends) for ends in (feature.span, cell.limits) if ends]
        return f"numbers({', '.join([*arguments, *ranges])})"
    tables = [(r_texts(table), [*table.values()]) for table in (cell.exact, cell.by_lower_case)]
    tables.append((_numbers(cell.by_value), [*cell.by_value.values()]))
    arguments += [f"list({keys}, {_numbers(codes)})" for keys, codes in tables]
    return f"categories({', '.join(arguments)})"


def _numbers(values: Iterable[float]) -> str:
    return f"c({', '.join(map(repr, values))})"


def _output(output: ExportedColumn) -> str:
    return f"{r_texts(output.labels)}[{output.step} + 1]" if output.labels else output.step


def r_texts(texts: Iterable[str]) -> str:
    return f"c({', '.join(map(_quoted, texts))})"


def _quoted(text: str) -> str:
    """In ASCII, so that R reads it alike in every locale."""
    letters = ("\\" * (c in '"\\') + c if " " <= c <= "~" else rf"\U{{{ord(c):x}}}" for c in text)
    return f'"{"".join(letters)}"'
