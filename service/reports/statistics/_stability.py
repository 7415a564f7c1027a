"""How much a method's model changes from one sample of rows to the next."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpq.service.models._model import ReadableModel, StoredModel, StoredPatterns
from gpq.service.models._reading import required_model
from gpq.service.models._terms import split_terms
from gpq.service.outcomes._classification import Margin
from gpq.service.reports.statistics._method import MethodReport
from gpq.service.reports.statistics._tested import tested_runs
from gpq.service.runs._restoring import PredictionReader, Predictions

MOST_RUNS = 200


@dataclass(frozen=True, kw_only=True)
class Stability:
    runs: int
    # In how many runs, the commonest first. Both are empty for a model that cannot be read.
    predictors: Mapping[str, int]
    terms: Mapping[str, int]
    forms: int | None  # different sets of terms
    commonest_form: int | None  # the runs that have it
    scale: str  # of the predictions
    # Standard deviations: of one row's prediction over the runs, and of the rows' predictions.
    typical_row: float
    unsteady_row: float  # one row in twenty moves more
    between_rows: float

    @property
    def changes_form(self) -> bool:
        return self.commonest_form is not None and 2 * self.commonest_form <= self.runs


def stability_of(method: MethodReport, predictions: PredictionReader) -> Stability | None:
    """None with fewer than two runs."""
    ids = [row.id for row in tested_runs(method, predictions)[:MOST_RUNS]]
    if len(ids) < 2:
        return None
    found = predictions.on_panel(ids)
    models = [required_model(own.run) for own in found]
    readable = [model for model in models if isinstance(model, ReadableModel)]
    forms = [frozenset(shapes_of(model)) for model in readable]
    scale, values = _on_one_scale(found)
    with np.errstate(invalid="ignore", over="ignore"):
        # A row on which some run is undefined moves without bound.
        moves = np.nan_to_num(values.std(axis=0, ddof=1), nan=np.inf, posinf=np.inf)
        middle = np.median(values, axis=0)
        between = float(middle[np.isfinite(middle)].std()) if np.isfinite(middle).any() else np.nan
    typical, unsteady = np.quantile(moves, [0.5, 0.95], method="nearest").tolist()
    return Stability(
        runs=len(found),
        predictors=_counts(map(predictors_of, readable)),
        terms=_counts(forms),
        forms=len(set(forms)) or None,
        commonest_form=max(Counter(forms).values(), default=None),
        scale=scale,
        typical_row=typical,
        unsteady_row=unsteady,
        between_rows=between,
    )


def shapes_of(model: StoredModel) -> list[str]:
    """Its terms, without their constants and the signs of those."""
    if isinstance(model, StoredPatterns):
        shapes = [pattern.key for pattern in model.patterns.patterns]
    else:
        formulas = model.formulas if isinstance(model, ReadableModel) else ()
        terms = (term.shape for own in formulas for term in split_terms(own).terms)
        shapes = [shape.replace("-#", "#").replace(" - #", " + #") for shape in terms]
    return list(dict.fromkeys(shapes))


def predictors_of(model: ReadableModel) -> list[str]:
    encoding = model.frame.encoding
    return [encoding.inputs[at].name for at in sorted(encoding.inputs_of(model.variables))]


def _counts(sets: Iterable[Iterable[str]]) -> dict[str, int]:
    return dict(Counter(name for own in sets for name in sorted(own)).most_common())


def _on_one_scale(found: Sequence[Predictions]) -> tuple[str, np.ndarray]:
    """Runs × rows."""
    first = found[0]
    if first.forecast.probability is not None:
        chances = np.array([own.forecast.probability for own in found])
        if chances.ndim == 2:
            return "probability", chances
        likeliest = chances.mean(axis=0).argmax(axis=1)
        return "probability", chances[:, np.arange(len(likeliest)), likeliest]
    outputs = np.array([own.forecast.output for own in found])
    if first.data.task == "survival":  # each run has a baseline of its own
        return "log hazard", outputs - np.nanmedian(outputs, axis=1, keepdims=True)
    if isinstance(first.link, Margin):
        return "score", outputs
    return "rate" if first.link.exposure else "prediction", first.link.prediction(outputs)
