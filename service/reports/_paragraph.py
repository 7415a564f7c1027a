"""The methods paragraph, for a paper."""

from collections.abc import Iterator

from gpq.service._splits import SingleSplit
from gpq.service._text import counted, some
from gpq.service.models._reading import required_model
from gpq.service.outcomes._hazards import CauseHazards
from gpq.service.reports._analysed import (
    drop_reasons,
    grid_of,
    imputed_text,
    outcome_text,
    scheme_text,
    settings_of,
    software_text,
    subjects_text,
)
from gpq.service.reports._analysis import DatasetAnalysis, Part
from gpq.service.reports._document import Block, Note, Section
from gpq.service.reports._estimates import pooled_labels
from gpq.service.reports._follow_up import (
    follow_up_sentences,
)
from gpq.service.reports._sample_size import assumptions, sample_size_of
from gpq.service.runs._table import pooling_of

_INTERVALS = {
    "mean": (
        "Scores are means over the test sets. Their 95% intervals allow for the overlap of the "
        "training sets (Nadeau and Bengio)."
    ),
    "optimism": (
        "The scores of the fit on all rows were corrected for optimism, with 95% intervals from "
        "the spread over the samples."
    ),
    "pooled": "The groups' scores were pooled by random effects, with 95% intervals.",
    "fixed": "The 95% intervals come from resampling that cohort, without fitting again.",
}
_BY_REGRESSION = "by regression on the model's other predictors, without the outcome"
_TESTS = {
    "rank_sum": "the rank-sum test",
    "corrected_t": "the corrected resampled t-test",
    "resampled_t": "a paired test on the same resamples",
}


def _paragraph(analysis: DatasetAnalysis) -> Iterator[Block]:
    """Each sentence is written only if the runs bear it out."""
    if analysis.table.pairing:
        return
    sentences = [*data_sentences(analysis), *_models(analysis), *validation_sentences(analysis)]
    sentences.append(software_sentence(analysis))
    items = ["10 (sample size)"] * bool(sample_size_of(analysis))
    items += ["11 (missing data)"] * bool(analysis.source)
    items += ["12 (methods)", "20 (participants)", "21 (numbers and events)"]
    items += ["23 (performance)"] * any(method.estimate for method in analysis.dataset.methods)
    rest = (
        f"This report gives material for the TRIPOD+AI items {some(items, ' and', 10)}. "
        "For item 22, the full model, run `gpq fit GRID --method NAME --full`. "
        "The rest is yours to write, such as the source of the data, who was eligible, and any "
        "analyses that you tried before this one."
    )
    yield Section("Methods, for a paper", [Note(" ".join(sentences)), Note(rest)], folded=True)


def software_sentence(analysis: DatasetAnalysis) -> str:
    grid = grid_of(analysis)
    seed = f", with the seed {grid.get('seed', 0)}" * bool(grid)
    return f"The analysis used {software_text(analysis)}{seed}."


def data_sentences(analysis: DatasetAnalysis) -> Iterator[str]:
    table, source, cohort = analysis.training, analysis.source, analysis.cohort
    yield f"We analysed {counted(len(table), 'row')}{subjects_text(table)}."
    yield f"The outcome was {outcome_text(table)}."
    if "event" in table.roles:
        links = (required_model(run).frame.link for run in analysis.runs.values())
        yield from follow_up_sentences(table, any(isinstance(k, CauseHazards) for k in links))
    names = [column.name for column in table.features]
    listed = f": {some(names, ' and', 12)}" * (len(names) <= 12)
    yield f"We considered {counted(len(names), 'candidate predictor')}{listed}."
    if source and (lost := source.n_lost):
        reasons = drop_reasons(table, source)
        yield f"We had left out {lost:,} of {source.n_rows:,} rows for {reasons}."
    if source and cohort and (lost := source.n_test_lost):
        yield f"We left out {counted(lost, 'external row')} for {drop_reasons(table, source)}."
    yield from _imputation(analysis) if imputed_text(analysis.table) else ()
    if weights := table.roles.get("weights"):
        yield f"Fits and scores were weighted by {weights.name}."
    if sigma := table.roles.get("sigma"):
        yield f"The error bars in {sigma.name} weighted the fits of the methods that take weights."
    if exposure := table.roles.get("exposure"):
        yield f"The exposure was {exposure.name}."
    if size := sample_size_of(analysis):
        verdict = "meet" if size.rows >= size.needed else "fall short of"
        yield (
            f"The data {verdict} Riley's minimum of {size.needed:,} {size.unit}, which was "
            f"computed afterwards for {assumptions(size, table)}."
        )


def _imputation(analysis: DatasetAnalysis) -> Iterator[str]:
    table = analysis.training
    if not table.imputes_multiply:
        yield (
            "Missing predictors were replaced by the median or the commonest category of the "
            "training rows (single imputation)."
        )
        return
    ways = {name: pooling_of(run.spec) for name, run in analysis.runs.items()}
    if pooled := [name for name, way in ways.items() if way]:
        outcome = (
            "the event and the Nelson–Aalen hazard" if "event" in table.roles else "the outcome"
        )
        only = f"For {some(pooled, ' and')}, missing" if len(pooled) < len(ways) else "Missing"
        yield (
            f"{only} predictors were imputed 5 to 20 times within each set of training rows, by "
            f"chained equations with predictive mean matching that included {outcome}."
        )
        if "stack" in ways.values():
            yield "One formula was chosen on the stacked copies."
        yield "Coefficients were fitted on each copy, and pooled by Rubin's rules."
        yield f"Gaps in test rows were filled {_BY_REGRESSION}."
    if others := [name for name in ways if name not in pooled]:
        yield f"For {some(others, ' and')}, gaps in all rows were filled once, {_BY_REGRESSION}."


def _models(analysis: DatasetAnalysis) -> Iterator[str]:
    described = [
        text if text.startswith(f"{name} with ") else f"{name} ({text})"
        for name, text in settings_of(analysis).items()
    ]
    yield f"We fitted {some(described, ' and', 8)}."
    if any(run.spec.tune for run in analysis.runs.values()):
        yield "Parameters under tune were chosen by cross-validation within the training rows."


def validation_sentences(analysis: DatasetAnalysis) -> Iterator[str]:
    dataset, combining = analysis.dataset, analysis.dataset.split.combining
    models, each = ("models", "each") if dataset.methods[1:] else ("model", "the")
    if not (scored := [method for method in dataset.methods if method.estimate]):
        yield f"We did not validate the {models}."
        return
    if (cohort := analysis.cohort) is not None:
        size = counted(len(cohort), "row") + subjects_text(cohort)
        yield f"We tested the {models} on an external cohort of {size}."
    elif isinstance(dataset.split, SingleSplit):
        yield "We scored the model on the test rows of one split, and did not validate it further."
        return
    else:
        yield (
            f"We validated {each} method by {scheme_text(analysis)}. Every step of fitting was "
            "repeated on each set of training rows alone."
        )
    total = sum(method.runs.total() for method in dataset.methods)
    if lacking := total - sum(method.runs["done"] for method in dataset.methods):
        yield f"Of {total:,} runs, {lacking:,} failed or were not finished, and were left out."
    labels = [metric.label for metric in dataset.metrics]
    yield f"We measured {some(labels, ' and', 10)}."
    if "competing" in analysis.table.roles and "subject" not in analysis.table.roles:
        yield "C was in Wolbers's form for competing events."
    left_out = [m.name for m in scored if m.estimate and m.estimate.basis == "out-of-bag"]
    if len(left_out) < len(scored):
        yield _INTERVALS[combining]
    if pooled := pooled_labels(scored[0].estimates):
        yield f"For {pooled}, we pooled the test predictions within each repeat instead."
    if left_out:
        yield f"For {some(left_out, ' and')}, we give out-of-bag scores in place of corrected ones."
    if comparison := dataset.comparison:
        tests = " and ".join(_TESTS[test] for test in comparison.tests)
        is_corrected = analysis.report.correction == "holm" and len(comparison.methods) > 2
        holm = ", with Holm's correction" * is_corrected
        score = "out-of-bag " * (combining == "optimism") + dataset.score.compared_label
        yield f"Methods were compared on {score} by {tests}, two-sided at the 5% level{holm}."
    if analysis.source and analysis.source.subgroups and analysis.tested:
        yield f"We also scored subgroups by {some(list(analysis.source.subgroups), ' and')}."


METHODS_PARAGRAPH = Part(_paragraph, needs_rows=True)
