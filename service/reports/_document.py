"""What a page says, in no particular format. Its strings are plain text: renderers escape them.

This module is cheap to import, since `gpq --help` reads the choices from it.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gpq.engine.expression._formula import Formula

# The values that the reporting options take, the default first.
TESTS = ("paired", "rank-sum", "both")
CORRECTIONS = ("holm", "none")
REPORT_FORMATS = ("text", "markdown", "html", "latex", "csv", "json")
FIGURE_FORMATS = ("pdf", "svg", "png")
LISTING_FORMATS = ("text", "csv", "json")
EXPORT_FORMATS = ("python", "r", "excel", "sql", "html")
RUN_FORMATS = ("text", "latex", "json", "csv", *EXPORT_FORMATS)
HALF_PAGE_INCHES = 5.0  # a figure up to this wide shares its line with another


class Strong(str):
    """A table cell to emphasise, in formats that can."""


@dataclass(frozen=True)
class _Content:
    # Whether the terminal shows it without --full.
    on_screen: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Note(_Content):
    text: str


class Answer(Note):
    """A section's finding in a sentence or two. It is always on the screen."""


class Caution(Note):
    """Without it, the scores or the formula would mislead. It is always on the screen."""


@dataclass(frozen=True)
class Table(_Content):
    header: Sequence[str]  # empty for a list of names and values
    rows: Sequence[Sequence[str]]
    align: str = "<"  # "<", "^" or ">" for each column; the last stands for any further ones
    caption: str = ""
    label: str = ""  # of letters, digits, colons and hyphens, by which LaTeX refers to it
    abridged: "Table | None" = None  # what the screen shows in its place

    @classmethod
    def of_columns(cls, columns: Mapping[str, Sequence[str]], align: str) -> Self:
        return cls(list(columns), list(zip(*columns.values(), strict=True)), align)

    @property
    def sides(self) -> str:
        """The alignment of every column."""
        return self.align.ljust(len(self.header or self.rows[0]), self.align[-1])

    def head(self, most: int) -> Self:
        """Its first rows, and a last one that counts the others."""
        if len(self.rows) <= most + 1:
            return self
        rest = [f"({len(self.rows) - most:,} more)", *[""] * (len(self.sides) - 1)]
        return replace(self, rows=[*self.rows[:most], rest])


@dataclass(frozen=True)
class Equation(_Content):
    caption: str
    text: str
    aliases: Mapping[str, str]
    exact: bool = False  # to be copied, so never broken across lines
    formula: "Formula | None" = None  # for formats that typeset it
    left: "Formula | None" = None  # what it equals

    @property
    def line(self) -> str:
        return f"{self.left} = {self.text}" if self.left else self.text

    @property
    def glossary(self) -> list[str]:
        aliases = [*(self.left.aliases.items() if self.left else ()), *self.aliases.items()]
        return [f'{alias} is the column "{column}"' for alias, column in aliases]


@dataclass(frozen=True)
class Figure(_Content):
    name: str  # for its file
    caption: str
    draw: Callable[["Axes"], None]
    # The width and height of a figure for a paper, whose caption stands under it and not in it.
    inches: tuple[float, float] | None = None
    file: str = ""  # where it is saved, as seen from a document that cannot hold it


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    folded: bool = False  # until it is clicked, in formats that can

    @property
    def written(self) -> list["Block"]:
        """The blocks for a format without pictures."""
        return [block for block in self.blocks if not _is_pictures(block)]


Block = Note | Table | Equation | Figure | Section


def _is_pictures(block: Block) -> bool:
    if isinstance(block, Section):
        return bool(block.blocks) and not block.written
    return isinstance(block, Figure) and not block.file


def section(title: str, blocks: Iterable[Block], *, folded: bool = False) -> list[Section]:
    """The section, or nothing if there are no blocks."""
    return [Section(title, found, folded)] if (found := list(blocks)) else []


def walk(blocks: Iterable[Block]) -> Iterator[Note | Table | Equation | Figure]:
    """All blocks in their order, without the sections around them."""
    for block in blocks:
        yield from walk(block.blocks) if isinstance(block, Section) else [block]


def numbered(document: Section, folder: str = "", suffix: str = "") -> Section:
    """With a number for each figure and headed table. Figures get files in any `folder`."""
    tables, figures = itertools.count(1), itertools.count(1)

    def marked(block: Block, title: str) -> Block:
        match block:
            case Section():
                return replace(block, blocks=[marked(b, block.title) for b in block.blocks])
            case Table() if block.header:
                return replace(block, caption=f"Table {next(tables)}. {block.caption or title}.")
            case Figure():
                file = f"{folder}/{(count := next(figures)):02}-{file_stem(block)}.{suffix}"
                caption, inches = f"Figure {count}. {block.caption}.", block.inches or (6, 3.8)
                return replace(block, caption=caption, inches=inches, file=folder and file)
        return block

    return replace(document, blocks=[marked(block, "") for block in document.blocks])


def file_stem(figure: Figure) -> str:
    return "-".join(re.findall(r"\w+", figure.name.lower()))[:60]


def one_screen(document: Section, more: str) -> Section:
    """The answers, the cautions and what is marked `on_screen`. `more` says where the rest is."""
    blocks: list[Block] = []
    for block in document.blocks:
        kept = list(_on_screen(block))
        blocks += section(block.title, kept) if isinstance(block, Section) else kept
    return Section(document.title, [*blocks, Note(more)])


def _on_screen(outer: Block) -> Iterator[Block]:
    for block in walk([outer]):
        if isinstance(block, Table) and block.abridged:
            yield block.abridged
        elif block.on_screen or isinstance(block, Answer | Caution):
            yield block
