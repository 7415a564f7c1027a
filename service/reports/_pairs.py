"""Each pair of methods on one dataset: who beats whom, by how much, and what predictors add."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpq.service._records import Json
from gpq.service._text import counted, number, p_value, some
from gpq.service.models._reading import required_model
from gpq.service.reports._analysis import DatasetAnalysis, Part
from gpq.service.reports._document import Block, Note, Table, section
from gpq.service.reports._experiment import DatasetReport, allows_rank_sum
from gpq.service.reports._method import MethodReport, ranked
from gpq.service.reports._significance import SIGNS, Comparison, corrected, rank_sum

_NAMED_MATRIX_WIDTH = 80
_TESTS = {"rank_sum": "rank-sum p", "corrected_t": "t-test p", "resampled_t": "p"}
_DIFFERENCES_ON_SCREEN = 4
MOST_WITH_INTERVALS = 50  # methods; each pair's interval takes a call, and a sweep has too many


def comparison_records(dataset: DatasetReport) -> Json:
    """By key, for the dataset's entry under "datasets"."""
    if (found := dataset.comparison) is None:
        return {"best": None, "repeats_needed": None, "floored": 0, "comparisons": []}
    first, second = np.triu_indices(len(found.methods), 1)
    names, tests = np.array(found.methods, dtype=object), dict(found.tests)
    if allows_rank_sum(dataset.split) and "rank_sum" not in tests:
        tests["rank_sum"] = rank_sum(found.scores)  # the paper's, listed though it has no say
    columns: dict[str, Any] = {"a": names[first], "b": names[second]}
    columns["verdict"] = [SIGNS[verdict] for verdict in found.verdicts[first, second].tolist()]
    for name, (_, p, effect) in tests.items():
        columns[f"{name}_p"] = p.tolist()
        columns[f"{name}_p_adjusted"] = corrected(p, found.correction).tolist()
        columns["superiority" if name == "rank_sum" else "mean_difference"] = effect.tolist()
    if len(names) <= MOST_WITH_INTERVALS:
        columns["difference"] = map(found.difference, first.tolist(), second.tolist())
    pairs = zip(*columns.values(), strict=True)
    return {
        "best": found.best,
        "repeats_needed": found.repeats_needed,
        "floored": found.floored,
        "comparisons": [dict(zip(columns, pair, strict=True)) for pair in pairs],
    }


def _blocks(analysis: DatasetAnalysis) -> Iterator[Block]:
    dataset, methods = analysis.dataset, analysis.leaders
    if comparison := dataset.comparison:
        rows = "Out-of-bag" if dataset.split.combining == "optimism" else "Test"
        title, label = f"{rows} {dataset.score.label}", dataset.score.compared_label
        yield from section(f"{title}, row against column", _matrix(comparison, methods, label))
        yield from section("What predictors add", _added_predictors(comparison, methods, label))


def _matrix(comparison: Comparison, methods: Sequence[MethodReport], label: str) -> Iterator[Block]:
    position = {name: index for index, name in enumerate(comparison.methods)}
    names = [method.name for method in methods if method.name in position]
    cells = [
        ["." if a == b else SIGNS[comparison.verdicts[position[a], position[b]]] for b in names]
        for a in names
    ]
    header = labels = names
    if max(map(len, names)) + sum(len(name) + 2 for name in names) > _NAMED_MATRIX_WIDTH:
        header = [str(index + 1) for index in range(len(names))]
        labels = [f"{index}: {name}" for index, name in zip(header, names, strict=True)]
    rows = [[name, *row] for name, row in zip(labels, cells, strict=True)]
    yield Table(["", *header], rows, "<^")
    yield _differences(comparison, [m.name for m in ranked(methods) if m.name in position], label)

    if comparison.floored:
        floor = f"{comparison.sign * comparison.floor:g}"
        yield Note(
            f"Differences and the t-test need finite scores, so test {label} "
            f"was floored at {floor} for them: this raised {counted(comparison.floored, 'score')}."
        )


def _differences(comparison: Comparison, names: Sequence[str], label: str) -> Table:
    """The first of `names` against each other one."""
    leader, *others = (comparison.methods.index(name) for name in names)
    ranks = comparison.tests.get("rank_sum")
    header = [f"{names[0]} minus", label, *["wins"] * bool(ranks)]
    header += [_TESTS[test] for test in comparison.tests]
    rows = []
    for name, other in zip(names[1:], others, strict=True):
        pair, found = comparison.pair(leader, other), comparison.difference(leader, other)
        margin = found.high - found.value
        cells = [name, number(found.value) + f" ± {number(margin)}" * math.isfinite(margin)]
        if ranks:
            cells.append(f"{ranks.effect[pair] if leader < other else 1 - ranks.effect[pair]:.0%}")
        for test, p in comparison.adjusted.items():
            # Where the difference never varies, a paired test's p of 0 would claim certainty.
            is_shown = math.isfinite(margin) or test == "rank_sum"
            cells.append(p_value(p[pair]) if is_shown else "-")
        rows.append(cells)
    return Table(header, rows, "<>")


def _added_predictors(
    comparison: Comparison, methods: Sequence[MethodReport], label: str
) -> Iterator[Block]:
    """Of two methods that differ only in their predictors, the one with more minus the other."""
    runs = {
        m.name: m.median_run.run for m in methods if m.median_run and m.name in comparison.methods
    }
    rows = []
    for pair in itertools.combinations(runs, 2):
        a, b = (runs[name].spec for name in pair)
        if a.snapshot == b.snapshot or (a.algorithm, a.params) != (b.algorithm, b.params):
            continue
        columns = {
            name: [f.name for f in required_model(runs[name]).frame.encoding.features]
            for name in pair
        }
        smaller, larger = sorted(pair, key=lambda name: len(columns[name]))
        change = [f"+{name}" for name in columns[larger] if name not in columns[smaller]]
        change += [f"−{name}" for name in columns[smaller] if name not in columns[larger]]
        found = comparison.difference(*map(comparison.methods.index, (larger, smaller)))
        ends = f" [{number(found.low)}, {number(found.high)}]" * math.isfinite(found.low)
        rows.append([f"{larger} minus {smaller}", some(change), number(found.value) + ends])
    if rows:
        table = Table(["methods", "predictors", f"test {label} [95%]"], rows)
        yield replace(table, abridged=table.head(_DIFFERENCES_ON_SCREEN))
        yield Note(
            "Both methods had the same rows and splits. An interval that holds 0 leaves open "
            "whether the predictors make a difference."
        )


PAIRS = Part(_blocks)
