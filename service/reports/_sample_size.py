"""The fewest rows from which to develop a model: Riley et al., Statistics in Medicine 2019."""

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpq.engine._scores import effective_rows
from gpq.engine.baselines._splines import spline_knots
from gpq.service._text import counted
from gpq.service.reports._analysis import DatasetAnalysis
from gpq.service.reports._document import Caution
from gpq.service.study._dataset import Column, Dataset

_USUAL_SHARE = 0.15  # of the largest possible R²: Riley's advice where nothing else is known
_SHRINKAGE = 0.9  # the expected calibration slope that is asked for
_MARGIN = 0.05  # of the optimism in R², and of the overall risk
_Z = 1.96
_FOR_RESIDUAL_SPREAD = 234  # degrees of freedom, to know it within 10%
_HIGHEST_R2 = 0.99
_NOMINAL_STUDY = 10_000  # subjects, among whom pmsampsize rounds the events up


@dataclass(frozen=True)
class SampleSize:
    needed: int
    rows: int  # that there are, in this unit
    unit: str  # "rows", "groups" or "subjects", and under uneven weights such as "effective rows"
    parameters: int
    r2: float  # that the model is assumed to reach; Cox and Snell's, except for numbers
    overfits: bool  # whether the rows are too few for the parameters, and not only for precision


def sample_size_of(analysis: DatasetAnalysis) -> SampleSize | None:
    """For numbers, two classes and survival. A group's rows count as one, with their mean weight.

    None where the criteria do not apply: they are for new models of independent rows, by R².
    """
    dataset, table = analysis.dataset, analysis.training
    develops = any(run.spec.algorithm != "formula" for run in analysis.runs.values())
    if table.pairing or dataset.score.is_ratio or not develops:
        return None
    specs = (run.spec for run in analysis.runs.values())
    knots = min(0 if spec.package else spec.params.get("splines") or 0 for spec in specs)
    parameters = max(sum(_parameters(column, knots) for column in table.features), 1)
    task, seen = table.task, table.observed
    weights, unit = seen.counts, "rows"
    members = None
    if seen.subjects is not None:
        members, unit = seen.subjects, "subjects"
    # Groups that are left out in turn are centres or studies, whose rows are the subjects.
    elif table.groups is not None and dataset.split.combining != "pooled":
        members, unit = table.groups, "groups"
    if members is not None:
        members = np.unique(members, return_inverse=True)[1].ravel()
        weights = np.bincount(members, weights) / np.bincount(members)
    rows = round(effective_rows(weights))
    unit = f"effective {unit}" if rows < len(weights) else unit
    if task == "regression":
        lows = [method.estimate.low for method in dataset.methods if method.estimate]
        r2 = min(float(np.nanmax([_USUAL_SHARE, *lows])), _HIGHEST_R2)
        needed, steady = for_numbers(parameters, r2), float(_for_slopes(parameters, r2))
    elif task == "classification" and seen.values.max() == 1:
        prevalence = seen.mean(seen.values)
        r2 = _USUAL_SHARE * _most_of_classes(prevalence)
        needed = for_classes(parameters, prevalence, r2)
        steady = _against_overfit(parameters, r2, r2 / _USUAL_SHARE)
    elif seen.events is not None and seen.events.any():
        n_subjects = len(table) if seen.subjects is None else weights.sum()
        share = min(seen.counts @ seen.events / n_subjects, 1)  # the formula knows no recurrence
        r2 = _USUAL_SHARE * _most_of_survival(share)
        steady = needed = for_survival(parameters, share, r2)
    else:
        return None
    return SampleSize(needed, rows, unit, parameters, r2, overfits=rows < steady)


def for_classes(parameters: int, prevalence: float, r2: float) -> int:
    for_risk = (_Z / _MARGIN) ** 2 * prevalence * (1 - prevalence)
    return math.ceil(max(_against_overfit(parameters, r2, _most_of_classes(prevalence)), for_risk))


def for_survival(parameters: int, share: float, r2: float) -> int:
    """`share` is the rate of events times the mean follow-up: the events for each subject.

    As in R's pmsampsize, the precision of the overall risk sets no minimum.
    """
    share = math.ceil(share * _NOMINAL_STUDY) / _NOMINAL_STUDY
    return math.ceil(_against_overfit(parameters, r2, _most_of_survival(share)))


def for_numbers(parameters: int, r2: float) -> int:
    return max(_FOR_RESIDUAL_SPREAD + parameters, _for_slopes(parameters, r2))


def _for_slopes(parameters: int, r2: float) -> int:
    def shrinks_little(n: int) -> bool:
        unexplained = (1 - r2) * (n - parameters - 1) / (n - 1)
        return 1 + (parameters - 2) / (n * math.log(unexplained)) >= _SHRINKAGE

    fewest = max(parameters + 2, math.ceil(1 + parameters * (1 - r2) / _MARGIN))
    return fewest + bisect.bisect_left(range(fewest, 2**40), True, key=shrinks_little)


def _against_overfit(parameters: int, r2: float, most: float) -> float:
    shrinkages = _SHRINKAGE, r2 / (r2 + _MARGIN * most)
    return max(parameters / ((factor - 1) * math.log(1 - r2 / factor)) for factor in shrinkages)


def _most_of_classes(share: float) -> float:
    return 1 - (share**share * (1 - share) ** (1 - share)) ** 2


def _most_of_survival(share: float) -> float:
    return 1 - math.exp(2 * share * (math.log(share) - 1))


def _parameters(column: Column, knots: int) -> int:
    known = column.values[~np.isnan(column.values)]
    if column.kind != "one_hot":
        return max(len(spline_knots(known, knots)) - 1, 1) if knots else 1
    return max(len(np.unique(known)) - 1, 0)


def assumptions(size: SampleSize, table: Dataset) -> str:
    parameters = counted(size.parameters, "candidate parameter")
    if table.task != "regression":
        return f"{parameters} and an assumed Nagelkerke R² of {_USUAL_SHARE}"
    if size.r2 > _USUAL_SHARE:
        return f"{parameters} and an R² of {size.r2:.2f}, the low end of the best test interval"
    return f"{parameters} and an assumed R² of {_USUAL_SHARE}"


def shortfall(size: SampleSize | None) -> Iterator[Caution]:
    if size is None or size.rows >= size.needed:
        return
    advice = (
        "Unless the signal is stronger than assumed, expect an overfitted or unsteady model. Add "
        "rows, or name fewer `predictors`, chosen without regard to the outcome."
        if size.overfits
        else "It takes that many to know the overall risk, or the size of the errors, precisely."
    )
    yield Caution(
        f"Warning: {size.rows:,} {size.unit} are fewer than Riley's minimum of {size.needed:,}. "
        + advice
    )
