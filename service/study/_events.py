"""Which labels of the event's column mark the event, no event, and the events that compete."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from gpq.engine._errors import InputError
from gpq.service._text import listing, unknown
from gpq.service.study._columns import Profile
from gpq.service.study._endpoints import conventional_event, may_mark_no_event
from gpq.service.study._labels import (
    event_signs,
    is_another_cause,
    may_only_end_follow_up,
    nearly_repeats,
    says_spared,
)

if TYPE_CHECKING:
    from gpq.service.study._study import Study

MOST_COMPETING = 10  # each needs a model of its own, and more are seldom causes at all


def settle_event(study: "Study", event: Profile) -> None:
    labels, schema, where = event.labels, study.schema, study.where
    censored = [study.label_of(event, label) for label in schema.censored_labels]
    positive = None if schema.positive is None else study.label_of(event, schema.positive)
    for key, label in [*(("censored", label) for label in censored), ("positive", positive)]:
        if label is not None and label not in labels:
            raise InputError(
                f"{where}: `{key}` of {event.name!r}: {unknown('label', label, labels)}"
            )
    if positive in censored:
        raise InputError(f"{where}: {positive!r} is both `positive` and `censored`. Keep one.")
    has = f"{where}: the `event` column {event.name!r} has {listing(labels) or 'no values'}"
    plain = ' If the target is no time to an event, set `task` to "regression".'
    plain *= schema.event is None

    if schema.censored is None:
        codes = {label: code for code, label in study.value_labels(event.name).items()}
        positive, found = _by_convention(event, positive, codes)
        if found is None and labels[2:]:
            raise InputError(
                f"{has}, and no convention says which mean that follow-up ended without an event. "
                "List those under `censored`, and set `positive` to the event of interest. Any "
                f"others are competing events.{plain}"
            )
        censored = found or []
    causes = [label for label in labels if label not in censored]
    if len(causes) > MOST_COMPETING + 1:
        raise InputError(
            f"{has}, which makes {len(causes) - 1:,} competing events, and the limit is "
            f"{MOST_COMPETING}. Merge causes, and list the labels of no event under `censored`."
        )
    if positive is None and (censored or schema.censored is not None):
        positive = _cause_of_interest(causes)
    if positive is None:
        which = f"of {listing(causes)} is the event of interest" if censored else "marks the event"
        raise InputError(
            f"{has}, and neither they nor its name say which {which}. Set `positive` to that one."
            + " The others then compete with it, unless `censored` lists them." * bool(censored)
            + plain
        )
    competing = [label for label in causes if label != positive]
    if schema.censored is None:
        _check_they_compete(competing, positive, censored, has)
    study.settle(event=event.name, positive=positive, censored=censored if labels[1:] else None)
    if censored and labels[2:] and schema.censored is None:
        study.settle(f"rows with {listing(censored)} count as censored; `censored` overrules this")
    if competing:
        study.settle(
            f"rows with {listing(competing)} have a competing event, so a risk is the chance that "
            f"{positive!r} comes first; `censored` lists the labels that only end follow-up"
        )


def _by_convention(
    event: Profile, positive: str | None, codes: Mapping[str, str]
) -> tuple[str | None, list[str] | None]:
    """The event's label and those of no event, each None if unknown. A file may give `codes`."""
    labels = event.labels
    signs = dict(zip(labels, event_signs(labels), strict=True))
    known = conventional_event(event)
    if codes and min(signs.values()) >= 0:  # the words of no label say "no event"
        by_code = {codes.get(label, label): label for label in labels}
        coded = Profile(event.name, event.cells.map(lambda cell: codes.get(cell, cell)))
        if (label := by_code.get(conventional_event(coded) or "")) and known in (None, label):
            return positive or label, [x for x in labels if x != (positive or label)]
        known = None if label else known
    if known and positive in (None, known):
        return known, [label for label in labels if label != known]
    others = [label for label in labels if label != positive]
    if positive and min(signs.values()) > 0 and not any(map(may_only_end_follow_up, others)):
        return positive, []
    if len(labels) <= 2:
        return positive, others if positive else None
    censored = [label for label in labels if signs[label] < 0]
    if not censored and not may_mark_no_event(event):
        censored = [x for x in labels if codes.get(x, x) == "0" and not signs[x]]
    elif not any(map(says_spared, censored)):
        return positive, None
    return positive, None if not censored or positive in censored else censored


def _check_they_compete(
    competing: Sequence[str], positive: str, censored: Sequence[str], has: str
) -> None:
    for label in competing:
        if alike := [other for other in (positive, *censored) if nearly_repeats(label, other)]:
            raise InputError(
                f"{has}, and {label!r} may mean the same as {alike[0]!r}. If so, spell them alike. "
                "If it is a competing event, list the labels of no event under `censored`."
            )
    if undecided := list(filter(may_only_end_follow_up, competing)):
        raise InputError(
            f"{has}, and {listing(undecided)} may be a competing event, or only end follow-up. "
            "List all the labels that only end it under `censored`. The others then compete with "
            f"{positive!r}."
        )


def _cause_of_interest(causes: Sequence[str]) -> str | None:
    """The only one, or the only one that is not named as `other death` is."""
    if causes[1:]:
        causes = [x for x in causes if not is_another_cause(x, causes)]
    return causes[0] if len(causes) == 1 else None
