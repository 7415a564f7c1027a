"""Documents as LaTeX that compiles by itself, with booktabs tables."""

import textwrap
import unicodedata
from collections.abc import Sequence

from pylatexenc.latexencode import UnicodeToLatexEncoder

from gpq.engine.expression._formula import Formula
from gpq.engine.expression._printing import latex_width
from gpq.service._own_tasks import task_of_run
from gpq.service._records import StoredRun
from gpq.service._text import printable
from gpq.service.models._model import StoredPoints
from gpq.service.models._reading import features_of, formulas_of, model_of, patterns_of
from gpq.service.reports._document import (
    HALF_PAGE_INCHES,
    Block,
    Equation,
    Figure,
    Note,
    Section,
    Strong,
    Table,
    walk,
)
from gpq.service.reports._formulas import pattern_blocks
from gpq.service.reports._points import points_blocks, points_table
from gpq.service.reports.formats._text import to_text

_PREAMBLE = r"""\documentclass[a4paper]{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern,textcomp,amsmath,amssymb,booktabs,longtable,array,graphicx}
\usepackage[margin=2cm]{geometry}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\setlength{\tabcolsep}{4pt}
\setlength{\LTcapwidth}{\textwidth}
\setlength{\emergencystretch}{3em}
\begin{document}"""
_HEADINGS = ("section", "subsection", "subsubsection", "paragraph")
_SIDES = {"<": "l", "^": "c", ">": "r"}
_LINE, _NARROWEST_WRAPPED = 100, 14  # characters
_MOST_UNSPLIT = 20  # rows of a table that stays on one page
_LONGEST_TYPESET = 300  # nodes
_WIDEST_DISPLAYED = 60  # characters that fit on one line
_ASCII = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "#$%&_{}"},
        # In braces these start no optional argument after \\, and join in no ligature.
        **{sign: f"{{{sign}}}" for sign in "[]*<>`"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        '"': r"\textquotedbl{}",
    }
)
_ENCODER = UnicodeToLatexEncoder(
    non_ascii_only=True, unknown_char_policy="unihex", unknown_char_warning=False
)
# The packages above have no letters of other scripts than Latin and Greek.
_FIRST_FOREIGN, _FIRST_SYMBOL = "\u0400", "\u2000"
# The encoder writes these with commands of other packages. A test compiles all the rest.
_NO_COMMAND = frozenset("ŉƕƞəɛɸʔʞϒΐℋℐℒℛℬℰℱℳ⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞↜↝⇅⇵∟∯∰∱∻∾≆≋≌≙≛≸≹⊧⊨⊫⊶⊷⊹⊾⋘⋙⋨⋰⌆⌕♩♭♮♯⨏⨖").union(
    map(chr, range(0x1D49C, 0x1D4D0))  # script letters
)


def to_latex(document: Section) -> str:
    return "\n\n".join([_PREAMBLE, _block(document), r"\end{document}"])


def in_ascii(latex: str) -> str:
    """Other letters as commands, or as their code points where pdfLaTeX has none."""
    plainer = "".join(unicodedata.normalize("NFKC", c) if c in _NO_COMMAND else c for c in latex)
    parts = (
        f"<U+{ord(c):04X}>" if _FIRST_FOREIGN <= c < _FIRST_SYMBOL or c in _NO_COMMAND else c
        for c in plainer
    )
    return str(_ENCODER.unicode_to_latex("".join(parts)))


def equation(left: str, formula: Formula) -> str:
    """Displayed if it fits on a line, and otherwise set as a paragraph, which TeX can break."""
    text = in_ascii(f"{left} = {formula.latex()}")
    if latex_width(text) <= _WIDEST_DISPLAYED:
        return rf"\[ {text} \]"
    return _quoted(rf"$\displaystyle {text}$")


def _quoted(body: str) -> str:
    return rf"\begin{{quote}}\raggedright\lineskip=4pt {body}\end{{quote}}"


def _block(block: Block, depth: int = 0) -> str:
    match block:
        case Section():
            title = rf"\{_HEADINGS[depth]}*{{{_text(block.title)}}}"
            # TeX would leave a heading behind at the foot of a page, if a table follows it.
            first = next(walk(block.written), None)
            lines = 9 + min(len(first.rows), _MOST_UNSPLIT) if isinstance(first, Table) else 5
            room = rf"\ifdim\dimexpr\pagegoal-\pagetotal<{lines}\baselineskip\newpage\fi"
            text = "\n\n".join(
                [room, title, *(_block(inner, depth + 1) for inner in block.written)]
            )
            return text.replace("\\hfil\n\n\\begin{minipage}", "\\hfil\n\\begin{minipage}")
        case Figure():
            # Those of half a line stand side by side. Without its file, the rest still compiles.
            share = 0.48 if block.inches and block.inches[0] <= HALF_PAGE_INCHES else 1
            size = r"width=\linewidth,height=0.9\textheight,keepaspectratio"
            image = rf"\includegraphics[{size}]{{{block.file}}}"
            return (
                rf"\begin{{minipage}}[t]{{{share}\linewidth}}"
                rf"\IfFileExists{{{block.file}}}{{{image}}}{{\fbox{{{_text(block.file)}}}}}\par"
                rf"\small {_text(block.caption)}\medskip\end{{minipage}}\hfil"
            )
        case Note():
            return _text(block.text)
        case Table():
            return _table(block)
        case Equation():
            body = rf"\texttt{{{_text(block.line)}}}"
            if block.formula and block.formula.size <= _LONGEST_TYPESET:
                left = f"{block.left.latex()} = " if block.left else ""
                body = rf"$\displaystyle {in_ascii(left + block.formula.latex())}$"
            return "\n\n".join([_text(block.caption), _quoted(body), *map(_text, block.glossary)])
    return ""


def _table(table: Table) -> str:
    rows = [row for row in (table.header, *table.rows) if row]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    # If the table is wider than a line, its widest columns share the room that the others leave.
    fitting = (w for w in range(max(widths), 0, -1) if sum(min(w, v) for v in widths) <= _LINE)
    most = max(next(fitting, 0), _NARROWEST_WRAPPED)
    wrapped = rf">{{\raggedright\arraybackslash}}p{{{(most - 2) / _LINE:.2f}\linewidth}}"
    columns = (wrapped if w > most else _SIDES[s] for w, s in zip(widths, table.sides, strict=True))
    lines = [rf"\begin{{longtable}}[{'c' if table.caption else 'l'}]{{{''.join(columns)}}}"]
    if table.label:
        lines.append(rf"\caption{{{_text(table.caption)}}}\label{{{table.label}}} \\")
    elif table.caption:
        lines.append(rf"\caption*{{{_text(table.caption)}}} \\")
    head = [r"\toprule", *([_row(table.header), r"\midrule"] if table.header else [])]
    lines += [*head, r"\endfirsthead", *head, r"\endhead"]
    body = (_row(row) + "*" * (len(table.rows) <= _MOST_UNSPLIT) for row in table.rows)
    return "\n".join([*lines, *body, r"\bottomrule", r"\end{longtable}"])


def _row(cells: Sequence[str]) -> str:
    parts = (rf"\textbf{{{_text(c)}}}" if isinstance(c, Strong) else _text(c) for c in cells)
    # A row that began with ( would be read as an argument of the rule above it.
    return "{}" + " & ".join(parts) + r" \\"


def _text(text: str) -> str:
    return in_ascii(printable(text).translate(_ASCII).replace("--", "-{}-"))


def run_latex(run: StoredRun, document: Section) -> str:
    """An equation to paste into a paper, with the run's `document` as comments."""
    comments = textwrap.indent(to_text(document), "% ", lambda line: True)
    lines = [equation(f"f_{{{i}}}", f) for i, f in enumerate(features_of(run), 1)]
    for block in walk([document]) if task_of_run(run) else ():
        if isinstance(block, Equation) and block.left and block.formula:
            lines.append(equation(block.left.latex(), block.formula))
    if isinstance(model := model_of(run), StoredPoints):
        return "\n".join([*map(_block, points_blocks(points_table(model))), comments])
    if model and (formulas := formulas_of(run)):
        frame, link = model.frame, model.frame.link
        lefts = [frame.left.latex()] if frame.left else [left for _, left in link.outputs]
        lines += [equation(left, f) for left, f in zip(lefts, formulas, strict=True)]
        lines += [_block(Note(link.usage))] if link.usage else []
    if patterns := patterns_of(run):
        return "\n".join([*map(_block, pattern_blocks(patterns)), comments])
    if not lines:
        return comments
    equations = "\n".join(lines)
    return f"{equations}\n% Constants are rounded above, and exact below.\n%\n{comments}"
