"""A cohort's follow-up in words: its subjects, their events, and how long they were observed."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpq.service._text import counted, some
from gpq.service.outcomes._risk_sets import RiskSets, has_ended
from gpq.service.outcomes._survival_scores import has_risks
from gpq.service.reports._document import Caution
from gpq.service.study._dataset import Dataset, Observed

_FEW_AT_RISK = 10  # one event among fewer takes over a tenth off the chance of no event
_HALF = 0.5 + 1e-9  # a product that is exactly a half may be rounded up


def by_subject(table: Dataset) -> Dataset:
    """A row for each subject: the values at entry, the last time, and whether any event came."""
    seen = table.observed
    if seen.subjects is None:
        return table
    order, starts = _in_order(seen)
    first = table.take(order[starts])
    target, *outcomes = (
        replace(column, values=np.maximum.reduceat(column.values[order], starts))
        for column in (table.target, *map(table.roles.get, ("event", "competing")))
        if column
    )
    roles = {**first.roles, **dict(zip(("event", "competing"), outcomes, strict=False))}
    return replace(first, target=target, roles=roles)


def with_last_values(table: Dataset) -> Dataset:
    """A predictor that changes within subjects is followed by its value in their last rows."""
    if (seen := table.observed).subjects is None:
        return table
    order, starts = _in_order(seen)
    lasts = order[np.r_[starts[1:], 0] - 1][np.unique(seen.subjects, return_inverse=True)[1]]
    features = []
    for column in table.features:
        last = replace(column.take(lasts), name=f"last {column.name}")
        is_fixed = np.array_equal(column.values, last.values, equal_nan=True)
        features += [column] if is_fixed else [replace(column, name=f"first {column.name}"), last]
    return replace(table, features=tuple(features))


def _in_order(seen: Observed) -> tuple[np.ndarray, np.ndarray]:
    """The rows by subject and time, and the place where each subject starts among them."""
    order = np.lexsort((seen.values, subjects := np.asarray(seen.subjects)))
    return order, np.unique(subjects[order], return_index=True)[1]


def by_ending(subjects: Dataset) -> dict[str, np.ndarray]:
    """Marks the censored, those with the event, and the others by their competing event."""
    seen = subjects.observed
    marks = {"censored": ~has_ended(seen), "event": subjects.roles["event"].values == 1}
    if competing := subjects.roles.get("competing"):
        for code, label in enumerate(competing.levels[1:], 1):
            name = f"{subjects.roles['event'].name} = {label}"
            marks[name] = competing.values == code
    return marks


def events_text(table: Dataset) -> str:
    subjects, event = by_subject(table), table.roles["event"]
    (_, _), (_, had_it), *others = by_ending(subjects).items()
    text = f"{table.target.name} until {event.name} = {event.levels[-1]}, with "
    text += counted(int(event.values.sum()), "event")
    if len(subjects) < len(table):
        text += f" in {had_it.sum():,} of the subjects"
    text += f" ({had_it.mean():.1%})"
    counts = [f"{name} in {marks.sum():,} ({marks.mean():.1%})" for name, marks in others]
    were = "events were" if counts[1:] else "event was"
    return text + (f"; the competing {were} {some(counts, ' and', 10)}" if counts else "")


def follow_up_text(table: Dataset) -> str:
    """The median time under observation, had no event ended it (Schemper and Smith)."""
    seen = table.observed
    lengths, is_censored = (
        seen.values - (0 if seen.entries is None else seen.entries),
        ~has_ended(seen),
    )
    if seen.subjects is not None:
        order, starts = _in_order(seen)
        lengths = np.add.reduceat(lengths[order], starts)
        is_censored = is_censored[order[np.r_[starts[1:], 0] - 1]]
    sets = RiskSets(Observed(lengths, events=1.0 * is_censored))
    if not len(passed := sets.times[sets.free <= _HALF]):
        return ""
    median = f"{passed[0]:,.0f}" if passed[0] >= 1000 else f"{passed[0]:.3g}"
    since = " from entry" * (seen.entries is not None)
    return f"a median of {median}{since}, by reverse Kaplan–Meier"


def follow_up_sentences(table: Dataset, models_causes: bool) -> Iterator[str]:
    seen = table.observed
    if text := follow_up_text(table):
        yield f"Follow-up lasted {text}."
    if not has_risks(seen):
        yield (
            "Follow-up was divided into start–stop rows, each at risk over its own interval with "
            "its own values of the predictors, so we did not assess predicted risks."
        )
    elif entry := table.roles.get("entry"):
        yield f"Each row was at risk only after its time in {entry.name} (delayed entry)."
    if models_causes:
        yield "We modelled the cause-specific hazard of each kind of event."
    if table.horizon and has_risks(seen):
        if seen.competing is None:
            yield f"Risks were predicted for the time {table.horizon:g}."
        else:
            yield (
                f"Predicted risks are the cumulative incidence by the time {table.horizon:g}, and "
                "observed risks are Aalen–Johansen estimates."
            )


def entry_cautions(table: Dataset) -> Iterator[Caution]:
    """Risks count from time 0, so under delayed entry they rest on those who entered first."""
    seen = table.observed
    if seen.entries is None or not (table.horizon and has_risks(seen)):
        return
    if first := seen.entries.min():
        yield Caution(
            f"Nobody entered before the time {first:.4g}, so the risks by the time "
            f"{table.horizon:g} are for someone who has had no event until then. For someone who "
            "is known to be free of events at a later time, they are too high."
        )
    sets = RiskSets(seen)
    is_early = (sets.times <= min(np.median(seen.entries), table.horizon)) & (sets.hazards > 0)
    if (fewest := sets.n_at_risk[is_early].min(initial=_FEW_AT_RISK)) < _FEW_AT_RISK:
        yield Caution(
            f"Warning: an early event came with only {counted(int(fewest), 'row')} at risk, which "
            "makes every predicted and observed risk unsteady. Start the follow-up later: raise "
            "the earliest times of entry, and leave out the rows that end before then."
        )
