"""An integer score as a card of points, and its table from points to risk."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpq.engine._front import Item
from gpq.service._text import percent, significant
from gpq.service.models._model import StoredPoints
from gpq.service.reports._document import Note, Table
from gpq.service.study._encoding import Feature


@dataclass(frozen=True)
class Band:
    """Of a column's bands, a row is in exactly one."""

    column: str
    values: str  # such as "50 to under 65"
    points: int


@dataclass(frozen=True)
class Total:
    points: int
    output: float  # of the formula
    risk: float  # NaN for survival without a horizon
    rows: int | None  # of training, if they are known


@dataclass(frozen=True)
class PointsTable:
    bands: Sequence[Band]
    totals: Sequence[Total]  # all that the bands can add up to
    risk_of: str  # such as "the probability of 'died'", or empty


def points_table(model: StoredPoints, X: np.ndarray | None = None) -> PointsTable:
    """`X` is the encoded training rows."""
    encoding, link = model.frame.encoding, model.frame.link
    bands, sums = list[Band](), {0}
    for (at, *_), found in itertools.groupby(
        model.items, lambda i: encoding.origin(i.column).inputs
    ):
        items = [(item, encoding.origin(item.column).level) for item in found]
        own = list(_bands(encoding.inputs[at], items))
        bands, sums = bands + own, {total + band.points for total in sums for band in own}
    points = np.array(sorted(sums))
    output, *competing = lines = [
        first + sum(terms.values()) * points for first, terms in model.sums
    ]
    forecast = link.forecast(np.column_stack(lines) if competing else output)
    risks = forecast.probability if link.gives_probability else output * math.nan
    counts: list[int | None] = [None] * len(points)
    if X is not None:
        scored = sum((i.points * i.holds(X[:, i.column]) for i in model.items), np.zeros(len(X)))
        counts = [int((scored == total).sum()) for total in points]
    columns = points.tolist(), output.tolist(), np.asarray(risks).tolist(), counts
    return PointsTable(bands, list(map(Total, *columns)), link.probability_of)


def _bands(feature: Feature, items: Sequence[tuple[Item, int | None]]) -> Iterator[Band]:
    """Each item comes with the category that its column marks, if it is one-hot."""

    def points(value: float) -> int:
        cells = ((item, value if level is None else value == level) for item, level in items)
        return sum(item.points for item, cell in cells if item.holds(np.array(cell)))

    if feature.levels:
        scores = {level: points(code) for code, level in enumerate(feature.levels)}
        for score in sorted({*scores.values()}):
            yield Band(feature.name, ", ".join(k for k in scores if scores[k] == score), score)
        return
    cuts = [item.threshold for item, _ in items]
    texts = [f"{cut:.15g}" for cut in cuts]
    names = [f"under {texts[0]}", *(f"{a} to under {b}" for a, b in itertools.pairwise(texts))]
    names.append(f"{texts[-1]} or more")
    if items[0][0].is_flag:
        names = ["0", "1"]
    for name, lowest in zip(names, [-math.inf, *cuts], strict=True):
        yield Band(feature.name, name, points(lowest))


def points_blocks(table: PointsTable) -> Iterator[Note | Table]:
    if not table.bands:
        yield Note("No item predicted left-out rows, so the score is empty and all rows are alike.")
        return
    before = [None, *(band.column for band in table.bands)]
    card = [
        [band.column * (band.column != above), band.values, str(band.points)]
        for band, above in zip(table.bands, before, strict=False)
    ]
    yield Table(["column", "value", "points"], card, "<<>")
    columns = {"total": [str(total.points) for total in table.totals]}
    if table.risk_of:
        columns["risk"] = [percent(total.risk) for total in table.totals]
        meaning = f"For each total, the model gives {table.risk_of}."
    else:
        columns["hazard ratio"] = [significant(math.exp(t.output), 3) for t in table.totals]
        meaning = "Hazard ratios are against 0 points. For risks, give the dataset a `horizon`."
    if table.totals[0].rows is not None:
        columns["training rows"] = [f"{total.rows:,}" for total in table.totals]
    yield replace(Table.of_columns(columns, ">"), caption="What each total of points means")
    yield Note(
        f"Add up one line of points for each column. {meaning} A total that few training rows have "
        "is an extrapolation."
    )
