"""A model's uncertainty: from the runs that validate it, or else from its coefficients."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpq.engine._errors import GpqError
from gpq.engine.expression._formula import Formula, telling_rows
from gpq.engine.expression._program import Variable, weighted_sum
from gpq.engine.likelihoods._cox import Cox
from gpq.engine.likelihoods._families import Squared
from gpq.engine.likelihoods._inference import Terms, infer
from gpq.service._records import Facts, RunRow, StoredRun
from gpq.service._splits import Split, read_split
from gpq.service.models._model import (
    ReadableModel,
    StoredFormula,
    StoredPoints,
    TermBody,
    curve_per_group,
    term_values,
)
from gpq.service.models._reading import panel_rows, required_model
from gpq.service.models._terms import split_terms
from gpq.service.models._uncertainty import Uncertainty, root_of
from gpq.service.outcomes import outcome_of
from gpq.service.outcomes._classification import LogOdds, Margin
from gpq.service.outcomes._hazards import LogHazard
from gpq.service.outcomes._regression import loss_of_run
from gpq.service.outcomes._resampling import FEWEST_UNITS
from gpq.service.reports._baselines import baseline_shares, baseline_shift
from gpq.service.reports._coefficients import (
    INTERCEPT,
    clusters_of,
    coefficients_of,
    within_error_bars,
)
from gpq.service.reports._significance import t_quantile
from gpq.service.reports._terms import OBSTACLES
from gpq.service.reports._training_fit import (
    TrainingFit,
    Z,
    derivatives_of,
    orthonormal,
    with_noise,
)
from gpq.service.reports._validation import validation_of
from gpq.service.runs._algorithm import is_as_given
from gpq.service.runs._restoring import PredictionReader, sides_of
from gpq.service.study._dataset import Dataset

_MOST_RUNS = 200
_MOST_OTHER_TERMS = 100  # the size of a calculator grows with their square
_KEPT = 0.999  # of the runs' differences; beyond that share, one run's pole would widen every row
_ALONE = 1 - 1e-6  # the leverage of a row that has a term to itself
# Where a search chose the terms, this lifts the coverage from 90% to 94% (benchmarks/intervals.py).
# It is the most that keeps the coverage under 98% where the choice is beyond doubt.
_FOR_SELECTION = 1.18
_FORM_CHOSEN = (
    f"the covariance of the coefficients, widened by {_FOR_SELECTION - 1:.0%} because these rows "
    "also chose the terms. They are too narrow if the true form is another, for which only the "
    "runs of a validation allow"
)
_FORM_INCLUDED = ", and so include the doubt about any terms that the method chose"
_OF_BANDS = ". They do not allow for the differences among rows with the same points"
_UNDETERMINED = "the rows are too few to determine the constants"
_FORM_GIVEN = (
    "the covariance of the {}, and take the model's form as given. If these rows also chose the "
    "form, they are too narrow"
)


_Errors = tuple[str, Sequence[TermBody], np.ndarray]  # the source, the terms and their loadings


def uncertainty_of(
    run: StoredRun, predictions: PredictionReader, *, is_resized: bool = False
) -> Uncertainty | str:
    """Or why there is none, in words that follow "because". No run validates a resized model."""
    model, facts = required_model(run), run.result.facts if run.result else Facts()
    if not isinstance(model, ReadableModel):
        return "the model has no formula, and each of its runs would have to be fitted again"
    if isinstance(model.frame.link, Margin) and not isinstance(model.frame.link, LogOdds):
        return "the model gives no probability"
    if model.frame.encoding.pairing or facts.separated:
        return OBSTACLES["separation" if facts.separated else "pairs"]
    if is_as_given(run.spec) and run.spec.kind != "regression":
        return "the formula was given, and these rows do not say how well its numbers are known"
    if facts.shrunk and run.spec.kind != "regression":  # the runs share its bias
        return OBSTACLES["penalty"]
    if read_split(run.spec.split).has_copies:
        return OBSTACLES["copies"]
    if not predictions.store.has_rows(run.spec.snapshot):
        return "they need the training rows, which `gpq export --no-data` left out"
    try:
        # The runs' spread is that of the mean constants, which a new group's far exceeds.
        is_alone = run.spec.split or is_resized or curve_per_group(model)
        rows = [] if is_alone else validation_of(predictions.store, run).tested
        loss = loss_of_run(run.spec.params, facts)
        found = _uncertainty(run, _by_item(model), loss, rows, predictions)
    except GpqError as error:  # the model predicts even if its rows or runs cannot be read
        return str(error).rstrip(".")
    if isinstance(model, StoredPoints) and isinstance(found, Uncertainty):
        return replace(found, source=found.source + _OF_BANDS)
    return found


def _by_item(model: ReadableModel) -> ReadableModel:
    """With an integer score as a term for each item, since the points were estimated too."""
    if not (isinstance(model, StoredPoints) and model.items):
        return model
    formulas = []
    for formula, (intercept, terms) in zip(model.formulas, model.sums, strict=True):
        parts = [
            (k, i) for t, k in terms.items() if isinstance(t, Formula) for i in split_terms(t).terms
        ]
        weights, bodies = [k * i.coefficient for k, i in parts], [i.body._program for _, i in parts]
        formulas.append(Formula(weighted_sum(intercept, weights, bodies), formula.columns))
    return StoredFormula(frame=model.frame, formulas=tuple(formulas))


def _uncertainty(
    run: StoredRun,
    model: ReadableModel,
    loss: str | None,
    rows: Sequence[RunRow],
    predictions: PredictionReader,
) -> Uncertainty | str:
    data = (whole := predictions.dataset(run)).take(sides_of(run, whole)[0])
    output = model.output(X := model.frame.encoding.apply(data.features))
    if not np.isfinite(output).all():
        return "the formula is undefined on a training row"
    if isinstance(model, StoredFormula) and model.curve and model.curve.noise.kind == "relative":
        loss = "relative"
    is_relative = loss == "relative" and bool((np.sign(output) * data.target.values > 0).all())
    likelihood = outcome_of(data).likelihood(data, data.observed.counts)
    fit = TrainingFit(model, data, X, output, likelihood, is_relative)
    runs = [predictions.run(row.id) for row in rows[:_MOST_RUNS]]
    errors = _from_runs(fit, runs, rows, predictions) if runs else None
    if isinstance(found := errors or _from_covariance(fit, run, predictions), str):
        return found
    source, terms, loadings = found
    # This root depends on the covariance alone, so no single run's influence can be read from it.
    root = np.linalg.qr(loadings.reshape(-1, loadings.shape[2]).T).R
    root *= np.where(root.diagonal() < 0, -1, 1)[:, None]
    axes = orthonormal(term_values(_own_terms(fit), X) / fit.scale)[0]
    uncertainty = Uncertainty(
        source=source,
        terms=terms,
        loadings=root.T.reshape(*loadings.shape[:2], -1),
        is_relative=is_relative,
        isolates_a_row=bool((axes**2).sum(axis=1).max() > _ALONE),
    )
    if data.task != "regression":
        return uncertainty
    return with_noise(uncertainty, fit, loss, rows if errors else [])


def _from_runs(
    fit: TrainingFit,
    runs: Sequence[StoredRun],
    rows: Sequence[RunRow],
    predictions: PredictionReader,
) -> _Errors | None:
    """None if they are too few to show a spread."""
    split = read_split(runs[0].spec.split)
    source, factor, freedom = _scheme(split, rows[: len(runs)], fit.data)
    if freedom < FEWEST_UNITS - 1:
        return None
    terms, weights, unexplained = _on_common_terms(fit, runs, predictions)
    reach = t_quantile(freedom) * math.sqrt(factor / freedom)
    levels = np.c_[reach * unexplained, Z * _of_the_mix(fit, split)]
    level = _weights(fit.model, terms)[:, 0] if fit.is_relative else np.eye(1 + len(terms))[0]
    spread = reach * (weights - weights.mean(axis=2, keepdims=True))
    return source + _FORM_INCLUDED, terms, np.dstack([spread, np.multiply.outer(level, levels)])


def _scheme(split: Split, rows: Sequence[RunRow], data: Dataset) -> tuple[str, float, int]:
    """Its name, the variance of the fit on all rows over that of the runs, and the latter's df."""
    count = len(rows)
    if split.combining == "optimism":
        return f"the spread of {count:,} bootstrap runs", 1.0, count - 1
    if not split.tests_every_row:  # Shao and Wu's delete-d jackknife
        factor = 1 / split.overlap([row.facts for row in rows])
        return f"the runs of {count:,} random splits, scaled as a jackknife", factor, count - 1
    is_by_group = split.combining == "pooled"
    folds = int(np.max(np.asarray(data.groups))) + 1 if is_by_group else vars(split)["folds"]
    name = f"the runs of {count:,} {'left-out groups' if is_by_group else 'folds'}"
    n_repeats = len({split.position(row.repeat)[0] for row in rows})
    return f"{name}, scaled as a jackknife", (folds - 1) ** 2 / folds, count - n_repeats


def _on_common_terms(
    fit: TrainingFit, runs: Sequence[StoredRun], predictions: PredictionReader
) -> tuple[list[TermBody], np.ndarray, np.ndarray]:
    """Terms, each run's weights for them (1 + terms, outputs, runs), and what those leave out.

    A new row need not have the columns that only other runs use. What a run owes to those is
    regressed on the model's own terms. Of the rest, the root of the sum of squares comes last.
    """
    model, panel = fit.model, panel_rows(len(fit.X))
    X, scale, terms = fit.X[panel], fit.scale[panel], _own_terms(fit)
    n_own, models, telling = len(terms), [], np.r_[X, telling_rows(fit.X)]
    for run in runs:
        other = _in_columns_of(model, required_model(run), telling)
        more = list(dict.fromkeys([*terms, *(t for part in other.sums for t in part[1])]))
        has_room = len(more) <= n_own + _MOST_OTHER_TERMS
        terms = more if has_room else terms
        models.append(other if has_room else model)
    weights = np.dstack([_weights(other, terms) for other in models])
    values = term_values(terms, X)
    outputs = np.dstack([np.c_[predictions.of_rows(run, panel).output] for run in runs])
    rest = (outputs - np.tensordot(values, weights, 1)) / scale[..., None]
    rest = np.where(np.isfinite(rest), rest, 0)
    middle = np.median(rest, axis=0)
    limit = np.quantile(np.abs(rest - middle), _KEPT)
    rest = rest.clip(middle - limit, middle + limit)
    rest -= rest.mean(axis=2, keepdims=True)
    axes, back = orthonormal(values[:, : 1 + n_own] / scale)
    along = np.tensordot(axes.T, rest, 1)
    weights[: 1 + n_own] += np.tensordot(back, along, 1)
    rest -= np.tensordot(axes, along, 1)
    for place, run in enumerate(runs if fit.data.horizon else ()):
        own, link = model.frame.link, required_model(run).frame.link
        assert isinstance(own, LogHazard) and isinstance(link, LogHazard)
        weights[0, :, place] += baseline_shift(own, link, outputs[..., place])
    return terms, weights, root_of(np.einsum("nkb,nlb->kl", rest, rest) / len(X))


def _own_terms(fit: TrainingFit) -> list[TermBody]:
    """The model's terms and columns, and for a law its derivatives."""
    model, names = fit.model, tuple(fit.model.frame.encoding.names)
    columns = [Formula((Variable(position),), names) for position in model.variables]
    derivatives = derivatives_of(fit) if model.extrapolates else []
    return list(
        dict.fromkeys([*(t for _, part in model.sums for t in part), *derivatives, *columns])
    )


def _in_columns_of(model: ReadableModel, other: object, X: np.ndarray) -> ReadableModel:
    """Another run's model with only the terms that this one's inputs give on these rows."""
    if not (isinstance(model, StoredFormula) and isinstance(other, StoredFormula)):
        return model
    encoding, inputs = model.frame.encoding, model.used_inputs
    places = {n: at for at, n in enumerate(encoding.names) if encoding.inputs_of([at]) <= inputs}
    formulas = []
    for intercept, terms in _by_item(other).sums:
        program: tuple = (intercept,)
        for body, weight in terms.items():
            assert isinstance(body, Formula)
            if all(body.columns[at] in places for at in body._variables):
                nodes = tuple(
                    Variable(places[body.columns[n.position]]) if isinstance(n, Variable) else n
                    for n in body._program
                )
                if np.isfinite(Formula(nodes, tuple(encoding.names)).evaluate(X)).all():
                    program = "add", *program, "mul", weight, *nodes
        formulas.append(Formula(program, tuple(encoding.names)))
    return replace(model, formulas=tuple(formulas))


def _weights(model: ReadableModel, terms: Sequence[TermBody]) -> np.ndarray:
    """(1 + terms, outputs)"""
    return np.array([[first, *(of.get(t, 0.0) for t in terms)] for first, of in model.sums]).T


def _of_the_mix(fit: TrainingFit, split: Split) -> np.ndarray:
    """(outputs, strata): the error of the output's level that stratified splits cannot show.

    They all have the table's share of events, whereas another sample would have another share.
    """
    kept = split.kept_strata(fit.data)
    if kept is None or np.count_nonzero(kept[1]) < 2:
        return np.zeros((len(fit.model.sums), 0))
    if isinstance(fit.loss, Cox):
        influence = np.array([a - b for a, b in baseline_shares(fit.data, fit.output)]).T
    else:
        information = fit.loss.information(fit.output, np.ones((len(fit.X), 1)))
        influence = np.c_[fit.loss.gradient(fit.output)] @ np.linalg.pinv(information)
    strata, n_units = kept
    return influence.T @ (strata[:, None] == np.arange(len(n_units))) / np.sqrt(n_units.clip(1))


def _from_covariance(
    fit: TrainingFit, run: StoredRun, predictions: PredictionReader
) -> _Errors | str:
    if curve := fit.curve:
        if not np.isfinite(curve.loadings).all():
            return _UNDETERMINED
        loadings = np.pad(curve.loadings, [(1, 0), (0, 1)])[:, None]
        what = "constants" + " and their spread between groups" * bool(curve_per_group(fit.model))
        return _FORM_GIVEN.format(what), curve.slopes, curve.reach() * loadings
    found = coefficients_of(run, predictions.store)
    if found is None or found.inference is None:
        if fit.data.task == "regression" and (fit.model.extrapolates or found):
            return _from_constants(fit)
        lack = "no stored runs validate the model, and it has no standard errors"
        return f"{lack}: {OBSTACLES[found.obstacle]}" if found and found.obstacle else lack
    inference, sums = found.inference, fit.model.sums
    errors = root_of(inference.covariance)
    if found.is_refitted:  # a shrunk or rounded model is off by this much more
        used = np.array([row.coefficient for row in found.rows])
        errors = np.c_[errors, used - np.nan_to_num(inference.coefficients)]
    terms = list(dict.fromkeys(term for _, part in sums for term in part))
    bodies = (term.body for formula in fit.model.formulas for term in split_terms(formula).terms)
    loadings = np.zeros((1 + len(terms), len(sums), errors.shape[1] + len(sums)))
    for row, error in zip(found.rows, errors, strict=True):
        place = 0 if row.term == INTERCEPT else 1 + terms.index(next(bodies))
        loadings[place, row.formula, : len(error)] += error
    if isinstance(fit.loss, Cox):
        values, clusters = term_values(terms, fit.X), clusters_of(fit.data)[1]
        for cause, (added, faced) in enumerate(baseline_shares(fit.data, fit.output)):
            loadings[0, cause] = -faced @ values @ loadings[:, cause]
            shares = added if clusters is None else np.bincount(clusters, added - faced)
            loadings[0, cause, errors.shape[1] + cause] = np.linalg.norm(shares)
    if run.result and run.result.front and fit.data.task != "regression":  # there noise decides
        return _FORM_CHOSEN, terms, _FOR_SELECTION * inference.reach() * loadings
    return _FORM_GIVEN.format("coefficients"), terms, inference.reach() * loadings


def _from_constants(fit: TrainingFit) -> _Errors | str:
    """By the delta method, for an approximation, or a law that was stored without a covariance."""
    terms, seen = derivatives_of(fit), fit.data.observed._replace(values=fit.residuals)
    loadings = np.zeros((1 + len(terms), 1, max(len(terms), 1)))
    if terms:
        slopes, clusters = term_values(terms, fit.X)[:, 1:] / fit.scale, clusters_of(fit.data)[1]
        found = infer(Squared(seen.values, seen.precisions), [Terms(slopes, False)], clusters)
        if found is None:
            return _UNDETERMINED
        if seen.sigma is not None and clusters is None and not fit.is_relative:
            found = within_error_bars(found, seen)
        loadings[1:, 0] = found.reach() * root_of(found.covariance)
    return _FORM_GIVEN.format("constants"), terms, loadings
