"""Times to events, and the columns that say whether the event happened."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpq.service.study._columns import Profile, vocabulary
from gpq.service.study._labels import event_signs, flag_order, says_spared, speak_of_survival
from gpq.service.tables._cells import as_number

_TIME_WORD = re.compile(
    r"(\w|fu|os|[dpr]fs|surv|life|event|obs|cens)?time\d?|tte|days|weeks|wks|months|mos|years|yrs?"
    r"|surv|survival|follow\w*|fu|fup|lenfol|duration|aval|tt[prf]|permth|tage|monate|jahre|meses"
    r"|(überlebens|beobachtungs)?(zeit|dauer)|temps|d[ée]lai|dur[ée]e|suivi|tiempo|tempo|tijd"
)
# Only the target is taken for a time by these. Among predictors they mostly mean other things.
_TIMES_AS_TARGET = vocabulary(
    "t day week month year tenure stop exit hours cycles life lifespan los"
)
_FOLLOW_UP = re.compile(r"\b(follow|fu|surv|lenfol|tte\b|suivi|überleben)")
_CENSORING = re.compile(r"\b(cens|censor(ed|ing)?|censur\w+|cnsr|zensiert|run ?out)\b")
_EVENT_WORD = re.compile(
    r"events?\d?|evt|status\d?|\w?stat|fustat|uncensored|outcome|observed|ereignis|statut|estado"
    rf"|evento|{_CENSORING.pattern}"
)
_EVENTS_BESIDE_TIME = vocabulary("e d delta fail failed failure churn churned surv survival")
_ALIVE = "alive|survived|living|lebt|vivo|vivant"
_ENDPOINTS = {
    "death": re.compile(
        rf"os|death|dead|died|deceased|vital|mort|mortality|mortstat|expired?|dtime|{_ALIVE}|tod"
        r"|verstorben|d[ée]c[èe]s|muerte|[óo]bito"
    ),
    "recurrence": re.compile(r"rfs|rfi|dfs|dfi|recur\w*|relapsed?|rezidiv|ttr|rtime|rfstime"),
    "progression": re.compile(r"pfs|pfi|ttp|progress(ion|ed)"),
    "dss": re.compile(r"dss|css"),
    "efs": re.compile(r"efs"),
    "metastasis": re.compile(r"dmfs|mfs"),
}
_ABBREVIATIONS = vocabulary("os rfs rfi dfs dfi pfs pfi dss css efs dmfs mfs")
_FILLERS = vocabulary(
    "to of in at the is has had flag flg ind indicator code up last contact until free overall "
    "total obs observation study risk not no any all cause patient length int exm "
    "date dt datum seen"
)
_PLAIN_END = re.compile(
    r"t?(stop|end|exit)|t[12]|(time )?end( of)?( time| date| follow ?up| fu)?"
    r"|age ?(at )?(exit|end|stop)?"
)
_BEFOREHAND = vocabulary(
    "age prior previous prev past history hx family baseline since before birth father mother"
)
_NAMED_FOR_NO_EVENT = re.compile(
    rf"\b(censored|censurado|cnsr|zensiert|run ?out|{_ALIVE})\b|\bis cens|free$"
    r"|\b(cens\w*|free) fla?g\b"
)
# Programs and registries differ: 1 under `cens` is often the event, and under `vital_status` alive.
_NAMED_EITHER_WAY = re.compile(
    r"\b(cens|censor|censoring|censur[ae]|vital)\b|\bfree\b(?!.* event)|^surv(ival)?( status)?$"
)
_AFTER_FOLLOW_UP = re.compile(
    r"\b(death|died|dead|mort|mortality|expired?|cod|last (follow\w*|fu|contact|seen))\b"
)
_ESTIMATES = vocabulary("risk score predicted expected rate probability index")
_MOST_EVENT_CODES, _MOST_CAUSES = 5, 30  # the latter where its name leaves no doubt
_FEWEST_TIMES = 6
_MOSTLY = 0.9  # of times are not negative; the rest are slips, which survival then refuses
_FEWEST_AT_THE_END = 10


@dataclass(frozen=True)
class Endpoints:
    """A table's columns that are named and filled as times to events, and as events."""

    times: Sequence[Profile]
    events: Sequence[Profile]

    @classmethod
    def among(
        cls, columns: Iterable[Profile], target: Profile, event: Profile | None, is_an_end: bool
    ) -> "Endpoints":
        """`event` is the one that the user has named, if any. A target with a start `is_an_end`."""
        columns = [column for column in columns if not column.has_word(_BEFOREHAND)]
        times = [column for column in columns if _is_time(column, column is target)]
        times += [target] * (is_an_end and target not in times)
        stems = {_stem(time) for time in times} - {frozenset()}
        has_time = target in times
        events = [c for c in columns if c is not event and _is_event(c, stems, has_time)]
        return cls(times, [*events, *filter(None, [event])])

    def events_of(self, time: Profile) -> list[Profile]:
        """The columns that could say whether the event happened at this time; the likeliest."""
        if matching := [e for e in self.events if _topic(e) and _topic(e) == _topic(time)]:
            return _likeliest(matching)
        claimed = {_topic(other) for other in self.times if other is not time} - {frozenset()}
        free = [event for event in self.events if _topic(event) not in claimed]
        general = [event for event in free if not _topic(event)]
        return _likeliest(general or ([] if _endpoint(time) or _stem(time) else free))

    def known_later(
        self, target: Profile, event: Profile | None, has_visits: bool
    ) -> list[Profile]:
        """The endpoints that nobody knows when predicting.

        Where subjects have several rows, a plain `time` is that of the visit.
        """
        is_endpoint = event is not None or target in self.events
        times = [
            time
            for time in self.times
            if _endpoint(time)
            or (not _stem(time) and is_follow_up(time))
            or any(_ends_at(time, flag) for flag in self.events_of(time) if flag is not event)
            if _topic(time) or not has_visits
        ]
        paired = [flag for time in times for flag in self.events_of(time)]
        flags = [
            flag
            for flag in self.events
            if flag in paired
            or _endpoint(flag) == "death"
            or is_censoring_flag(flag)
            or (is_endpoint and _endpoint(flag))
        ]
        return [*times, *flags]


def _endpoint(column: Profile) -> str | None:
    """Death comes last, so that `relapse_or_death` is a recurrence."""
    if re.search(r"\b(disease|relapse) free\b", column.phrase):
        return "recurrence"
    for name, pattern in reversed(_ENDPOINTS.items()):
        if any(map(pattern.fullmatch, column.words)):
            return name
    return "death" if re.search(r"\boverall surv", column.phrase) else None


def _stem(column: Profile) -> frozenset[str]:
    """The words that say of what it is the time or the status, as `graft` in `graft_time`."""
    if _PLAIN_END.fullmatch(column.phrase):
        return frozenset()
    patterns = [_TIME_WORD, _EVENT_WORD, *_ENDPOINTS.values()]
    words = {re.sub(r"^time(?=\w\w)", "", word) for word in column.words}  # as in TIMECVD
    words = words - _FILLERS - _TIMES_AS_TARGET - _EVENTS_BESIDE_TIME
    return frozenset(w for w in words if not any(pattern.fullmatch(w) for pattern in patterns))


def _topic(column: Profile) -> frozenset[str]:
    """What a time shares with its event. Empty for names as general as `time` and `status`."""
    if endpoint := _endpoint(column):
        return frozenset([endpoint])
    # As in ptime and pstat, or time2 and status2.
    marked = re.fullmatch(r"([a-z]?)(?:time|stat|status|event)(\d?)", column.phrase)
    return frozenset(filter(None, marked.groups())) if marked else _stem(column)


def _likeliest(events: list[Profile]) -> list[Profile]:
    """A column such as `outcome` or `d` gives way to one that is plainly named."""
    vague = _EVENTS_BESIDE_TIME | {"outcome", "observed"}
    return [event for event in events if not vague.issuperset(event.words)] or events


def _is_time(column: Profile, is_target: bool) -> bool:
    is_named = any(map(_TIME_WORD.fullmatch, column.words))
    is_named |= bool(re.fullmatch(r"time(?!point|stamp|step)\w\w+", column.phrase))
    is_named |= bool(column.words) and _ABBREVIATIONS.issuperset(column.words)
    is_named |= is_target and (column.has_word(_TIMES_AS_TARGET) or column.phrase.endswith("time"))
    is_named |= column.has_word(_TIMES_AS_TARGET) and bool(_endpoint(column))
    if not is_named or (times := column.numbers) is None or column.has_at_most(_FEWEST_TIMES - 1):
        return False
    return bool((times[~column.gaps] >= 0).mean() > _MOSTLY)


def _is_event(column: Profile, stems: set[frozenset[str]], has_time: bool) -> bool:
    is_named = bool(_endpoint(column)) or any(map(_EVENT_WORD.fullmatch, column.words))
    is_named |= has_time and column.has_word(_EVENTS_BESIDE_TIME)
    # `er_status` and `heart_failure` are predictors, unless a time is named after them.
    is_named &= (
        not (stem := _stem(column)) or _endpoint(column) == "death" or "free" in column.words
    )
    is_named |= stem in stems or is_censoring_flag(column)
    is_plain = column.phrase in ("status", "event", "event type", "cause")
    is_plain |= is_named and column.is_text and speak_of_survival(column.labels[:_MOST_CAUSES])
    most = _MOST_CAUSES if is_plain and has_time else _MOST_EVENT_CODES
    if not (is_named or column.numbers is None) or not column.has_at_most(most):
        return False
    if len(column.counts) < 2 or not (column.numbers is None or column.is_whole):
        return False
    return is_named or speak_of_survival(column.labels)


def _ends_at(time: Profile, flag: Profile) -> bool:
    """Whether the time is a follow-up that the event ends, and no visit's time or duration."""
    if _topic(time) != _topic(flag) and _topic(time):
        return False
    if flag.is_text and conventional_event(flag) is None:  # such as a status that is good or bad
        return False
    is_plain = not _stem(time) and re.search(r"time\d?\b|aval", time.phrase)
    if is_plain or "to" in time.words:
        return True
    # Those with a condition have had it for longer than the others, but are followed for less long.
    if (label := conventional_event(flag)) is None or time.numbers is None:
        return not _stem(time) and flag.phrase != "outcome"
    is_event = np.asarray(happened(flag, label).numbers) == 1
    sides = [time.numbers[side & ~time.gaps] for side in (is_event, ~is_event)]
    return all(map(len, sides)) and bool(sides[0].mean() < sides[1].mean())


def happened(event: Profile, *labels: str) -> Profile:
    """The event's column as 1 for these labels, and 0 for all others."""
    is_event = np.isin(event.codes, [at for at, x in enumerate(event.labels) if x in labels])
    return Profile(event.name, pd.Series(np.where(event.gaps, np.nan, is_event)))


def is_follow_up(time: Profile) -> bool:
    return bool(_FOLLOW_UP.search(time.phrase))


def shares_a_word(time: Profile, column: Profile) -> bool:
    """As `graft_days` and `graft_functioning` do."""
    return not _stem(time).isdisjoint(column.words)


def is_about_a_death(column: Profile) -> bool:
    """Such as `mort_30d`, `Year of death` or `age_at_last_followup`."""
    is_named = _AFTER_FOLLOW_UP.search(column.phrase)
    return bool(is_named) and not column.has_word(_BEFOREHAND - {"age"} | _ESTIMATES)


def is_censoring_flag(column: Profile) -> bool:
    return bool(_CENSORING.search(column.phrase))


def may_mark_no_event(event: Profile) -> bool:
    """Whether its name leaves open that 0 is the event."""
    return bool(_NAMED_FOR_NO_EVENT.search(event.phrase) or _NAMED_EITHER_WAY.search(event.phrase))


def event_by_values(time: Profile, columns: Iterable[Profile]) -> tuple[Profile, str] | None:
    """A column with two values, of which one marks just the rows that reach the study's end."""
    if (times := time.numbers) is None:
        return None
    at_end = times == np.nanmax(times)
    if at_end.sum() < _FEWEST_AT_THE_END:
        return None
    for column in (c for c in columns if c is not time and c.has_at_most(2)):
        for code in range(len(column.counts) * (len(column.counts) == 2)):
            if at_end[column.codes == code].all() and column.counts[code] > _MOSTLY * at_end.sum():
                return column, column.labels[1 - code]
    return None


def conventional_event(event: Profile) -> str | None:
    """By a known convention, if it marks one label as the event and all others as censored."""
    labels = event.labels
    if "cnsr" in event.words and "0" in labels and None not in map(as_number, labels):
        return "0"  # CDISC numbers the reasons for censoring from 1
    if flags := flag_order(labels):
        is_event = not _NAMED_FOR_NO_EVENT.search(event.phrase)
        if is_event and _NAMED_EITHER_WAY.search(event.phrase):
            return None
        yes_is_event = is_event != bool(re.match(r"(is )?(no|not) ", event.phrase))
        return flags[yes_is_event] or str(int(yes_is_event))
    signs = event_signs(labels)
    top = max(signs, default=-1)
    others = [sign for sign in signs if sign < top]
    is_clear = all(sign < 0 for sign in others) or len(labels) == 2
    is_clear &= top > 0 or (top == 0 and any(map(says_spared, labels)))
    if len(others) != len(labels) - 1 or not is_clear:
        return None
    return labels[signs.index(top)]
