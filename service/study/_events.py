"""Which labels of the event's column mark the event, no event, and the events that compete."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from gpq.engine._errors import InputError
from gpq.service._text import listing, unknown
from gpq.service.study._columns import Profile, words_of
from gpq.service.study._endpoints import conventional_event, event_sign, may_mark_no_event

if TYPE_CHECKING:
    from gpq.service.study._study import Study

MOST_COMPETING = 10  # each needs a model of its own, and more are seldom causes at all
# Such a cause is named by how it differs from the one of interest.
_OF_ANOTHER_CAUSE = re.compile(
    r"\b(others?|competing|unrelated|without|w o|non\w*|not|no|free|in (remission|cr)|nrm|trm)\b"
)
# These may be a cause, or only the state in which follow-up ended.
_UNDECIDED = re.compile(r"\b(alive|living)\b|^(unknown|missing|unclear|not known|other|9+)$")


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
    signs = {label: event_sign(label) for label in labels}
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
    if positive and min(signs.values()) > 0 and not any(map(_is_undecided, others)):
        return positive, []
    if len(labels) <= 2:
        return positive, others if positive else None
    censored = [label for label in labels if signs[label] < 0]
    if not censored and not may_mark_no_event(event):
        censored = [x for x in labels if codes.get(x, x) == "0" and not signs[x]]
    is_open = any(_is_undecided(label) for label in others if label not in censored)
    return positive, None if is_open or not censored or positive in censored else censored


def _is_undecided(label: str) -> bool:
    return label.startswith("-") or bool(_UNDECIDED.search(" ".join(words_of(label))))


def _cause_of_interest(causes: Sequence[str]) -> str | None:
    """The only one, or the only one that is not named as `other death` is."""
    if causes[1:]:
        causes = [x for x in causes if not _OF_ANOTHER_CAUSE.search(" ".join(words_of(x)))]
    return causes[0] if len(causes) == 1 else None
