"""Which scores are shown of some runs, and by which of them methods are compared."""

from collections.abc import Sequence
from dataclasses import replace

from gpq.engine._scores import decades_of
from gpq.service._records import LOSS_USED, TUNED, Json
from gpq.service.datasets._dataset import Dataset
from gpq.service.outcomes._measurement_scores import CHI2, RELATIVE_ERROR
from gpq.service.outcomes._outcome import Outcome


def judging_facts(dataset: Dataset, params: Json) -> Json:
    """What a run stores beside its scores, for `as_judged` to read."""
    if dataset.task != "regression":
        return {}
    is_relative = "relative" in params.get("tune", {}).get("loss", [params.get("loss")])
    facts = {
        "sigma": dataset.roles["sigma"].name if "sigma" in dataset.roles else None,
        "judged_by": RELATIVE_ERROR.name if is_relative and "package" not in params else None,
        "decades": round(decades_of(dataset.target.values), 1),
    }
    return {name: value for name, value in facts.items() if value}


def loss_of_run(params: Json, metrics: Json) -> str | None:
    """The loss by which a finished run was fitted, whether it was given, tuned or automatic."""
    return metrics.get(LOSS_USED) or metrics.get(f"{TUNED}loss") or params.get("loss")


def as_judged(outcome: Outcome, runs: Sequence[Json]) -> Outcome:
    """From the metrics of one dataset's finished runs.

    The largest values decide R², so it gives way where the user has said how errors are to count.
    """
    facts = {name for own in runs for name in own}
    wanted = {CHI2: {"sigma"}, RELATIVE_ERROR: {"judged_by", "decades"}}
    shown = [m for m in outcome.occasional if f"train_{m.name}" in facts and facts & wanted[m]]
    leading = [
        metric
        for metric in shown
        if (metric is CHI2 or "judged_by" in facts)
        # A run from before there was such a score lacks it.
        and all(f"train_{metric.name}" in own for own in runs)
    ][:1]
    others = [metric for metric in (*outcome.metrics, *shown) if metric not in leading]
    return replace(outcome, metrics=(*leading, *others))


def judged_on(outcome: Outcome, dataset: Dataset, params: Json) -> Outcome:
    """As a run with these parameters on these rows would be."""
    scores = {f"train_{own.name}": None for own in outcome.on(dataset.observed).metrics}
    return as_judged(outcome, [{**scores, **judging_facts(dataset, params)}])
