"""The run on a table: split, encode, fit, score."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpq.engine.expression._formula import Formula
from gpq.service._records import Json, Result, RunSpec
from gpq.service.algorithms._exports import Alternative, Fitted
from gpq.service.algorithms._table import algorithm_of
from gpq.service.datasets._dataset import Dataset
from gpq.service.datasets._new_rows import NewRows
from gpq.service.jobs._cautions import caution
from gpq.service.jobs._matching import cohort_ranges, matching_scores
from gpq.service.jobs._problem import Predictor, Problem, strict
from gpq.service.jobs._tuning import tuned
from gpq.service.jobs._uncertainty import uncertainty
from gpq.service.models._kinds import Recipe, StoredFormula, stored_expression
from gpq.service.models._outputs import Outputs, panel_rows
from gpq.service.models._stored_model import Frame, ReadableModel, StoredModel
from gpq.service.outcomes._judging import judging_facts
from gpq.service.outcomes._link import Link
from gpq.service.outcomes._table import outcome_of

_SAMPLE_ROWS = 32


def run_fit(spec: RunSpec, dataset: Dataset) -> Result:
    problem, choice = tuned(Problem.of(spec, dataset), _fit)
    result = describe(_fit(problem), problem)
    return replace(result, metrics={**result.metrics, **choice})


def _fit(problem: Problem) -> Fitted:
    return problem.fit(problem.estimator())


def describe(fitted: Fitted, problem: Problem, features: Sequence[Formula] = ()) -> Result:
    """A fitted estimator's scores, and what it takes to bring its model back."""
    dataset, predict = problem.dataset, _remembering(problem.predictor(fitted))
    link = _link(predict, fitted, problem)
    frame = Frame(
        target=dataset.target.name,
        encoding=problem.encoding,
        link=link,
        features=features,
        cohort_ranges=cohort_ranges(problem) if dataset.pairing else None,
    )
    readable = fitted.readable(frame=frame) if fitted.readable else None
    # Scored as it will be read back, so that the scores are those of the stored model.
    as_stored = _remembering(readable.output) if readable else predict
    scores = _scores(as_stored, link, problem)
    output = _on_all_rows(as_stored, problem)
    further, resampled = uncertainty(output, link, problem)
    kept = np.union1d(problem.test.rows, panel_rows(len(dataset))) if not readable else np.arange(0)
    outputs = Outputs(rows=kept, values=output[kept], resampled=resampled)
    model = readable or _recipe(frame, predict, problem)
    return Result(
        metrics={
            **scores,
            **_reduced_chi2(scores, readable, fitted, problem),
            **further,
            **problem.split.facts,
            **_counts(problem),
            **_unsupported(model, problem),
            **judging_facts(dataset, problem.spec.params),
            **fitted.facts,
            **caution(fitted, readable, problem),
        },
        size=readable.size if readable else None,
        formula=readable.text if readable else None,
        model=model.to_json(),
        front=[_front_entry(alternative, frame, fitted, problem) for alternative in fitted.front],
        trace=[
            {name: strict(value) for name, value in point._asdict().items()}
            for point in fitted.trace
        ],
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


def _link(predict: Predictor, fitted: Fitted, problem: Problem) -> Link:
    training = problem.train
    return outcome_of(training.data).link(
        training.data, training.output(predict), fitted.on_link_scale
    )


def _scores(predict: Predictor, link: Link, problem: Problem, on_front: bool = False) -> Json:
    return {**problem.scores(predict, link, on_front), **matching_scores(predict, problem)}


def _reduced_chi2(
    scores: Json, model: ReadableModel | None, fitted: Fitted, problem: Problem
) -> Json:
    """χ² per degree of freedom on the training rows: one for each row, less one for a constant."""
    seen, chi2 = problem.train.data.observed, scores.get("train_chi2")
    if chi2 is None or not (isinstance(model, StoredFormula) and fitted.counts_constants):
        return {}
    n_rows = len(seen.values)
    has_plain_rows = problem.copies is None and seen.weights is None
    if not has_plain_rows or (freedom := n_rows - model.n_fitted) < 1:
        return {}
    return {"train_reduced_chi2": strict(chi2 * n_rows / freedom), "train_freedom": freedom}


def _counts(problem: Problem) -> Json:
    counts: dict[str, Any] = {"n_train": len(problem.train.y), "n_test": len(problem.test.y)}
    dataset = problem.dataset
    if "event" in dataset.roles:
        for part, rows in ("train", problem.train), ("test", problem.test):
            counts[f"n_{part}_events"] = int(rows.data.roles["event"].values.sum())
    if dataset.horizon is not None:
        counts["horizon"] = dataset.horizon
    if "weights" in dataset.roles:
        counts["weights"] = dataset.roles["weights"].name
    if dataset.task == "regression" and dataset.groups is not None and not dataset.pairing:
        counts["grouped"] = True
    if "sigma" in dataset.roles and not algorithm_of(problem.spec).heeds_sigma:
        counts["ignores_sigma"] = True
    if len(dataset.target.levels) > 2:
        counts["n_classes"] = len(dataset.target.levels)
    if not counts["n_test"]:
        return counts
    if (held_out := problem.held_out_groups) is not None:
        counts |= {"n_train_groups": int((~held_out).sum()), "n_test_groups": int(held_out.sum())}
    if problem.dataset.pairing:
        counts["split"] = "pairs" if held_out is None else "patients"
    return counts


def _unsupported(model: StoredModel, problem: Problem) -> Json:
    """How many test rows `predict` would give no number. They are scored all the same."""
    features, columns = problem.encoding.inputs, problem.test.data.features
    used = [(features[position], columns[position]) for position in model.used_inputs]
    count = NewRows(used, extrapolates=model.extrapolates).n_unsupported()
    return {"n_unsupported": count} if count else {}


def _recipe(frame: Frame, predict: Predictor, problem: Problem) -> Recipe:
    n_rows = len(problem.train.y)
    rows = np.linspace(0, n_rows - 1, min(_SAMPLE_ROWS, n_rows), dtype=int)
    outputs = [
        list(map(strict, own)) if own.ndim else strict(own)
        for own in predict(problem.train.X[rows])
    ]
    return Recipe(frame=frame, training_rows=rows.tolist(), outputs=outputs)


def _front_entry(alternative: Alternative, frame: Frame, fitted: Fitted, problem: Problem) -> Json:
    model = stored_expression(alternative.formula, None, alternative.constants, frame=frame)
    predict = _remembering(model.output)
    link = _link(predict, fitted, problem)
    scores = _scores(predict, link, problem, on_front=True)
    return {
        "size": model.size,
        **alternative.facts,
        **scores,
        **_reduced_chi2(scores, model, fitted, problem),
        **model._own_json(),
        **link.for_front(),
    }
