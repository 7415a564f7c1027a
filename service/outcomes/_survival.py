"""An outcome that is the time to an event, which follow-up may have ended before.

The chance of being censored is estimated from the scored rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.engine._scores import concordance, harrell_c
from gpq.engine.likelihoods._cox import SURVIVAL as TIME_AND_EVENT
from gpq.engine.likelihoods._cox import Cox, StratifiedCox
from gpq.service._records import Json
from gpq.service.outcomes._outcome import (
    ExportedColumn,
    ExportSteps,
    Expression,
    Forecast,
    Link,
    Outcome,
    Strata,
    brier_metric,
    likelihood_slope,
    share_metric,
    slope_metric,
    unstratified,
)
from gpq.service.study._dataset import Column, Dataset, Observed
from gpq.service.study._schema import Schema, TargetRules, read_amounts


def times_and_events(seen: Observed) -> np.ndarray:
    y = np.empty(len(seen.values), TIME_AND_EVENT)
    y["time"], y["event"] = seen.values, seen.events
    return y


def kaplan_meier(seen: Observed, of_censoring: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, and the chance of no event, or of no censoring, up to and at each.

    At one time, events come before censoring.
    """
    times, step = np.unique(seen.values, return_inverse=True)
    is_event = np.asarray(seen.events)
    events, censored = (np.bincount(step, seen.counts * side) for side in (is_event, 1 - is_event))
    later = np.r_[(events + censored)[:0:-1].cumsum()[::-1], 0]
    lost, kept = (censored, later) if of_censoring else (events, later + censored)
    return times, np.divide(kept, kept + lost, out=np.ones(len(times)), where=lost > 0).cumprod()


def _followed_until(seen: Observed, times: np.ndarray) -> np.ndarray:
    """The chance of not being censored before each time."""
    steps, chances = kaplan_meier(seen, of_censoring=True)
    return np.r_[1.0, chances][np.searchsorted(steps, times)]


def _uno_c(seen: Observed, said: Forecast) -> float:
    counted = seen.values <= (seen.horizon or math.inf)
    as_first = counted * seen.counts / _followed_until(seen, seen.values) ** 2
    return concordance(times_and_events(seen), said.output, as_first, seen.counts)


def state_at_horizon(seen: Observed) -> tuple[np.ndarray, np.ndarray] | None:
    """Whether each row has had its event by then, and a weight. None if nobody is followed so long.

    Rows whose state is known stand in for those censored earlier, which get the weight 0.
    """
    horizon = seen.horizon or math.inf
    if not _followed_until(seen, np.array([horizon]))[0]:
        return None
    happened = (seen.values <= horizon) & (seen.events == 1)
    is_known = happened | (seen.values >= horizon)
    followed = _followed_until(seen, np.minimum(seen.values, horizon))
    return 1.0 * happened, is_known / followed


def _brier(seen: Observed, said: Forecast) -> float:
    if (state := state_at_horizon(seen)) is None:
        return math.nan
    happened, weights = state
    return seen.mean(weights * (happened - np.asarray(said.probability)) ** 2)


def _slope(seen: Observed, said: Forecast, folds: np.ndarray | None = None) -> float:
    """Stratified by any `folds`, since each fold's model has an arbitrary offset."""
    y = times_and_events(seen)
    if not y["event"].any():
        return math.nan
    loss = Cox(y, seen.counts) if folds is None else StratifiedCox(y, seen.counts, folds)
    return likelihood_slope(loss, said.output)


_METRICS = (
    share_metric(
        name="c",
        label="C",
        meaning=(
            "C is Harrell's concordance: how often, of two rows, the one with the higher "
            "predicted hazard has its event first. Chance gives 0.5. Uno's C corrects it for "
            "censoring."
        ),
        function=lambda seen, said: harrell_c(times_and_events(seen), said.output, seen.counts),
    ),
    share_metric(name="uno_c", label="Uno's C", on_front=False, function=_uno_c),
    brier_metric(function=_brier),
    slope_metric(_slope, of_folds=_slope),
)


_MOST_STEPS = 1000  # of a stored baseline, which would otherwise grow with the table
_FEW_ROWS = 10  # fewer are too few for a stratum, or for a steady risk

_KEYS = ("event", "positive", "censored", "other_time", "horizon")


@dataclass(frozen=True)
class LogHazard(Link):
    # The log cumulative hazard of a row whose output is 0, from each of the times on.
    times: Sequence[float]
    log_hazards: Sequence[float]
    horizon: float | None
    event: str = "the event"  # such as "status = 'dead'"
    latex = r"\log\frac{h(t)}{h_0(t)}"

    @property
    def gives_probability(self) -> bool:
        return self.horizon is not None

    @property
    def probability_of(self) -> str:
        return f"the risk of {self.event} by time {self.horizon:.10g}" if self.horizon else ""

    def forecast(self, output: np.ndarray) -> Forecast:
        if self.horizon is None:
            return Forecast(output)
        with np.errstate(over="ignore", invalid="ignore"):
            return Forecast(output, -np.expm1(-np.exp(output + self._at_horizon)))

    @property
    def meaning(self) -> str:
        return ", log relative hazard"

    @property
    def usage(self) -> str:
        if self.horizon is None:
            return ""
        shift = f"{'-' if self._at_horizon < 0 else '+'} {abs(self._at_horizon):.6f}"
        risk = f"1 - exp(-exp(formula {shift}))"
        return f"T{self.probability_of[1:]} is {risk}."

    def exported(
        self, target: str, formulas: Sequence[str], steps: ExportSteps
    ) -> list[ExportedColumn]:
        (formula,) = formulas
        hazard = ExportedColumn(
            "prediction", "the log relative hazard", formula, ratio="hazard ratio"
        )
        if self.horizon is None:
            return [hazard]
        risk: Expression = "mul", 0.0, formula  # before the first event
        if math.isfinite(self._at_horizon):
            risk = "risk", ("add", formula, self._at_horizon)
        meaning = f"the risk of {self.event} by {target!r} = {self.horizon:.10g}"
        return [hazard, ExportedColumn("probability", meaning, steps.step("risk", risk))]

    def to_json(self) -> Json:
        return {"horizon": self.horizon, "event": self.event, **self._baseline(slice(None))}

    def for_front(self) -> Json:
        """Only the step that the horizon needs, since a front has dozens of models."""
        return self._baseline(slice(max(self._n_steps - 1, 0), self._n_steps))

    def baseline_at(self, time: float) -> float:
        """The log cumulative hazard at this time, or at the first event if that is later."""
        return self.log_hazards[max(int(np.searchsorted(self.times, time, "right")) - 1, 0)]

    def _baseline(self, steps: slice) -> Json:
        return {"baseline": {"times": self.times[steps], "log_hazards": self.log_hazards[steps]}}

    @property
    def _n_steps(self) -> int:
        return int(np.searchsorted(self.times, self.horizon, "right")) if self.horizon else 0

    @property
    def _at_horizon(self) -> float:
        return self.log_hazards[self._n_steps - 1] if self._n_steps else -math.inf


def _link(training: Dataset, output: np.ndarray, _is_log_hazard: bool) -> Link:
    seen = training.observed
    if not np.isfinite(output).all():
        raise InputError("The model is undefined on a training row, so it has no baseline hazard.")
    times, log_hazards = Cox(times_and_events(seen), seen.counts).baseline(output)
    last = int(np.searchsorted(times, seen.horizon or math.inf, "right")) - 1
    kept = np.union1d(np.linspace(0, len(times) - 1, _MOST_STEPS).round(), max(last, 0)).astype(int)
    event = training.roles["event"]
    marked = f"{event.name} = {event.levels[-1]!r}"
    return LogHazard(times[kept].tolist(), log_hazards[kept].tolist(), seen.horizon, marked)


def _read_link(model: Json) -> Link:
    steps, event = model["baseline"], str(model.get("event", LogHazard.event))
    return LogHazard(steps["times"], steps["log_hazards"], model["horizon"], event)


def _read_target(cells: pd.Series, _schema: Schema, where: str) -> Column:
    return read_amounts(cells, "a time to an event", where)


def _review(dataset: Dataset, where: str) -> list[str]:
    event, times = dataset.roles["event"], dataset.target.values
    marked = f"{event.name!r} = {event.levels[-1]!r}"
    if not event.values.any():
        raise InputError(f"{where}: no row has an event, {marked}. Check `event` and `positive`.")
    notes = [
        f"the event is {marked}, in {event.values.sum():,.0f} of {len(dataset):,} rows; "
        "`positive` names another"
    ]
    if n_zero := np.count_nonzero(times == 0):
        notes.append(f"the time is 0 in {n_zero:,} of the rows, which count as the earliest")
    if (horizon := dataset.horizon) is None:
        return notes
    first, last = times[event.values == 1].min(), times.max()
    if not first <= horizon <= last:
        raise InputError(
            f"{where}: the data say nothing about a `horizon` of {horizon:g}: the first event is "
            f"at {first:g} and follow-up ends at {last:g}. Choose a time between them, in the unit "
            f"of {dataset.target.name!r}."
        )
    if (n_left := np.count_nonzero(times >= horizon)) < _FEW_ROWS:
        notes.append(
            f"follow-up reaches the `horizon` in only {n_left} of the rows, so risks are unsteady "
            "and some splits have no Brier score; an earlier one is safer"
        )
    return notes


def _strata(dataset: Dataset) -> Strata:
    events = dataset.roles["event"].values.astype(np.intp)
    if np.count_nonzero(events == 0) < _FEW_ROWS:
        return unstratified(dataset)
    return Strata(events, ["the set of censored rows", "the set of events"])


SURVIVAL = Outcome(
    task="survival",
    columns=TargetRules(read=_read_target, review=_review, keys=_KEYS),
    likelihood=lambda dataset, counts: Cox(times_and_events(dataset.observed), counts),
    plain_model=("Cox", "cox"),
    metrics=_METRICS,
    constant=lambda _: 0.0,
    link=_link,
    read_link=_read_link,
    strata=_strata,
    y=lambda dataset: times_and_events(dataset.observed),
)
