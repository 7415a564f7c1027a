"""An outcome that is the time to an event, which follow-up may have ended before."""

import math
from dataclasses import replace

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine.likelihoods._cox import Baseline, Cox
from gpq.engine.likelihoods._incidence import HazardPath, exact_path, shortened
from gpq.service._records import Json
from gpq.service.outcomes._hazards import CauseHazards, LogHazard
from gpq.service.outcomes._outcome import Link, Outcome, Strata, unstratified
from gpq.service.outcomes._survival_scores import METRICS, times_and_events
from gpq.service.study._dataset import Dataset
from gpq.service.study._follow_up import FOLLOW_UP

_MOST_STEPS = 1000  # of a stored baseline, which would otherwise grow with the table
_FEW_ROWS = 10  # fewer are too few for a stratum


def _causes(dataset: Dataset) -> list[Dataset]:
    """For each cause, the rows with that as their event, and censored by any other."""
    roles = dict(dataset.roles)
    if (competing := roles.pop("competing", None)) is None:
        return [dataset]
    events = [roles["event"]] + [
        replace(competing, values=1.0 * (competing.values == code), levels=("", label))
        for code, label in enumerate(competing.levels[1:], 1)
    ]
    return [replace(dataset, roles=roles | {"event": event}) for event in events]


def cause_likelihoods(dataset: Dataset) -> list[Cox | None]:
    """None for a cause that no row has."""
    causes = (cause.observed for cause in _causes(dataset))
    return [Cox(times_and_events(c), c.counts) if np.any(c.events) else None for c in causes]


def _baselines(training: Dataset, output: np.ndarray) -> list[Baseline]:
    return [
        loss.baseline(z) if loss else Baseline(np.empty(0), np.empty(0))
        for loss, z in zip(cause_likelihoods(training), np.c_[output].T, strict=True)
    ]


def path_of(training: Dataset, output: np.ndarray) -> tuple[np.ndarray, HazardPath]:
    """With its times. It goes on to the first event at least, so that it can rank rows."""
    baselines = _baselines(training, output)
    return exact_path(baselines, max(training.horizon or math.inf, baselines[0].times[0]))


def event_text(dataset: Dataset) -> str:
    event = dataset.roles["event"]
    return f"{event.name} = {event.levels[-1]!r}"


def _link(training: Dataset, output: np.ndarray, _is_log_hazard: bool) -> Link:
    if not np.isfinite(output).all():
        raise InputError("The model is undefined on a training row, so it has no baseline hazard.")
    (event, *others), horizon = _causes(training), training.horizon
    ((times, log_hazards),) = _baselines(event, np.c_[output][:, 0])
    last = int(np.searchsorted(times, horizon or math.inf, "right")) - 1
    kept = np.union1d(np.linspace(0, len(times) - 1, _MOST_STEPS).round(), max(last, 0)).astype(int)
    own = times[kept].tolist(), log_hazards[kept].tolist(), horizon, event_text(event)
    if not others:
        return LogHazard(*own)
    levels, shares = shortened(path_of(training, output)[1], output)
    competing = list(map(event_text, others))
    return CauseHazards(*own, competing=competing, levels=levels.tolist(), shares=shares.tolist())


def published_link(training: Dataset, baseline_survival: float) -> Link:
    """Under competing events, the formula is taken for Fine and Gray's, which needs no others."""
    horizon = training.horizon or math.inf
    log_hazard = math.log(-math.log(baseline_survival))
    return LogHazard([horizon], [log_hazard], horizon, event_text(training), is_given=True)


def _read_link(model: Json) -> Link:
    steps, event = model["baseline"], str(model.get("event", LogHazard.event))
    own = steps["times"], steps["log_hazards"], model["horizon"], event
    if "competing" not in model:
        return LogHazard(*own, model.get("baseline_is_given", False))
    return CauseHazards(*own, competing=model["competing"], **model["path"])


def _constant(dataset: Dataset) -> float | np.ndarray:
    return np.zeros(len(causes.levels)) if (causes := dataset.roles.get("competing")) else 0.0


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
    constant=_constant,
    causes=_causes,
    link=_link,
    read_link=_read_link,
    strata=_strata,
    y=lambda dataset: times_and_events(dataset.observed),
)
