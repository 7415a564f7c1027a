"""How much a method's model changes from one sample of rows to the next."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpq.service._records import Json
from gpq.service._text import counted, some
from gpq.service.models._model import ReadableModel, StoredModel, StoredPatterns, StoredPoints
from gpq.service.models._reading import required_model
from gpq.service.models._terms import split_terms
from gpq.service.outcomes._classification import Margin
from gpq.service.reports._analysis import DatasetAnalysis, Part, runs_with_predictions
from gpq.service.reports._document import Block, Note, Table, section
from gpq.service.reports._method import MethodReport
from gpq.service.runs._restoring import PredictionReader, Predictions

_MOST_RUNS = 200
_MOST_TERMS = _MOST_PREDICTORS = 12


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
    ids = [row.id for row in runs_with_predictions(method, predictions)[:_MOST_RUNS]]
    if len(ids) < 2:
        return None
    found = predictions.on_panel(ids)
    models = [required_model(run.run) for run in found]
    readable = [model for model in models if isinstance(model, ReadableModel)]
    many = {f.name for model in readable for f in model.frame.encoding.inputs if f.levels[2:]}
    forms = [frozenset(shapes_of(model, many)) for model in readable]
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


def shapes_of(model: StoredModel, many: Collection[str] = ()) -> list[str]:
    """Its terms, without their constants and the signs of those.

    Either of two categories is the same term. The inputs in `many` have more in other rows.
    """
    encoding = model.frame.encoding

    def name(column: int, own: str) -> str:
        (position, *_), level, _ = encoding.origin(column)
        feature = encoding.inputs[position]
        is_twofold = level is not None and len(feature.levels) == 2 and feature.name not in many
        return feature.name if is_twofold and not encoding.pairing else own

    if isinstance(model, StoredPatterns):
        shapes = [pattern.key for pattern in model.patterns.patterns]
    elif isinstance(model, StoredPoints):
        shapes = [f"an item on {name(at, encoding.names[at])}" for at, *_ in model.items]
    else:
        formulas = model.formulas if isinstance(model, ReadableModel) else ()
        terms = (term for formula in formulas for term in split_terms(formula).terms)
        shapes = [
            name(min(term.body._variables), term.shape)
            if term.body.size == 1
            else term.shape.replace("-#", "#").replace(" - #", " + #")
            for term in terms
        ]
        if model.extrapolates:  # a law's exponents are fitted too
            shapes = [re.sub(r"\*\*\d+\.\d+", "**#", shape) for shape in shapes]
    return list(dict.fromkeys(shapes))


def predictors_of(model: ReadableModel) -> list[str]:
    encoding = model.frame.encoding
    return [encoding.inputs[at].name for at in sorted(encoding.inputs_of(model.variables))]


def _counts(sets: Iterable[Iterable[str]]) -> dict[str, int]:
    return dict(Counter(name for names in sets for name in sorted(names)).most_common())


def _on_one_scale(found: Sequence[Predictions]) -> tuple[str, np.ndarray]:
    """Runs × rows."""
    first = found[0]
    if first.forecast.probability is not None:
        chances = np.array([run.forecast.probability for run in found])
        if chances.ndim == 2:
            return "probability", chances
        likeliest = chances.mean(axis=0).argmax(axis=1)
        return "probability", chances[:, np.arange(len(likeliest)), likeliest]
    outputs = np.array([run.forecast.output for run in found])
    if first.data.task == "survival":  # each run has a baseline of its own
        return "log hazard", outputs - np.nanmedian(outputs, axis=1, keepdims=True)
    if isinstance(first.link, Margin):
        return "score", outputs
    return "rate" if first.link.exposure else "prediction", first.link.prediction(outputs)


def _by_method(analysis: DatasetAnalysis) -> dict[str, Stability]:
    return analysis.of_examined(lambda method: stability_of(method, analysis.predictions))


def _records(analysis: DatasetAnalysis) -> Json:
    """It takes many runs to read, so with many datasets it is left to `--dataset`."""
    return {"stability": {} if analysis.report.has_many_datasets else _by_method(analysis)}


def _blocks(analysis: DatasetAnalysis) -> Iterator[Block]:
    if by_method := _by_method(analysis):
        yield from _summary(by_method, analysis.dataset.split.combining)
    for name, found in by_method.items():
        if found.forms and found.forms > 1:
            yield from _changes(name, found, name in analysis.featured)
            rows = [[term, f"{count}/{found.runs}"] for term, count in found.terms.items()]
            header = [f"commonest terms of {name} (# is a constant)", "runs"]
            yield Table(header, rows[:_MOST_TERMS], "<>")


def _summary(by_method: Mapping[str, Stability], combining: str) -> Iterator[Block]:
    rows = [
        [
            name,
            "-" if found.forms is None else f"{found.forms:,} in {found.runs:,}",
            found.scale,
            *map(_spread, (found.typical_row, found.unsteady_row, found.between_rows)),
        ]
        for name, found in by_method.items()
    ]
    header = ["method", "formulas", "spread of", "median row", "95th percentile", "between rows"]
    yield Table(header, rows, "<><>")
    yield Note(
        "Formulas count as different if their terms are. A row's spread is the standard deviation "
        "of its prediction over the runs, for the median row and for the 95th percentile. The "
        "spread between rows gives the scale."
        + " The splits share most training rows, so new samples would differ more; the bootstrap "
        "shows how much."
        * (combining != "optimism")
        + f" At most {_MOST_RUNS} runs are read."
        * any(found.runs == _MOST_RUNS for found in by_method.values())
    )


def final_stability(
    name: str, found: Stability, combining: str, terms: Sequence[str]
) -> Iterator[Block]:
    """`terms` are those of the fit on all rows."""
    yield from _summary({name: found}, combining)
    if terms and (found.forms != 1 or {*terms} != {*found.terms}):
        yield from _changes(name, found, on_screen=True)
        rows = [[term, f"{found.terms.get(term, 0)}/{found.runs}"] for term in terms]
        header = ["term of this model (# is a constant)", "runs that have it"]
        yield Table(header, rows, "<>", caption="How often the runs chose each term")


def _changes(name: str, found: Stability, on_screen: bool) -> Iterator[Block]:
    if found.changes_form:
        yield Note(
            f"Warning: the formula of {name} changes with the sample: its commonest set of terms "
            f"came up in {found.commonest_form} of {counted(found.runs, 'run')}. Its predictions "
            "may be steady all the same, but do not interpret a term that few runs have.",
            on_screen=on_screen,
        )
    if used := [f"{column} {count / found.runs:.0%}" for column, count in found.predictors.items()]:
        yield Note(
            f"The runs of {name} that use each predictor: {some(used, most=_MOST_PREDICTORS)}."
        )


def _spread(value: float) -> str:
    return f"{value:.3g}" if math.isfinite(value) else "non-finite"


STABILITY = Part(
    lambda analysis: section("Stability", _blocks(analysis)), needs_rows=True, records=_records
)
