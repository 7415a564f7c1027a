"""The links of survival: from log relative hazards to a risk, or to a cumulative incidence."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from gpq.engine.likelihoods._incidence import LOG_HAZARD_LIMIT, HazardPath
from gpq.service._records import Json
from gpq.service._text import some
from gpq.service.outcomes._outcome import ExportedColumn, ExportSteps, Expression, Forecast, Link

# No chance of being free of every event is taken to be lower, as PostgreSQL refuses an underflow.
_LEAST_LOG_CHANCE = -100.0


def time_text(target: str, time: float) -> str:
    """Such as "365 days since diagnosis", or "follow_up 12"."""
    is_unit = re.match(r"(?i)(day|week|month|year)s( |$)", target)
    return f"{time:.10g} {target}" if is_unit else f"{target} {time:.10g}"


@dataclass(frozen=True)
class LogHazard(Link):
    # The log cumulative hazard of a row whose output is 0, from each of the times on.
    times: Sequence[float]
    log_hazards: Sequence[float]
    horizon: float | None
    event: str = "the event"  # such as "status = 'dead'"
    is_given: bool = False  # whether the baseline is a published one, and not the training rows'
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
        given = {"baseline_is_given": True} if self.is_given else {}
        return {
            "horizon": self.horizon,
            "event": self.event,
            **self._baseline(slice(None)),
            **given,
        }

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


@dataclass(frozen=True, kw_only=True)
class CauseHazards(LogHazard):
    """Under competing events, the output has a column for each cause, and the event's is first.

    Rows are ranked by their cumulative incidence: by the horizon, or else by the end of follow-up.
    """

    competing: Sequence[str]  # as `event` is written
    levels: Sequence[float]  # of the `path`
    shares: Sequence[Sequence[float]]

    @cached_property
    def path(self) -> HazardPath:
        return HazardPath(np.array(self.levels), np.array(self.shares))

    @property
    def probability_of(self) -> str:
        return super().probability_of.replace("risk", "cumulative incidence", 1)

    @property
    def meaning(self) -> str:
        return f", log relative hazard of {self.event}"

    @property
    def outputs(self) -> list[tuple[str, str]]:
        return [
            (f", log relative hazard of {cause}", rf"\log\frac{{h_{{{k}}}(t)}}{{h_{{{k},0}}(t)}}")
            for k, cause in enumerate([self.event, *self.competing], 1)
        ]

    @property
    def usage(self) -> str:
        return (
            f"Each formula is the hazard of one cause, among those who are still at risk. "
            f"The chance of {self.event} also falls with the hazard of "
            f"{some(self.competing, ' or')}, which can come first."
        )

    def forecast(self, output: np.ndarray) -> Forecast:
        output = output.reshape(-1, len(self.levels))  # no rows have no columns either
        rank = np.where(np.isfinite(output).all(axis=1), self.path.log_log(output), np.nan)
        if self.horizon is None:
            return Forecast(rank, log_hazard=output[:, 0])
        return Forecast(rank, -np.expm1(-np.exp(rank)) * bool(self._n_steps), output[:, 0])

    def prediction(self, output: np.ndarray) -> np.ndarray:
        return output.reshape(-1, len(self.levels))[:, 0]

    def exported(
        self, target: str, formulas: Sequence[str], steps: ExportSteps
    ) -> list[ExportedColumn]:
        meaning = self.meaning.replace(",", "the", 1)
        hazard = ExportedColumn("prediction", meaning, formulas[0], ratio="hazard ratio")
        if self.horizon is None:
            return [hazard]
        risk: Expression = "mul", 0.0, formulas[0]
        if self._n_steps:
            risk = self._exported_incidence(formulas, steps)
        meaning = f"the cumulative incidence of {self.event} by {target!r} = {self.horizon:.10g}"
        return [hazard, ExportedColumn("probability", meaning, steps.step("incidence", risk))]

    def _exported_incidence(self, formulas: Sequence[str], steps: ExportSteps) -> Expression:
        limit = LOG_HAZARD_LIMIT
        hazards = [
            steps.step("hazard", ("decay", ("min", ("max", ("add", z, level), -limit), limit)))
            for z, level in zip(formulas, self.levels, strict=True)
        ]

        def total(parts: Sequence[Expression]) -> Expression:
            return reduce(lambda a, b: ("add", a, b), parts)

        def weighted(weights: np.ndarray) -> list[Expression]:
            return [("mul", w, h) for w, h in zip(weights.tolist(), hazards, strict=True) if w]

        gains: list[Expression] = []
        for before, after in pairwise([0 * self.path.levels, *self.path.shares]):
            if (rise := (after - before).round(15))[0]:
                of_any = steps.step("rise", total(parts := weighted(rise)))
                gain: Expression = "mul", ("risk", ("log", of_any)), ("div", parts[0], of_any)
                if before.any():
                    log_chance = "max", total(weighted(-before)), _LEAST_LOG_CHANCE
                    gain = "mul", ("decay", log_chance), gain
                gains.append(steps.step("gain", gain))
        return total(gains)

    def to_json(self) -> Json:
        return {**super().to_json(), "competing": self.competing, **self._path_json}

    def for_front(self) -> Json:
        return {**super().for_front(), **self._path_json}

    @property
    def _path_json(self) -> Json:
        return {"path": {"levels": self.levels, "shares": self.shares}}
