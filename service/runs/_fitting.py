"""The run on a table: fit, score, and describe the model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpq.engine._scores import standardise
from gpq.engine.expression._formula import Formula, telling_rows
from gpq.service._records import Facts, Json, Result, RunSpec, Scores, strict
from gpq.service.models._groups import own_values
from gpq.service.models._model import (
    ModelFrame,
    ReadableModel,
    Recipe,
    StoredFormula,
    StoredModel,
    curve_per_group,
)
from gpq.service.models._reading import Outputs, panel_rows, read_model
from gpq.service.outcomes import outcome_of
from gpq.service.outcomes._outcome import Forecast, Link
from gpq.service.outcomes._regression import judging_facts
from gpq.service.outcomes._resampling import count_units, percentile_interval, resampled_scores
from gpq.service.outcomes._survival_scores import follow_up_facts
from gpq.service.radiotherapy._matching import cohort_ranges, matching_scores
from gpq.service.runs._algorithm import Fitted, FrontFormula
from gpq.service.runs._checkpoints import RunMonitor
from gpq.service.runs._problem import Predictor, Problem, tuned
from gpq.service.runs._table import algorithm_of
from gpq.service.study._dataset import Dataset, Observed
from gpq.service.study._new_rows import NewRows

_SAMPLE_ROWS = 32


def run_fit(spec: RunSpec, dataset: Dataset, monitor: RunMonitor | None = None) -> Result:
    problem, choice = tuned(Problem.of(spec, dataset)._replace(monitor=monitor), Problem.fit)
    result = _describe(problem.fit(), problem)
    return replace(result, facts=result.facts | choice)


def _describe(fitted: Fitted, problem: Problem, features: Sequence[Formula] = ()) -> Result:
    """A fitted estimator's scores, and what it takes to bring its model back."""
    if fitted.readable and problem.encoding.fills:
        problem = problem.filled_for(fitted.readable(frame=None))
    dataset, predict = problem.dataset, _remembering(problem.predictor(fitted))
    link = problem.link(predict, fitted)
    frame = ModelFrame(
        target=dataset.target.name,
        encoding=problem.encoding,
        link=link,
        features=features,
        cohort_ranges=cohort_ranges(problem) if dataset.pairing else None,
    )
    readable = fitted.readable(frame=frame) if fitted.readable else None
    # Scored as it will be read back, so that the scores are those of the stored model.
    as_stored = _remembering(readable.output) if readable else predict
    scores, facts = _scored(as_stored, link, readable, fitted, problem)
    output = _on_all_rows(as_stored, problem)
    intervals, resampling, resampled = _uncertainty(output, link, problem)
    kept = np.union1d(problem.test.rows, panel_rows(len(dataset))) if not readable else np.arange(0)
    outputs = Outputs(rows=kept, values=output[kept], resampled=resampled)
    model = readable or _recipe(frame, predict, problem)
    facts |= resampling | _facts_of_rows(model, problem) | fitted.facts
    return Result(
        scores={**scores, **intervals},
        facts=facts | Facts(caution=_caution(fitted, readable, problem)),
        size=readable.size if readable else None,
        formula=readable.text if readable else None,
        model=model.to_json(),
        front=[_on_front(member, frame, fitted, problem) for member in fitted.front],
        trace=[dict(zip(point._fields, map(strict, point), strict=True)) for point in fitted.trace],
        outputs=outputs.to_bytes() if len(kept) or len(resampled) else None,
    )


def _remembering(predict: Predictor) -> Predictor:
    """The link, the scores and the store all need the same output, which takes a forest long."""
    known: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # a matrix is kept, or its id could recur

    def remembered(X: np.ndarray) -> np.ndarray:
        if id(X) not in known:
            known[id(X)] = X, predict(X)
        return known[id(X)][1]

    return remembered


def _on_all_rows(predict: Predictor, problem: Problem) -> np.ndarray:
    trained = problem.train.output(predict)
    output = np.empty((len(problem.dataset), *trained.shape[1:]))
    output[problem.train.rows] = trained
    if len(problem.test.rows):
        output[problem.test.rows] = problem.test.output(predict)
    return output


def _scored(
    predict: Predictor,
    link: Link,
    model: ReadableModel | None,
    fitted: Fitted,
    problem: Problem,
    on_front: bool = False,
) -> tuple[Scores, Facts]:
    """On training and test rows."""
    outcome = outcome_of(problem.dataset).on(problem.dataset.observed)
    scores: dict[str, float | None] = {}
    for part, rows in ("train", problem.train), ("test", problem.test):
        forecast = link.forecast(rows.output(predict))
        named = outcome.scores(rows.data.observed, forecast, on_front)
        scores |= {f"{part}_{name}": strict(value) for name, value in named.items()}
    # The last forecast is the test rows'. The fault is theirs if it is finite and has no score.
    is_undefined = math.isnan(named[outcome.headline.name]) and len(forecast.output)
    is_untestable = bool(is_undefined and np.isfinite(forecast.output).all())
    scores |= matching_scores(predict, problem)
    seen, chi2 = problem.train.data.observed, scores.get("train_chi2")
    has_plain_rows = problem.copies is None and seen.weights is None
    if curve := curve_per_group(model):  # the other scores are those of the mean constants
        own = own_values(curve, problem.train.X, problem.train.data)
        known = np.flatnonzero(~np.isnan(own))
        named = outcome.scores(seen.take(known), link.forecast(own[known]), on_front)
        scores |= {f"own_{name}": strict(value) for name, value in named.items()}
        chi2 = scores.get("own_chi2") if len(known) == len(own) else None
    if chi2 is not None and isinstance(model, StoredFormula) and fitted.counts_constants:
        n_rows = len(seen.values)
        if has_plain_rows and (freedom := n_rows - model.n_fitted) >= 1:
            scores.update(train_reduced_chi2=strict(chi2 * n_rows / freedom), train_freedom=freedom)
    return scores, Facts(untestable=is_untestable or None)


def _facts_of_rows(model: StoredModel, problem: Problem) -> Facts:
    dataset, train, test = problem.dataset, problem.train, problem.test
    roles, n_classes = dataset.roles, len(dataset.target.levels)
    used = [(problem.encoding.inputs[j], test.data.features[j]) for j in model.used_inputs]
    is_grouped = dataset.task == "regression" and dataset.groups is not None and not dataset.pairing
    facts = judging_facts(dataset, problem.spec.params)._replace(
        n_train=len(train.y),
        n_test=len(test.y),
        n_classes=n_classes if n_classes > 2 else None,
        n_unsupported=NewRows(used, extrapolates=model.extrapolates).n_unsupported() or None,
        weights=roles["weights"].name if "weights" in roles else None,
        grouped=is_grouped or None,
        ignores_sigma=("sigma" in roles and not algorithm_of(problem.spec).heeds_sigma) or None,
    )
    facts |= problem.split.facts | follow_up_facts(dataset.observed)
    if "event" in roles:
        n_train, n_test = (int(side.data.roles["event"].values.sum()) for side in (train, test))
        facts |= Facts(n_train_events=n_train, n_test_events=n_test)
    held_out = problem.held_out_groups
    if facts.n_test and held_out is not None:
        facts |= Facts(n_train_groups=int((~held_out).sum()), n_test_groups=int(held_out.sum()))
    if facts.n_test and dataset.pairing:
        facts |= Facts(split="pairs" if held_out is None else "patients")
    return facts


def _recipe(frame: ModelFrame, predict: Predictor, problem: Problem) -> Recipe:
    n_rows = len(problem.train.y)
    rows = np.linspace(0, n_rows - 1, min(_SAMPLE_ROWS, n_rows), dtype=int)
    outputs = [
        list(map(strict, output)) if output.ndim else strict(output)
        for output in predict(problem.train.X[rows])
    ]
    return Recipe(frame=frame, training_rows=rows.tolist(), outputs=outputs)


def _on_front(member: FrontFormula, frame: ModelFrame, fitted: Fitted, problem: Problem) -> Result:
    model = StoredFormula(frame=frame, formulas=member.formulas, curve=member.curve)
    if problem.dataset.imputes_multiply:
        problem = problem.filled_for(model)
        model = replace(model, frame=replace(frame, encoding=problem.encoding))
    predict = _remembering(model.output)
    link = problem.link(predict, fitted)
    scores, facts = _scored(predict, link, model, fitted, problem, on_front=True)
    if member.train_loss is not None and math.isfinite(member.train_loss):
        scores = {"train_loss": float(member.train_loss), **scores}
    return Result(
        scores=scores,
        facts=facts._replace(tau=member.tau),
        size=model.size,
        model={**model.content_json(), **link.for_front(), **model.frame.fills_json},
    )


_SAMPLES_OF_A_GROUP = 400  # there may be hundreds of groups, and each is a run
_NUDGE = 1e-4  # of a stratum's weight, for a derivative


def _uncertainty(
    output: np.ndarray, link: Link, problem: Problem
) -> tuple[Scores, Facts, np.ndarray]:
    """What gives the scores intervals without the rows. `output` is on every row of the dataset.

    The array has the first metric on each resample of an external cohort.
    """
    outcome = outcome_of(problem.dataset).on(problem.dataset.observed)
    combining = problem.split.combining
    tested, resampled = link.forecast(output[problem.test.rows]), np.empty(0)
    numbers, facts = dict(_of_the_mix(tested, problem)), Facts()
    if problem.split.tests_every_row and problem.dataset.task == "regression":
        facts = pooling_facts(problem.dataset.observed, problem.test.rows)
    if combining == "optimism":
        scores = outcome.scores(problem.dataset.observed, link.forecast(output))
        numbers |= {f"all_rows_{name}": score for name, score in scores.items()}
    elif combining in ("pooled", "fixed"):
        seen, clusters = problem.test.data.observed, problem.split.test_clusters(problem.dataset)
        most = _SAMPLES_OF_A_GROUP if combining == "pooled" else None
        samples = resampled_scores(outcome, seen, tested, clusters, most)
        n_units = count_units(len(seen.values), clusters)
        facts |= Facts(n_resampled=n_units)
        for name, score in outcome.scores(seen, tested).items():
            numbers |= _interval(f"test_{name}", score, samples[name], n_units)
        resampled = samples[outcome.headline.name] if combining == "fixed" else resampled
    return {name: strict(number) for name, number in numbers.items()}, facts, resampled


def pooling_facts(whole: Observed, test_rows: np.ndarray) -> Facts:
    """With a fold's RMSE, they give its part in the R² of all folds together."""
    share = float(whole.counts[test_rows].sum() / len(whole.values))
    spread = standardise(whole.values, whole.weights).spread
    return Facts(target_sd=strict(spread), n_test_share=share)


def _interval(name: str, score: float, samples: np.ndarray, n_units: int) -> dict[str, float]:
    interval = percentile_interval(score, samples, n_units)
    with np.errstate(over="ignore"):
        error = samples[np.isfinite(samples)].std() if math.isfinite(interval.low) else math.nan
    return {f"{name}_low": interval.low, f"{name}_high": interval.high, f"{name}_se": error}


def _of_the_mix(tested: Forecast, problem: Problem) -> Iterator[tuple[str, float]]:
    """The standard error that a score owes to the table's mix of classes, or of events.

    Stratified splits all have the same mix, so their spread does not show that another table would
    have another. With few events, that is most of the error of a Brier score.
    """
    metrics = [
        metric
        for metric in outcome_of(problem.dataset).on(problem.dataset.observed).metrics
        if metric.follows_mix and (tested.probability is not None or not metric.needs_probability)
    ]
    kept = problem.split.kept_strata(problem.dataset) if metrics else None
    if kept is None or np.count_nonzero(kept[1]) < 2:
        return
    strata, n_units, seen = kept[0][problem.test.rows], kept[1], problem.test.data.observed
    nudged = {
        code: seen._replace(weights=seen.counts * (1 + _NUDGE * (strata == code)))
        for code in np.unique(strata)
    }
    for metric in metrics:
        score = metric.score(seen, tested)
        parts = (
            (metric.score(shifted, tested) - score) / _NUDGE / math.sqrt(n_units[code])
            for code, shifted in nudged.items()
        )
        yield f"test_{metric.name}_mix_se", math.hypot(*parts)


# In left-out R². The best of several penalties gains about 1/n on pure noise.
_LEAST_GAIN, _GAIN_BY_CHANCE = 0.02, 4.0
_MOST_ROWS = 5000  # enough to see a linear trend
_PENALTIES = np.logspace(-4, 2, 7)  # times the number of rows


def _caution(fitted: Fitted, model: ReadableModel | None, problem: Problem) -> str | None:
    """Why a run that ended without an error should not be taken at its word."""
    if not np.ptp(problem.train.y):
        return None
    # A line through times, rates or the codes of many classes would say nothing.
    suits_a_line = not problem.dataset.roles and len(problem.dataset.target.levels) <= 2
    if fitted.facts.evaluations == 0:
        return "no evaluations"
    if fitted.trace and model and model.size == 1 and suits_a_line and _line_does_better(problem):
        return "constant"
    return None


def _line_does_better(problem: Problem) -> bool:
    """Than the mean, on each training row in turn when that row is left out."""
    from sklearn.linear_model import RidgeCV

    from gpq.engine._front import Scaling

    distinct = np.unique(problem.train.rows, return_index=True)[1]  # a copy would give a row away
    rows = distinct[:: 1 + len(distinct) // _MOST_ROWS]
    X, y = problem.train.X[rows], problem.train.y[rows, None]
    if (n := len(y)) < 3 or not np.ptp(y):
        return False
    ridge = RidgeCV(n * _PENALTIES).fit(Scaling(X).apply(X), Scaling(y).apply(y).ravel())
    gain = 1 + ridge.best_score_ / (n / (n - 1)) ** 2
    return bool(gain > max(_LEAST_GAIN, min(_GAIN_BY_CHANCE / n, 0.5)))


def run_iteration(spec: RunSpec, dataset: Dataset, before: Json | None = None) -> Result:
    """One step of feature construction: add a feature, and score the learner with it."""
    earlier = read_model(spec.kind, before).frame.features if before else []

    def extended(current: Problem) -> tuple[Any, Fitted]:
        constructor, train = current.estimator(), current.train
        constructor._resume(current.named(train.X), train.y, earlier, current.groups)
        return constructor, fit_enriched(current, constructor, constructor.expressions_)

    problem, choice = tuned(Problem.of(spec, dataset), lambda inner: extended(inner)[1])
    constructor, fitted = extended(problem)
    features = constructor.expressions_
    result = _describe(fitted, problem, features)
    scores = dict(result.scores)
    if not earlier:
        plain = _describe(problem.fit(constructor._learner(spec.seed)), problem).scores
        leading = plain.keys() & {"test_r2", "test_chi2", "test_relative_error"}
        scores |= {f"plain_{name}": plain[name] for name in sorted(leading)}
    facts = result.facts | choice | Facts(evaluations=int(constructor.n_evaluations_))
    last = features[-1]
    return replace(result, scores=scores, facts=facts, size=last.size, formula=str(last))


def fit_enriched(problem: Problem, constructor: Any, features: Sequence[Formula]) -> Fitted:
    """The constructor's learner, on the original columns and the constructed ones."""

    def enriched(X: pd.DataFrame) -> np.ndarray:
        return np.column_stack([X, *(feature.evaluate(X) for feature in features)])

    learner = constructor._learner(problem.spec.seed)
    learner.fit(enriched(problem.named(problem.train.X)), problem.train.y)
    fitted = algorithm_of(problem.spec).export(learner)

    def output(X: pd.DataFrame) -> np.ndarray:
        """NaN for a row on which a feature is undefined."""
        rows = enriched(X)
        defined = np.isfinite(rows).all(axis=1)
        predictions = np.full(len(rows), np.nan)
        if defined.any():
            predictions[defined] = fitted.output(rows[defined])
        return predictions

    def written_out(frame: ModelFrame) -> ReadableModel:
        formula = learner.expression_._over(features)._rounded_for(telling_rows(problem.train.X))
        return StoredFormula(frame=frame, formulas=(formula,))

    return Fitted(output=output, readable=written_out if fitted.readable else None)
