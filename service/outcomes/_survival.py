"""An outcome that is the time to an event, which follow-up may have ended before."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine.likelihoods._cox import Cox
from gpq.service._records import Json
from gpq.service.outcomes._outcome import (
    ExportedColumn,
    ExportSteps,
    Expression,
    Forecast,
    Link,
    Outcome,
    Strata,
    unstratified,
)
from gpq.service.outcomes._survival_scores import METRICS, times_and_events
from gpq.service.study._dataset import Dataset
from gpq.service.study._follow_up import FOLLOW_UP

_MOST_STEPS = 1000  # of a stored baseline, which would otherwise grow with the table
_FEW_ROWS = 10  # fewer are too few for a stratum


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


def _strata(dataset: Dataset) -> Strata:
    events = dataset.roles["event"].values.astype(np.intp)
    if np.count_nonzero(events == 0) < _FEW_ROWS:
        return unstratified(dataset)
    return Strata(events, ["the set of censored rows", "the set of events"])


SURVIVAL = Outcome(
    task="survival",
    columns=FOLLOW_UP,
    likelihood=lambda dataset, counts: Cox(times_and_events(dataset.observed), counts),
    plain_model=("Cox", "cox"),
    metrics=METRICS,
    constant=lambda _: 0.0,
    link=_link,
    read_link=_read_link,
    strata=_strata,
    y=lambda dataset: times_and_events(dataset.observed),
)
