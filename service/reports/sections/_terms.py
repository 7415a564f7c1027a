"""How to read a model's terms; its patterns, and how often each was chosen."""

from collections.abc import Iterator, Mapping, Sequence

from gpq.engine.expression._formula import Formula
from gpq.engine.sparse._pattern_model import PatternModel
from gpq.service.models._model import ModelFrame
from gpq.service.reports._document import Block, Note, Table, counted, number
from gpq.service.reports.statistics._use import PatternUse

_MOST_PATTERNS = 15


def reading_notes(frame: ModelFrame, formulas: Sequence[Formula]) -> Iterator[Block]:
    """What a reader needs beside the formulas to apply them."""
    if frame.link.usage:
        yield Note(frame.link.usage)
    used = frame.encoding.inputs_of(column for own in formulas for column in own._variables)
    features = (frame.encoding.inputs[position] for position in sorted(used))
    if references := [f"{f.reference!r} for {f.name!r}" for f in features if f.reference]:
        yield Note(f"The reference category is {', '.join(references)}.")


def pattern_blocks(model: PatternModel) -> Iterator[Block]:
    """As the model was fitted, with its counts on the training rows."""
    rows = [[f"intercept: {model.intercept:+.2f}", "", "", ""]]
    rows += [
        [
            f"{p.label}: {p.coefficient:+.2f}",
            number(p.odds_ratio, 2),
            f"{p.n_rows:,}",
            f"{p.n_events:,}",
        ]
        for p in model.patterns
    ]
    yield Table(["log-odds", "odds ratio", "rows", "positive"], rows, "<>>>")
    if model.separated:
        yield Note("The patterns separate the classes, so these are Firth's estimates.")


def pattern_use_blocks(
    by_method: Mapping[str, tuple[Sequence[PatternUse], int]],
) -> Iterator[Block]:
    for name, (uses, n_runs) in by_method.items():
        if not uses:
            yield Note(f"{name} chose no pattern in {counted(n_runs, 'split')}.")
            continue
        rows = [
            [use.pattern, f"{use.runs}/{n_runs}", number(use.median_odds_ratio, 2)]
            for use in uses[:_MOST_PATTERNS]
        ]
        yield Table([name, "splits", "median odds ratio"], rows, "<>>")
        if rest := len(uses[_MOST_PATTERNS:]):
            yield Note(f"And {counted(rest, 'rarer pattern')}; --format json lists them.")
