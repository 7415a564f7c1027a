"""What a model without predictors scores on the same splits."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpq.engine._scores import standardise
from gpq.service.outcomes._outcome import Outcome
from gpq.service.reports.statistics._summary import summarise
from gpq.service.splits._split import Split
from gpq.service.study._dataset import Dataset

_MOST_ROWS = 2_000_000  # over all splits; a constant's score hardly varies on a large table


def constant_scores(
    outcome: Outcome, dataset: Dataset, splits: Sequence[Split]
) -> dict[str, float]:
    """By metric, the mean test score of the best constant for the training rows.

    A fit on all rows is scored on those. The R² of folds is that of their pooled predictions.
    """
    dataset, scores = replace(dataset, features=()), defaultdict(list)
    is_pooled = splits[0].tests_every_row and dataset.task == "regression"
    whole = standardise(dataset.target.values, dataset.observed.weights)
    counts, gains, weights = dataset.observed.counts, [], []
    for split in splits[: 1 + _MOST_ROWS // len(dataset)]:
        train, test = split.rows(dataset)
        training, tested = dataset.take(train), dataset.take(test if len(test) else train)
        best = outcome.constant(training)
        link = outcome.link(training, np.full((len(training), *np.shape(best)), best), True)
        forecast = link.forecast(np.full((len(tested), *np.shape(best)), best))
        for name, score in outcome.scores(tested.observed, forecast).items():
            scores[name].append(score)
        if is_pooled and whole.spread:
            # Against the table's mean, whose errors add up to the variance. A few folds then do.
            y, offset = whole.values[test], (best - whole.mean) / whole.spread
            gains.append(counts[test] @ (y**2 - (y - offset) ** 2))
            weights.append(counts[test].sum())
    if gains:
        scores["r2"] = [float(sum(gains) / sum(weights))]
    summaries = {name: summarise(own) for name, own in scores.items()}
    return {name: own.mean if own else math.nan for name, own in summaries.items()}
