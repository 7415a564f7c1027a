"""The run on time courses: fit the equations, simulate them, and score the simulation."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gpq.service._records import Facts, Result, RunSpec, settings_of, strict
from gpq.service._splits import GroupsLeftOut, read_split
from gpq.service.dynamics._system import (
    Course,
    Errors,
    StoredSystem,
    Term,
    encoded,
    equations_of,
    measured,
    scorable,
    states_of,
)
from gpq.service.runs._table import algorithm_of
from gpq.service.study._dataset import Dataset
from gpq.service.study._encoding import Encoding
from gpq.service.study._new_rows import NewRows


def run_system(spec: RunSpec, dataset: Dataset) -> Result:
    split = read_split(spec.split)
    training, test = map(dataset.take, split.rows(dataset))
    columns = (*states_of(training), *training.features)
    encoding = Encoding.learn(replace(training, features=columns), contrasts=True)
    table = pd.DataFrame(encoded(encoding, columns), columns=encoding.names)
    X, inputs = table.iloc[:, : len(dataset.roles)], table.iloc[:, len(dataset.roles) :]
    estimator = algorithm_of(spec).build(settings_of(spec.params), spec.seed)
    groups = np.asarray(training.groups)[:, 0]
    estimator.fit(training.target.values, X, groups, inputs if inputs.size else None)
    model = StoredSystem(
        clock=dataset.target.name,
        encoding=encoding,
        system=estimator.system_,
        terms=[Term(*term) for term in estimator.terms_],
        conserved=estimator.conserved_,
        rivals=[(rival.expressions, rival.nats) for rival in estimator.rivals_],
        starts=estimator.starts_,
        ends=estimator.ends_,
    )
    courses, scores = list(model.courses(dataset, split)), dict[str, float]()
    for part in ("train", "test") if len(test) else ("train",):
        own = [course for course in courses if course.is_test == (part == "test")]
        errors = _errors(model, dataset, own, X.var(ddof=0).to_numpy())
        scores |= {f"{part}_{name}": x for name, x in scores_of(errors, model.states).items()}
    if isinstance(split, GroupsLeftOut):
        mean = _mean(np.where(scorable(dataset), measured(dataset), np.nan))
        errors = errors._replace(total=np.nansum((_scored(dataset, own) - mean) ** 2, axis=0))
    used = sorted(encoding.inputs_of(model.used))
    new = NewRows([(encoding.inputs[j], test.features[j - X.shape[1]]) for j in used], True, True)
    facts = Facts(
        n_train=len(training),
        n_test=len(test),
        n_train_groups=len(np.unique(groups)),
        n_test_groups=len(own) if len(test) else None,
        n_unsupported=new.n_unsupported() or None,
        untestable=math.isnan(scores.get("test_r2", 0)) or None,
        evaluations=int(estimator.n_evaluations_),
    )
    return Result(
        scores={"test_r2": None} | {name: strict(x) for name, x in scores.items()},
        facts=facts,
        size=sum(rate.size for rate in model.system.rates),
        formula="; ".join(f"{left} = {rate}" for left, rate in equations_of(model.system.rates)),
        model=replace(model, errors=errors if len(test) else None).to_json(),
    )


def _scored(dataset: Dataset, courses: Sequence[Course]) -> np.ndarray:
    X = measured(dataset)
    return np.vstack([np.where(course.is_scored, X[course.rows], np.nan) for course in courses])


def _mean(X: np.ndarray) -> np.ndarray:
    """Exactly the value of a column that is constant."""
    table = pd.DataFrame(X)
    return (table.min() + (table - table.min()).mean()).to_numpy()


def _errors(
    model: StoredSystem, dataset: Dataset, courses: Sequence[Course], variance: np.ndarray
) -> Errors:
    t, X = dataset.target.values, _scored(dataset, courses)
    simulated = np.vstack([model.simulate(course, t[course.rows]) for course in courses])
    starts = np.vstack([np.tile(course.start, (len(course.rows), 1)) for course in courses])
    with np.errstate(over="ignore"):
        squared, unchanged, total = (
            np.nansum((X - guess) ** 2, axis=0)
            for guess in (np.where(np.isnan(simulated), np.inf, simulated), starts, _mean(X))
        )
    n = (~np.isnan(X)).sum(axis=0)
    return Errors(n, squared, unchanged, total, n * variance)


def scores_of(errors: Errors, states: Sequence[str]) -> dict[str, float]:
    """A failed simulation gives −∞. A state that does not vary has no R², which is NaN."""
    varies, has_failed = errors.total > 0, np.isinf(errors.squared).any()
    with np.errstate(all="ignore"):
        each = np.where(varies, 1 - errors.squared / errors.total, np.nan)
        mean, pooled = (
            each[varies].sum() / varies.sum(),
            1 - errors.squared.sum() / errors.total.sum(),
        )
        rmse = np.sqrt(errors.squared / errors.n)
    return {
        "r2": -math.inf if has_failed else mean,
        "r2_pooled": pooled if varies.any() or has_failed else math.nan,
        **{f"r2[{state}]": score for state, score in zip(states, each, strict=True)},
        **{f"rmse[{state}]": score for state, score in zip(states, rmse, strict=True)},
    }
