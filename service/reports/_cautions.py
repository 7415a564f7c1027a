"""Runs that failed, and models and scores that should not be taken at their word."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter

from gpq.service._records import Facts, Json, RunRow, StoredRun
from gpq.service._text import counted, some
from gpq.service.reports._analysis import MOST_IN_DETAIL, Part
from gpq.service.reports._document import Block, Caution, Note, Table, section
from gpq.service.reports._experiment import DatasetReport, FailedRuns, Report

_MOST_CAUSES = 5
_SWEPT = re.compile(r"(.+?) \(\w+=.*\)")
_OF_PREDICTORS = re.compile(r".+ \(predictors=[^=]*\)")
PAIRS_FLATTER = Caution(
    'With split = "pairs" every patient is among both the training and the test pairs, which '
    'flatters these scores. For new patients, use the default, split = "patients".'
)
_CAUTIONS = {
    "no evaluations": (
        "the search ended before it evaluated any formula, so the model says nothing about the "
        "data. Raise `max_seconds`, or allow more `functions`"
    ),
    "constant": (
        "the search returned a constant, although a linear model predicts left-out rows better. "
        "There may be too few rows or too little time for a formula: see the larger formulas in "
        "`gpq show RUN --full`, or use the plain model"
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
_STOPPED = (
    "the search was stopped early, so this is not the result of its full budget, and the same "
    "command will not repeat it. `gpq resume RUN` searches on"
)
_RESUMED = (
    "No grid validates it, and a test score that you saw before you chose to search on flatters."
)
_COLLINEAR = "columns that are constant or follow from earlier ones were left out"


def unsupported_text(count: int, what: str) -> str:
    return (
        f"{counted(count, what)} with an unknown category or a value far outside the training "
        "range, for which `gpq predict` would give no number"
    )


def run_cautions(facts: Facts) -> Iterator[Caution]:
    if facts.stopped_early:
        yield Caution(f"Warning: {_STOPPED}.")
    if facts.resumed and facts.n_test:
        yield Caution(f"This run resumed another. {_RESUMED}")
    if facts.n_unsupported:
        yield Caution(f"The test scores include {unsupported_text(facts.n_unsupported, 'row')}.")
    if facts.caution:
        yield Caution(f"Warning: {_CAUTIONS.get(facts.caution, facts.caution)}.")
    if facts.shrunk:
        yield Caution(f"In this model, {_SHRUNK}.")
    if facts.separated:
        yield Caution(f"Warning: {_SEPARATED}.")
    if facts.collinear:
        yield Caution(f"Warning: {_COLLINEAR}: {facts.collinear}.")


def method_cautions(by_method: Mapping[str, Sequence[RunRow]]) -> Iterator[Note]:
    def count(of: Callable[[Facts], int | None]) -> dict[str, int]:
        totals = {name: sum(of(row.facts) or 0 for row in rows) for name, rows in by_method.items()}
        return {name: total for name, total in totals.items() if total}

    def warning(of: Callable[[Facts], int | None], words: str) -> Iterator[Caution]:
        if hit := [f"{name} ({total:,})" for name, total in count(of).items()]:
            yield Caution(f"Warning: in runs of {some(hit, ' and')}, {words}.")

    for caution, words in _CAUTIONS.items():
        yield from warning(lambda facts: facts.caution == caution, words)  # noqa: B023
    if unsupported := count(attrgetter("n_unsupported")):
        names = some(list(unsupported), " and")
        most = unsupported_text(max(unsupported.values()), "test row")
        yield Caution(f"Over all splits, the scores of {names} include up to {most}.")
    if shrunk := count(attrgetter("shrunk")):
        yield Caution(f"In {some(list(shrunk), ' and')}, {_SHRUNK}.")
    if resumed := count(attrgetter("resumed")):
        yield Caution(f"The run of {some(list(resumed), ' and')} resumed another. {_RESUMED}")
    yield from warning(attrgetter("stopped_early"), _STOPPED)
    yield from warning(attrgetter("separated"), _SEPARATED)
    yield from warning(lambda f: bool(f.collinear), f"{_COLLINEAR}; `gpq show RUN` names them")
    yield from _choosing(by_method)


def _choosing(by_method: Mapping[str, Sequence[RunRow]]) -> Iterator[Note]:
    """On parameters that were chosen: by `tune`, or by the reader from a `sweep`."""
    for name, rows in by_method.items():
        if not (counts := Counter(settings_text(r.facts.tuned) for r in rows if r.facts.tuned)):
            continue
        chosen = [f"{choice} ({counted(n, 'run')})" for choice, n in counts.most_common()]
        yield Note(
            f"{name} was tuned by cross-validation within each run's training rows, so its "
            f"test scores allow for the choice. It chose {some(chosen, ' and')}.",
            on_screen=True,
        )
        if failed := sum(row.facts.failed_inner_fits or 0 for row in rows):
            yield Caution(
                f"Warning: {counted(failed, 'fit')} failed while {name} was tuned. "
                "A candidate that fails is not chosen."
            )
    tested = (name for name, rows in by_method.items() if any(row.facts.n_test for row in rows))
    # A sweep of predictors asks a question of its own, and `tune` cannot replace it.
    swept = (name for name in tested if not _OF_PREDICTORS.fullmatch(name))
    sweeps = Counter(found[1] for name in swept if (found := _SWEPT.fullmatch(name)))
    if names := [name for name, count in sweeps.items() if count > 1]:
        yield Caution(
            f"Picking the best of a sweep ({some(names, ' and')}) by its test score flatters it, "
            "since the test rows then take part in the choice. For a fair score, use `tune` in "
            "place of `sweep`."
        )


def status_text(status: str, facts: Facts) -> str:
    return "stopped early" if facts.stopped_early else status


def parent_text(run: StoredRun) -> str:
    return f"run {run.parent}" if run.parent else "a run that is not in this database"


def settings_text(settings: Json) -> str:
    return ", ".join(f"{name}={json.dumps(value)}" for name, value in settings.items())


def cautions_of_all(report: Report) -> Iterator[Note]:
    """What the screen must still say of the datasets, if there are too many to show each."""
    pairs = [(f"{m.name} on {d.name}", m) for d in report.datasets for m in d.methods]
    if names := [name for name, method in pairs if method.non_finite]:
        yield Caution(
            f"Warning: some scores are non-finite, and count as the worst: {some(names)}."
        )
    if names := [n for n, m in pairs if m.test and m.test.outliers_rule and not m.non_finite]:
        yield Caution(f"The median hides a few extreme splits: {some(names)}.")
    if names := [f"{name} ({m.runs['failed']:,})" for name, m in pairs if m.runs["failed"]]:
        cause = next(failed.cause for dataset in report.datasets for failed in dataset.failures)
        yield Caution(f"Warning: runs failed: {some(names)}. The first cause: {cause[:300]}")
    if count := sum(method.not_converged for _, method in pairs):
        yield Caution(f"The solver did not converge in {counted(count, 'run')}, which still count.")
    if any(dataset.splits_pairs for dataset in report.datasets):
        yield PAIRS_FLATTER
    rows: dict[str, list[RunRow]] = defaultdict(list)
    for _, method in pairs:
        rows[method.name] += method.iterations
    yield from method_cautions(rows)


def _gaps(dataset: DatasetReport) -> Iterator[Block]:
    counts = []
    for method in dataset.methods:
        runs, unfinished = method.runs, method.runs["queued"] + method.runs["running"]
        gaps = runs["failed"], method.non_finite, runs["cancelled"], unfinished
        counts.append((method.name, *gaps))
    affected = sorted((row for row in counts if any(row[1:])), key=lambda r: r[1:], reverse=True)
    if not affected:
        return
    rows = [list(map(str, row)) for row in affected[:MOST_IN_DETAIL]]
    if rest := [row[1:] for row in affected[MOST_IN_DETAIL:]]:
        totals = (str(sum(column)) for column in zip(*rest, strict=True))
        rows.append([counted(len(rest), "other method"), *totals])
    header = ["method", "failed", "non-finite", "cancelled", "unfinished"]
    yield Table(header, rows, "<>", on_screen=True)
    if any(method.non_finite for method in dataset.methods):
        yield Caution(
            "A non-finite score, as from a formula that is undefined on a test row, is kept and "
            "counts as the worst."
        )
    yield from failure_notes(dataset.failures)


def failure_notes(failures: Sequence[FailedRuns]) -> Iterator[Caution]:
    for failed in sorted(failures, key=lambda failed: -len(failed.runs))[:_MOST_CAUSES]:
        runs = counted(len(failed.runs), "run")
        yield Caution(f"{runs} failed ({some(failed.runs)}): {failed.cause[:300]}")
    if len(failures) > _MOST_CAUSES:
        others = counted(len(failures) - _MOST_CAUSES, "other cause")
        yield Caution(f"For {others}, see gpq runs --format csv.")


GAPS = Part(lambda analysis: section("Missing and non-finite scores", _gaps(analysis.dataset)))
