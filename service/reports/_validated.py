"""How a final model does on new rows: by its method's validation, or on a file of such rows."""

import shlex

from gpq.service._records import Json, StoredRun
from gpq.service.grid._plan import FinalFit
from gpq.service.models._reading import required_model
from gpq.service.outcomes import OUTCOMES
from gpq.service.reports._cautions import unsupported_text
from gpq.service.reports._document import Block, Caution, Note, Section, Table, counted, section
from gpq.service.reports._estimates import interval_text, pooled_labels, range_text, score_text
from gpq.service.reports._experiment import build_report
from gpq.service.reports._stability import final_stability, shapes_of, stability_of
from gpq.service.runs._evaluation import Evaluation
from gpq.service.runs._restoring import PredictionReader
from gpq.service.store._store import Store

_TITLE = "Validated scores"
_REPEATED = (
    "They are of the method, with every step repeated on each split, and estimate how this model "
    "does on new rows."
)
_BASES = {
    "mean": f"These are mean test scores. {_REPEATED}",
    "corrected": f"These scores are corrected for optimism by the bootstrap. {_REPEATED}",
    "out-of-bag": f"These are out-of-bag scores, which are a little pessimistic. {_REPEATED}",
    "pooled": f"These scores are pooled over the groups that were left out. {_REPEATED}",
    "out-of-fold": f"These are test scores. {_REPEATED}",
    "external": "These are the scores of this very model on the external cohort.",
}


def _not_validated(reason: str) -> list[Section]:
    return [Section(_TITLE, [Caution(f"There are none: {reason} The training scores flatter.")])]


def validation_sections(
    store: Store, run: StoredRun, final: FinalFit | None, grid: str
) -> list[Section]:
    """What the runs of the `grid` file say about `run`. `final` is None for the fit of a table."""
    if run.result is None or (final is None and run.result.facts.n_test):
        return []
    if final is None:
        return _not_validated("no rows were held out. `gpq init` writes a grid that does so.")
    submit, name = f"`gpq submit {shlex.quote(grid)}`", shlex.quote(final.experiment)
    place = final.dataset, final.method
    rows = [row for row in store.runs(final.experiment) if (row.dataset, row.method) == place]
    if not rows:
        return _not_validated(
            f"the grid has not been run with this method and dataset. Run {submit}."
        )
    if {store.run(row.id).spec.key for row in rows} != final.validating:
        return _not_validated(
            "the grid, its data or gpq's algorithm has changed since the grid was run, so the "
            f"stored scores are not those of this model. Run {submit} again."
        )
    n_done, predictions = sum(row.status == "done" for row in rows), PredictionReader(store)
    unfinished = (
        f"only {n_done:,} of the {len(rows):,} runs that validate it are done. "
        f"See `gpq status {name}`."
    )
    (dataset,) = build_report(final.experiment, rows, store.run, predictions).datasets
    (method,) = dataset.methods
    if method.estimate is None:
        return _not_validated(unfinished)
    basis = _BASES[method.estimate.basis]
    if pooled := pooled_labels(method.estimates):
        basis += f" The folds' predictions are pooled for {pooled}."
    cells = [[e.metric.label, interval_text(e.metric, e)] for e in method.estimates.values()]
    blocks: list[Block] = [
        Table(["metric", "estimate [95% interval]"], cells, "<<", on_screen=True),
        Caution(
            f"{basis} Quote them in place of the training scores. "
            f"For the details: gpq report {name}"
        ),
        *[Caution(f"Warning: {unfinished}")] * (n_done < len(rows)),
    ]
    sections = [Section(_TITLE, blocks)]
    if found := stability_of(method, predictions):
        terms, combining = shapes_of(required_model(run)), dataset.split.combining
        sections += section("Stability", final_stability(method.name, found, combining, terms))
    return sections


def evaluation_record(found: Evaluation) -> Json:
    predicted, observed = found.averages or (None, None)
    keys = "n", "n_events", "n_groups", "n_unsupported", "horizon"
    return {
        **{key: getattr(found, key) for key in keys},
        "probability_of": found.probability_of or None,
        "mean_predicted": predicted,
        "mean_observed": observed,
        "metrics": {
            name: {**vars(interval), "constant": found.constant[name]}
            for name, interval in found.metrics.items()
        },
    }


def evaluation_section(found: Evaluation, title: str) -> Section:
    outcome = OUTCOMES[found.task]
    by_name = {metric.name: metric for metric in (*outcome.metrics, *outcome.occasional)}
    metrics = [by_name[name] for name in found.metrics]
    rows = [
        [
            metric.label,
            score_text(metric, found.metrics[metric.name].value),
            range_text(metric, found.metrics[metric.name]),
            score_text(metric, found.constant[metric.name]),
        ]
        for metric in metrics
    ]
    scored = counted(found.n, "row")
    scored += "" if found.n_events is None else f" with {counted(found.n_events, 'event')}"
    scored += f", weighted by {found.weights!r}" if found.weights else ""
    scored += f". The horizon is {found.horizon:.10g}." if found.horizon else "."
    units = counted(found.n_groups, "group") if found.n_groups else "rows"
    notes = [
        f"The intervals come from resampling the {units}, with the model held fixed. The constant "
        "is the model without predictors, fitted on the same training rows. These are test scores "
        "only if none of these rows was used to fit the model.",
        " ".join(metric.meaning.partition(" Splits")[0] for metric in metrics if metric.meaning),
    ]
    if found.averages:
        spelling = "{:.1%}" if found.probability_of else "{:.4g}"
        predicted, observed = map(spelling.format, found.averages)
        mean = f"On average, {found.probability_of or 'the value'} is predicted as {predicted}"
        notes.insert(0, f"{mean}, against {observed} observed.")
    if found.n_unsupported:
        notes.append(f"The scores include {unsupported_text(found.n_unsupported, 'row')}.")
    if any(ends.low == ends.high for ends in found.metrics.values()):
        notes.append(
            "An interval of no width means that these rows are too few to show the spread."
        )
    table = Table(["metric", "score", "95% interval", "constant"], rows, "<>>>")
    return Section(title, [Note(scored), table, *map(Note, notes)])
