"""Whether a model's hazard ratios hold over time: the score test on Schoenfeld's residuals.

It is that of cox.zph in version 3 of R's survival: each term is also entered times a function of
time, which is 1 less Kaplan and Meier's curve (Grambsch and Therneau, Biometrika 1994).
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import chdtrc

from gpq.engine._errors import GpqError
from gpq.engine._scores import as_counts, standardise
from gpq.engine.expression._formula import Formula
from gpq.engine.likelihoods._cox import Cox
from gpq.engine.likelihoods._newton import maximise_likelihood, solve_semidefinite
from gpq.service._records import Json, StoredRun
from gpq.service._text import counted, some
from gpq.service.models._model import ReadableModel
from gpq.service.models._reading import model_of
from gpq.service.models._terms import split_terms
from gpq.service.outcomes._hazards import CauseHazards
from gpq.service.outcomes._risk_sets import RiskSets
from gpq.service.outcomes._survival_scores import times_and_events
from gpq.service.reports._analysis import DatasetAnalysis, Part
from gpq.service.reports._document import Block, Note, Section, section
from gpq.service.reports._significance import ALPHA, corrected
from gpq.service.runs._restoring import PredictionReader, sides_of
from gpq.service.study._dataset import Observed

Trend = Literal["fades", "grows", "reverses", "changes"]

_MOST_TERMS = 300  # the work grows with the cube
_FEWEST_EVENTS = 10  # with fewer, the statistic is far from χ²
_FLAT = 1e-8  # beside the number of events: the information on a term that the others determine
_EARLY_AND_LATE = 0.1, 0.9  # quantiles of the events' times
_REVERSED = 0.5  # an effect reverses if it ends, or starts, so large with the other sign
_SLIGHT = 0.25  # a change of this share of the effect is found only in a large table
_MOST_NAMED = 4
_TITLE = "Proportional hazards"


@dataclass(frozen=True)
class ScoreTest:
    chi2: float
    df: int
    p: float


@dataclass(frozen=True)
class ColumnTest(ScoreTest):
    """Of all the terms of one column, or of the same few columns."""

    column: str
    p_adjusted: float  # by Holm's method
    is_named: bool  # whether it is significant also beside the stronger columns that are named
    trend: Trend
    change: float  # in its effect from early to late events, as a share of its overall effect


@dataclass(frozen=True, kw_only=True)
class ProportionalHazards:
    run: int
    events: int
    columns: Sequence[ColumnTest]
    overall: ScoreTest
    sentence: str

    @property
    def is_refuted(self) -> bool:
        return any(test.is_named for test in self.columns)


def proportional_hazards(run: StoredRun, reader: PredictionReader) -> ProportionalHazards | None:
    """On the run's training rows. None without a formula of a hazard, its rows, or 10 events."""
    model = model_of(run) if run.spec.kind == "survival" else None
    if not (isinstance(model, ReadableModel) and model.formulas):
        return None
    if len(terms := _summands(model.formulas[0])) > _MOST_TERMS:
        return None
    with suppress(GpqError):
        whole, encoding = reader.dataset(run), model.frame.encoding
        training = whole.take(np.unique(sides_of(run, whole)[0]))  # a copy is no more evidence
        X, by_column = encoding.apply(training.features), defaultdict(list)
        for term in terms:
            used = sorted(encoding.inputs_of(term._variables))
            names = [encoding.inputs[at].name for at in used]
            by_column[" with ".join(names)].append(term.evaluate(X))
        seen = training.observed
        if seen.competing is not None and not isinstance(model.frame.link, CauseHazards):
            return None  # Fine and Gray's formula claims nothing about the event's own hazard
        if found := schoenfeld_tests(seen, by_column):
            events = int(np.sum(np.asarray(seen.events)))
            sentence = _sentence(*found, events, seen.competing is not None)
            return ProportionalHazards(
                run=run.id, events=events, columns=found[0], overall=found[1], sentence=sentence
            )
    return None


def _summands(formula: Formula) -> list[Formula]:
    """Also those within a multiple of a sum, as the items of a score are."""
    parts = split_terms(formula)
    bodies = [term.body for term in parts.terms]
    if len(bodies) == 1 and bodies[0]._program == formula._program:
        return bodies
    return [summand for body in bodies for summand in _summands(body)]


class _WeightedByTime(Cox):
    """Each event's part in the score and the information is multiplied by its row's factor."""

    def __init__(self, cox: Cox, factors: np.ndarray) -> None:
        vars(self).update(vars(cox), _weights=cox._weights * factors[cox._events])
        self._factors = factors

    def gradient(self, z: np.ndarray) -> np.ndarray:
        return self.curvature(z) - self.shares * self.y["event"] * self._factors


def schoenfeld_tests(
    seen: Observed, terms: Mapping[str, Sequence[np.ndarray]]
) -> tuple[list[ColumnTest], ScoreTest] | None:
    """`terms` has the values of each column's terms. Their coefficients are fitted again.

    The test is at the maximum of the likelihood, so shrunk or given coefficients cannot set it off.
    """
    values = [term for of_column in terms.values() for term in of_column]
    y, owners = times_and_events(seen), np.repeat(list(terms), list(map(len, terms.values())))
    if not (values and np.isfinite(values).all() and y["event"].sum() >= _FEWEST_EVENTS):
        return None
    design = np.column_stack([standardise(term).values for term in values])
    cox = Cox(y, as_counts(seen.weights))
    fit = maximise_likelihood(cox, design)

    sets = RiskSets(Observed(seen.values, events=seen.events, entries=seen.entries))
    passed = 1 - np.r_[1, sets.free][np.searchsorted(sets.times, seen.values)]
    once, twice = _WeightedByTime(cox, passed), _WeightedByTime(cox, passed**2)
    across = cox.total * once.information(fit.z, design)
    explained = solve_semidefinite(fit.information, across)
    score = -cox.total * design.T @ once.gradient(fit.z) - explained.T @ fit.score
    information = cox.total * twice.information(fit.z, design) - across @ explained
    least = _FLAT * cox.counts @ y["event"]
    early, late = np.quantile(passed[y["event"]], _EARLY_AND_LATE) - passed[y["event"]].mean()

    found: dict[str, tuple[ScoreTest, Trend, float]] = {}
    for name in terms:
        own = owners == name
        part, weights = information[np.ix_(own, own)], fit.weights[own]
        if (test := _score_test(score[own], part, least)).df:
            # One Newton step for the factor 1 + rate·time on the column's whole effect.
            along = weights @ score[own]
            rate = along / (weights @ part @ weights or np.inf)
            trend = _trend(1 + rate * early, 1 + rate * late)
            is_in_size = rate * along >= test.chi2 / 2  # and not in the shape of a curve
            found[name] = test, trend if is_in_size else "changes", float(rate * (late - early))
    adjusted = corrected(np.array([test.p for test, *_ in found.values()]), "holm").tolist()
    overall, tests = _score_test(score, information, least), {}
    # One effect that fades makes the others seem to, so each is tested beside those before it.
    for p, name in sorted(zip(adjusted, found, strict=True)):
        (test, trend, change), own = found[name], owners == name
        part = information[np.ix_(own, own)]
        is_named = p < ALPHA and _score_test(score[own], part, least).p * len(found) < ALPHA
        tests[name] = ColumnTest(test.chi2, test.df, test.p, name, p, is_named, trend, change)
        if is_named:
            shares = solve_semidefinite(part, information[own]).T
            score, information = (
                score - shares @ score[own],
                information - shares @ information[own],
            )
    return ([tests[name] for name in found], overall) if found else None


def _score_test(score: np.ndarray, information: np.ndarray, least: float) -> ScoreTest:
    curvatures, directions = np.linalg.eigh(information)
    kept = curvatures > least
    chi2 = float(np.sum((score @ directions)[kept] ** 2 / curvatures[kept]))
    return ScoreTest(chi2, int(kept.sum()), float(chdtrc(kept.sum(), chi2)))


def _trend(early: float, late: float) -> Trend:
    smaller, larger = sorted([abs(early), abs(late)])
    if early * late < 0 and smaller > _REVERSED * larger:
        return "reverses"
    return "fades" if abs(late) < abs(early) else "grows"


def _p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def _sentence(
    columns: Sequence[ColumnTest], overall: ScoreTest, events: int, competes: bool
) -> str:
    hazards = "The event's own hazards" if competes else "Hazards"
    failed = sorted((test for test in columns if test.is_named), key=lambda test: test.p)
    if failed:
        findings = [
            f"{'that' if at else 'the effect'} of {test.column} {test.trend}"
            + " slightly" * (test.trend != "changes" and abs(test.change) < _SLIGHT)
            + " over time" * (not at)
            + f" ({_p_text(test.p_adjusted)})"
            for at, test in enumerate(failed)
        ]
        allowing = f", allowing for {len(columns)} tests" * (len(columns) > 1)
        whose = (
            "their hazard ratios are averages" if failed[1:] else "its hazard ratio is an average"
        )
        return (
            f"{hazards} appear not to be proportional (Schoenfeld's residuals{allowing}): "
            f"{some(findings, ' and', _MOST_NAMED)}, so {whose} over this follow-up."
        )
    test = f"Schoenfeld's residuals, global {_p_text(overall.p)}"
    if overall.p < ALPHA:
        return (
            f"{hazards} may not be proportional ({test}), but no one column is shown to be the "
            f"cause, allowing for {len(columns)} tests."
        )
    return (
        f"No effect was shown to change over time ({test}), which with {counted(events, 'event')} "
        f"does not prove that {hazards.lower()} are proportional."
    )


def hazards_section(run: StoredRun, reader: PredictionReader) -> list[Section]:
    found = proportional_hazards(run, reader)
    return section(_TITLE, [Note(found.sentence, on_screen=True)] if found else [])


def _by_method(analysis: DatasetAnalysis) -> dict[str, ProportionalHazards]:
    """Of the run whose formula the report shows."""
    finals = {m.name: m.final_run.run for m in analysis.examined if m.final_run}
    runs = analysis.runs | finals
    return analysis.of_examined(lambda m: proportional_hazards(runs[m.name], analysis.predictions))


def _blocks(analysis: DatasetAnalysis) -> Iterator[Block]:
    for name, found in _by_method(analysis).items():
        text = f"{name}, on the training rows of run {found.run}: {found.sentence}"
        yield Note(text, on_screen=found.is_refuted and name in analysis.featured)


def _records(analysis: DatasetAnalysis) -> Json:
    return {"proportional_hazards": _by_method(analysis)}


PROPORTIONAL_HAZARDS = Part(
    lambda analysis: section(_TITLE, _blocks(analysis)),
    needs_rows=True,
    records=_records,
)
