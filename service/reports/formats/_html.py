"""Documents as one HTML page, which needs no script and no other file."""

import base64
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources
from itertools import groupby

from gpq.service._text import printable
from gpq.service.reports._document import (
    HALF_PAGE_INCHES,
    Answer,
    Block,
    Equation,
    Figure,
    Note,
    Section,
    Strong,
    Table,
)
from gpq.service.reports._drawing import to_image

_SIDES = {"<": "left", "^": "centre", ">": "right"}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_LONGEST_TYPESET = 300  # nodes
_LONGEST_UNBROKEN = 24  # characters in a cell


def to_html(document: Section) -> str:
    title = _text(document.title)
    lines = [
        "<!doctype html>",
        '<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{title}</title><style>\n{style_sheet()}</style></head><body><main>",
        f"<h1>{title}</h1>",
        html_body(document.blocks),
        "</main></body></html>",
    ]
    return "\n".join(lines)


def style_sheet() -> str:
    return resources.files(__package__).joinpath("_report.css").read_text("utf-8")


def html_body(blocks: Sequence[Block]) -> str:
    """What stands under a page's title."""
    return "\n".join([*_answers(blocks), *_blocks(blocks, depth=2)])


def _answers(blocks: Sequence[Block]) -> Iterator[str]:
    """Each section's finding, moved to the top of the page."""
    for place, section in enumerate(blocks):
        if isinstance(section, Section) and not section.folded:
            for answer in (block for block in section.blocks if isinstance(block, Answer)):
                link = f'<a href="#part-{place}">{_text(section.title)}</a>'
                yield f'<p class="answer">{link}: {_text(answer.text)}</p>'


def _blocks(blocks: Sequence[Block], depth: int, is_moved: bool = True) -> Iterator[str]:
    for are_figures, run in groupby(enumerate(blocks), lambda pair: isinstance(pair[1], Figure)):
        parts = "\n".join(_block(block, depth, place, is_moved) for place, block in run)
        yield f'<div class="figures">{parts}</div>' if are_figures else parts


def _block(block: Block, depth: int, place: int, is_moved: bool) -> str:
    """`is_moved` says that an answer here stands at the top of the page already."""
    match block:
        case Section():
            anchor = f' id="part-{place}"' * (depth == 2)
            inner = "\n".join(_blocks(block.blocks, depth + 1, not block.folded))
            title = f"<h{depth}>{_text(block.title)}</h{depth}>"
            if block.folded:
                return (
                    f'<details class="part"{anchor}><summary>{title}</summary>\n{inner}</details>'
                )
            return f"<section{anchor}>{title}\n{inner}</section>"
        case Answer() if depth == 3 and is_moved:
            return ""
        case Note():
            kind = ' class="warning"' * block.text.startswith("Warning:")
            return f"<p{kind}>{_text(block.text)}</p>"
        case Table():
            return _table(block)
        case Equation():
            return _equation(block)
        case Figure():
            image = base64.b64encode(to_image(block, "svg")).decode()
            tag = f'<img alt="{_text(block.caption)}" src="data:image/svg+xml;base64,{image}">'
            if not block.inches:
                return tag
            kind = ' class="wide"' * (block.inches[0] > HALF_PAGE_INCHES)
            return f"<figure{kind}>{tag}<figcaption>{_text(block.caption)}</figcaption></figure>"


def _table(table: Table) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        parts = []
        for cell, side in zip(cells, table.sides, strict=True):
            text = f"<strong>{_text(cell)}</strong>" if isinstance(cell, Strong) else _text(cell)
            kind = _SIDES[side] + " long" * (len(cell) > _LONGEST_UNBROKEN)
            parts.append(f'<{tag} class="{kind}">{text}</{tag}>')
        return f"<tr>{''.join(parts)}</tr>"

    head = f"<thead>{row(table.header, 'th')}</thead>" if table.header else ""
    body = "\n".join(row(cells, "td") for cells in table.rows)
    caption = f"<caption>{_text(table.caption)}</caption>" if table.caption else ""
    return f'<div class="scroll"><table>{caption}{head}<tbody>\n{body}</tbody></table></div>'


def _equation(equation: Equation) -> str:
    body = f"<code>{_text(equation.line)}</code>"
    if equation.formula and equation.formula.size <= _LONGEST_TYPESET:
        # One element for each term, since browsers break no line inside one.
        left = [f"{equation.left._mathml()[0]}<mo>=</mo>"] if equation.left else []
        parts = [*left, *equation.formula._mathml()]
        terms = (f'<math displaystyle="true">{term}</math>' for term in parts)
        body = f"<div class='math scroll'>{' '.join(terms)}</div>"
        body += f"<details><summary>As text</summary><code>{_text(equation.line)}</code></details>"
    glossary = "".join(f"<p class='aside'>{_text(entry)}</p>" for entry in equation.glossary)
    return f"<div class='equation'><p>{_text(equation.caption)}</p>{body}{glossary}</div>"


def _text(text: str) -> str:
    return escape(printable(text))
