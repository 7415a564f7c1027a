"""The words for runs whose model should not be taken at its word."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpq.service._records import Json
from gpq.service.reports._document import Note, counted, some
from gpq.service.reports.statistics._method import MethodReport

_CAUTIONS = {
    "no evaluations": (
        "the search ended before it evaluated any formula, so the model says nothing about the "
        "data. Raise `max_seconds`, or allow more `functions`"
    ),
    "constant": (
        "the search returned a constant, although a linear model predicts left-out rows better. "
        "There may be too few rows or too little time for a formula: see the larger formulas in "
        "`gpq show RUN`, or use the plain model"
    ),
    "unreadable formula": (
        "the estimator's `formula_` is not one that gpq can read, so the model is scored by its "
        "`predict`, and has no formula or size"
    ),
    "wrong formula": (
        "the estimator's `formula_` does not give its predictions, so the model is scored by its "
        "`predict`, and has no formula or size"
    ),
}
_SHRUNK = (
    "the penalty has shrunk the weights towards 0, so they understate the effects, and the "
    "predictions of a model with few terms lie too near the average. To fit the terms without the "
    "penalty, set `relaxed = true` (in pattern search, `prune = true`)"
)
_SEPARATED = (
    "the columns separate the outcomes, so that a coefficient would be infinite. The coefficients "
    "are Firth's estimates, which are finite, but rest on few rows"
)
_COLLINEAR = "columns that are constant or follow from earlier ones were left out"


def unsupported_text(count: int, what: str) -> str:
    return (
        f"{counted(count, what)} with an unknown category or a value far outside the training "
        "range, for which `gpq predict` would give no number"
    )


def run_cautions(metrics: Json) -> Iterator[Note]:
    if count := metrics.get("n_unsupported"):
        yield Note(f"The test scores include {unsupported_text(count, 'row')}.")
    if caution := metrics.get("caution"):
        yield Note(f"Warning: {_CAUTIONS.get(caution, caution)}.")
    if metrics.get("shrunk"):
        yield Note(f"In this model, {_SHRUNK}.")
    if metrics.get("separated"):
        yield Note(f"Warning: {_SEPARATED}.")
    if names := metrics.get("collinear"):
        yield Note(f"Warning: {_COLLINEAR}: {names}.")


def method_cautions(methods: Sequence[MethodReport]) -> Iterator[Note]:
    counts = {m.name: Counter(row.metrics.get("caution") for row in m.iterations) for m in methods}
    for caution, words in _CAUTIONS.items():
        hit = [f"{name} ({own[caution]:,})" for name, own in counts.items() if own[caution]]
        if hit:
            yield Note(f"Warning: in runs of {some(hit, ' and')}, {words}.")
    unsupported = {
        m.name: sum(row.metrics.get("n_unsupported", 0) for row in m.iterations) for m in methods
    }
    if names := [name for name, count in unsupported.items() if count]:
        most = unsupported_text(max(unsupported.values()), "test row")
        yield Note(f"Over all splits, the scores of {some(names, ' and')} include up to {most}.")
    if shrunk := [m.name for m in methods if any(r.metrics.get("shrunk") for r in m.iterations)]:
        yield Note(f"In {some(shrunk, ' and')}, {_SHRUNK}.")
    for fact, words in (
        ("separated", _SEPARATED),
        ("collinear", f"{_COLLINEAR}; `gpq show RUN` names them"),
    ):
        found = {m.name: sum(fact in row.metrics for row in m.iterations) for m in methods}
        if hit := [f"{name} ({count:,})" for name, count in found.items() if count]:
            yield Note(f"Warning: in runs of {some(hit, ' and')}, {words}.")
