"""What was found on one dataset, in plain sentences."""

import math

from gpq.service.reports._document import some
from gpq.service.reports.sections._estimates import score_text
from gpq.service.reports.statistics._comparison import Comparison
from gpq.service.reports.statistics._method import MethodReport
from gpq.service.reports.statistics._report import DatasetReport

_LEADING_SCORES = {"optimism": "mean out-of-bag", "fixed": "external test"}
_ESTIMATES = {"corrected": "Corrected for optimism", "pooled": "Pooled over the groups"}


def headline(dataset: DatasetReport) -> str:
    comparison, label = dataset.comparison, dataset.score.label
    if not any(method.statuses["done"] for method in dataset.methods):
        return "No run is done, so there are no scores."
    top = max((m for m in dataset.methods if m.test), key=lambda m: m.standing, default=None)
    if top is None or top.test is None:
        return (
            f"These runs have no test rows. Training {label} overstates how well a model "
            "predicts new rows: submit a grid to measure that."
        )
    mean = score_text(dataset.score, top.test.mean)
    score = f"{_LEADING_SCORES.get(dataset.split.combining, 'mean test')} {label}"
    score = f"pooled test {label}" if dataset.pools_score else score
    if comparison is None:
        return (
            f"The {score} of {top.name} is {mean}.{_certainty(dataset, top)} Only one method has "
            "test scores, so there is nothing to compare."
        )
    lead = f"{top.name} has the best {score}, {mean}."
    if top.test.non_finite:
        lead = f"Every method has a split on which its test {label} is not finite."
    scope = "" if len(comparison.methods) == len(dataset.methods) else " that has scores"
    return f"{lead} {_verdict(comparison, top.name, scope)}{_certainty(dataset, top, top.name)}"


def _certainty(dataset: DatasetReport, top: MethodReport, name: str = "it") -> str:
    found = top.estimate
    if found is None or not math.isfinite(found.value):
        return ""
    value, low, high = (
        score_text(dataset.score, own) for own in (found.value, found.low, found.high)
    )
    has_interval, text = math.isfinite(found.low), ""
    if found.basis in _ESTIMATES:
        text = f" {_ESTIMATES[found.basis]}, {name} scores {value}"
        text += f", with a 95% interval of {low} to {high}" * has_interval + "."
    elif has_interval:
        text = f" The 95% interval of its score is {low} to {high}."
    if dataset.constant:
        text += (
            f" A constant scores {score_text(dataset.score, dataset.constant[dataset.score.name])}."
        )
    return text


def _verdict(comparison: Comparison, leader: str, scope: str) -> str:
    if comparison.repeats_needed:
        return (
            "Too few repeats for any difference to be significant: comparing "
            f"{len(comparison.methods):,} methods takes at least {comparison.repeats_needed}."
        )
    if comparison.best == leader:
        return f"It is significantly better than every other method{scope}."
    if comparison.best is not None:
        return (
            f"Extreme splits decide that mean: in the tests, {comparison.best} is significantly "
            f"better than every other method{scope}."
        )
    rivals = comparison.level_with(leader)
    if not rivals:
        return "Extreme splits decide that mean, and the tests do not agree with it."
    if len(rivals) == len(comparison.methods) - 1 > 1:
        return f"These data cannot tell it apart from any other method{scope}."
    return f"These data cannot tell it apart from {some(rivals, ' or')}."
