"""Documents as LaTeX that compiles by itself, with booktabs tables."""

import textwrap
import unicodedata
from collections.abc import Sequence

from pylatexenc.latexencode import UnicodeToLatexEncoder

from gpq.engine.expression._formula import Formula
from gpq.engine.expression._printing import latex_width
from gpq.service._records import StoredRun
from gpq.service._text import printable
from gpq.service.models._reading import features_of, formulas_of, patterns_of, required_model
from gpq.service.reports._document import Block, Equation, Note, Section, Strong, Table
from gpq.service.reports._formulas import pattern_blocks

_PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern,textcomp,amsmath,amssymb,booktabs,longtable}
\usepackage[margin=2cm]{geometry}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\setlength{\tabcolsep}{4pt}
\begin{document}"""
_HEADINGS = ("section", "subsection", "subsubsection", "paragraph")
_SIDES = {"<": "l", "^": "c", ">": "r"}
_LONGEST_UNBROKEN = 45  # characters in a cell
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
            return "\n\n".join([title, *(_block(inner, depth + 1) for inner in block.written)])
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
    columns = [
        r"p{7cm}" if any(len(row[j]) > _LONGEST_UNBROKEN for row in table.rows) else _SIDES[side]
        for j, side in enumerate(table.sides)
    ]
    head = [_row(table.header), r"\midrule"] if table.header else []
    lines = [rf"\begin{{longtable}}[{'c' if table.caption else 'l'}]{{{''.join(columns)}}}"]
    if table.caption:
        lines.append(rf"\caption{{{_text(table.caption)}}}\label{{{table.label}}} \\")
    lines += [r"\toprule", *head]
    return "\n".join([*lines, *map(_row, table.rows), r"\bottomrule", r"\end{longtable}"])


def _row(cells: Sequence[str]) -> str:
    parts = (rf"\textbf{{{_text(c)}}}" if isinstance(c, Strong) else _text(c) for c in cells)
    # A row that began with ( would be read as an argument of the rule above it.
    return "{}" + " & ".join(parts) + r" \\"


def _text(text: str) -> str:
    return in_ascii(printable(text).translate(_ASCII).replace("--", "-{}-"))


def run_latex(run: StoredRun, text: str) -> str:
    """An equation to paste into a paper, with the run's `text` as comments."""
    comments = textwrap.indent(text, "% ", lambda line: True)
    lines = [equation(f"f_{{{i}}}", f) for i, f in enumerate(features_of(run), 1)]
    if formulas := formulas_of(run):
        frame = required_model(run).frame
        link = frame.link
        lefts = [frame.left.latex()] if frame.left else [left for _, left in link.outputs]
        lines += [equation(left, f) for left, f in zip(lefts, formulas, strict=True)]
        lines += [_block(Note(link.usage))] if link.usage else []
    if patterns := patterns_of(run):
        return "\n".join([*map(_block, pattern_blocks(patterns)), comments])
    if not lines:
        return comments
    equations = "\n".join(lines)
    return f"{equations}\n% Constants are rounded above, and exact below.\n%\n{comments}"
