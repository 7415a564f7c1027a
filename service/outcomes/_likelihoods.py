"""The likelihood by which each outcome's plain model is fitted."""

import numpy as np

from gpq.engine.likelihoods._cox import Cox
from gpq.engine.likelihoods._families import Likelihood, Logistic, Multinomial, Poisson, Squared
from gpq.service.datasets._dataset import Dataset
from gpq.service.outcomes._survival_scores import times_and_events


def likelihood_of(dataset: Dataset, counts: np.ndarray | None) -> Likelihood:
    """`counts` says how many rows each row stands for."""
    seen, n_classes = dataset.observed, len(dataset.target.levels)
    if seen.events is not None:
        return Cox(times_and_events(seen), counts)
    if dataset.task == "count":
        return Poisson(seen.values, counts, seen.exposure)
    if n_classes > 2:
        return Multinomial(np.eye(n_classes)[seen.values.astype(np.intp)], counts)
    return (Logistic if n_classes else Squared)(seen.values, counts)
