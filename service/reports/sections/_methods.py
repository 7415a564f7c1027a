"""A methods paragraph for a paper. Each sentence is written only if the runs bear it out."""

from collections.abc import Iterator

from gpq.service.reports._document import Block, Note, counted, some
from gpq.service.reports.sections._analysed import (
    assumptions,
    drop_reasons,
    imputed,
    outcome_text,
    scheme_text,
    settings,
    software,
)
from gpq.service.reports.sections._estimates import pooled_labels
from gpq.service.reports.statistics._study import Analysis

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
    "fixed": "The 95% intervals come from resampling that cohort, with the models held fixed.",
}
_TESTS = {
    "rank_sum_p": "the rank-sum test",
    "corrected_t_p": "the corrected resampled t-test",
    "resampled_t_p": "a paired test on the same resamples",
}


def methods_blocks(study: Analysis, correction: str) -> Iterator[Block]:
    sentences = [*_data(study), *_models(study), *_validation(study, correction)]
    seed = f", with the seed {study.grid.seed}" * (study.grid.seed is not None)
    yield Note(" ".join([*sentences, f"The analysis used {software(study)}{seed}."]))
    items = some(list(_items(study)), " and", 10)
    yield Note(
        f"This report gives material for the TRIPOD+AI items {items}. "
        "For item 22, the full model, run `gpq fit GRID`. The rest is yours to write, such as the "
        "source of the data, who was eligible, and any analyses that you tried before this one."
    )


def _data(study: Analysis) -> Iterator[str]:
    table, source, cohort = study.training, study.source, study.cohort
    yield f"We analysed {counted(len(table), 'row')}. The outcome was {outcome_text(table)}."
    if table.horizon:
        yield f"Risks were predicted for the time {table.horizon:g}."
    names = [column.name for column in table.features]
    listed = f": {some(names, ' and', 12)}" * (len(names) <= 12)
    yield f"We considered {counted(len(names), 'candidate predictor')}{listed}."
    if source and (lost := source.n_lost):
        reasons = drop_reasons(table, source)
        yield f"We had left out {lost:,} of {source.n_rows:,} rows for {reasons}."
    if source and cohort and (lost := source.n_test_lost):
        yield f"We left out {counted(lost, 'external row')} for {drop_reasons(table, source)}."
    if imputed(study.table):
        yield (
            "Missing predictors were replaced by the median or the commonest category of the "
            "training rows (single imputation)."
        )
    if weights := table.roles.get("weights"):
        yield f"Fits and scores were weighted by {weights.name}."
    if sigma := table.roles.get("sigma"):
        yield f"The error bars in {sigma.name} weighted the fits of the methods that take weights."
    if exposure := table.roles.get("exposure"):
        yield f"The exposure was {exposure.name}."
    if size := study.sample_size:
        verdict = "meet" if size.rows >= size.needed else "fall short of"
        yield (
            f"The data {verdict} Riley's minimum of {size.needed:,} {size.unit}, which was "
            f"computed afterwards for {assumptions(size, table)}."
        )


def _models(study: Analysis) -> Iterator[str]:
    described = [
        text if text.startswith(f"{name} with ") else f"{name} ({text})"
        for name, text in settings(study).items()
    ]
    yield f"We fitted {some(described, ' and', 8)}."
    if any(run.spec.tune for run in study.runs):
        yield "Parameters under tune were chosen by cross-validation within the training rows."


def _validation(study: Analysis, correction: str) -> Iterator[str]:
    dataset, combining = study.dataset, study.dataset.split.combining
    if not (scored := [method for method in dataset.methods if method.estimate]):
        yield "The models were not validated."
        return
    if study.cohort is not None:
        yield f"We tested the models on an external cohort of {counted(len(study.cohort), 'row')}."
    else:
        yield (
            f"We validated each method by {scheme_text(study)}. Every step of fitting was "
            "repeated on each set of training rows alone."
        )
    total = sum(method.statuses.total() for method in dataset.methods)
    if lacking := total - sum(method.statuses["done"] for method in dataset.methods):
        yield f"Of {total:,} runs, {lacking:,} failed or were not finished, and were left out."
    labels = [metric.label for metric in (dataset.score, *dataset.companions)]
    yield f"We measured {some(labels, ' and', 10)}."
    left_out = [m.name for m in scored if m.estimate and m.estimate.basis == "out-of-bag"]
    if len(left_out) < len(scored):
        yield _INTERVALS[combining]
    if pooled := pooled_labels(scored[0].estimates):
        yield f"For {pooled}, we pooled the test predictions within each repeat instead."
    if left_out:
        yield f"For {some(left_out, ' and')}, we give out-of-bag scores in place of corrected ones."
    if comparison := dataset.comparison:
        tests = " and ".join(words for key, words in _TESTS.items() if key in comparison.p_values)
        holm = ", with Holm's correction" * (correction == "holm" and len(comparison.methods) > 2)
        score = "out-of-bag " * (combining == "optimism") + dataset.score.compared_label
        yield f"Methods were compared on {score} by {tests}, two-sided at the 5% level{holm}."
    if study.source and study.subgroups:
        yield f"We also scored subgroups by {some(list(study.source.subgroups), ' and')}."


def _items(study: Analysis) -> Iterator[str]:
    is_validated = any(method.estimate for method in study.dataset.methods)
    yield from ["10 (sample size)"] * bool(study.sample_size)
    yield from ["11 (missing data)"] * bool(study.source)
    yield from ["12 (methods)", "20 (participants)", "21 (numbers and events)"]
    yield from ["23 (performance)"] * is_validated
