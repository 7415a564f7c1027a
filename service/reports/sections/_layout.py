"""A report as a document: which tables it has, and the words around them."""

import statistics
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter

from gpq.service.models._reading import formulas_of, meaning_of, patterns_of, required_model
from gpq.service.reports._document import (
    Answer,
    Block,
    Equation,
    Note,
    Section,
    Table,
    counted,
    number,
    some,
)
from gpq.service.reports.figures._effects import effect_figures
from gpq.service.reports.figures._plots import dataset_figures
from gpq.service.reports.figures._validation import validation_figures
from gpq.service.reports.sections._analysed import analysed_blocks
from gpq.service.reports.sections._brief import brief_blocks
from gpq.service.reports.sections._cautions import method_cautions
from gpq.service.reports.sections._choosing import choice_notes
from gpq.service.reports.sections._cohort import cohort_blocks
from gpq.service.reports.sections._construction import step_blocks
from gpq.service.reports.sections._effects import effect_blocks, predictor_blocks
from gpq.service.reports.sections._estimates import score_text
from gpq.service.reports.sections._groups import group_blocks
from gpq.service.reports.sections._headline import headline
from gpq.service.reports.sections._laws import constants_of, constants_table, unit_note
from gpq.service.reports.sections._legend import legend
from gpq.service.reports.sections._matching import PAIRS_FLATTER, matching_blocks
from gpq.service.reports.sections._methods import methods_blocks
from gpq.service.reports.sections._overview import overview_sections
from gpq.service.reports.sections._plans import case_blocks
from gpq.service.reports.sections._scores import score_blocks
from gpq.service.reports.sections._stability import stability_blocks
from gpq.service.reports.sections._subgroups import subgroup_blocks
from gpq.service.reports.sections._terms import pattern_blocks, pattern_use_blocks, reading_notes
from gpq.service.reports.statistics._comparison import SIGNS, Comparison
from gpq.service.reports.statistics._method import MethodReport
from gpq.service.reports.statistics._report import (
    DatasetReport,
    Failures,
    Report,
    UnscoredReport,
)
from gpq.service.reports.statistics._study import Analysis, study_of

# A matrix of more methods does not fit a terminal. The JSON has them all.
_MOST_IN_DETAIL = 16
_MOST_LISTED = 5
_NAMED_MATRIX_WIDTH = 80
_STANDING = attrgetter("standing")


def lay_out(report: Report, brief: bool = False) -> Section:
    """If `brief`, many datasets get only the tables across them."""
    many = report.has_many_datasets
    blocks: list[Block] = [Note(_progress(report.statuses))]
    across = list(overview_sections(report, brief))
    unscored = [Section(part.name, list(_unscored(part, report))) for part in report.unscored]
    title = f"Experiment {report.name}"
    if many and brief:
        return Section(title, [*blocks, *across, *brief_blocks(report), *unscored])
    own = [Section(part.name, list(_dataset(part, report)), many) for part in report.datasets]
    blocks += [*across, *own, *unscored] if many or report.metrics else [*own, *unscored, *across]
    if report.statuses["done"] and report.datasets:
        notes = [Note(text) for text in legend(report)]
        blocks.append(Section("How to read this", notes, folded=True))
    return Section(title, blocks)


def _progress(statuses: Counter[str]) -> str:
    runs = counted(statuses.total(), "run")
    if statuses["done"] == statuses.total():
        return f"{runs}, all done." if statuses else "No runs."
    order = ("done", "failed", "cancelled", "running", "queued")
    counts = ", ".join(f"{statuses[status]:,} {status}" for status in order if statuses[status])
    return f"{runs}: {counts}. Scores and tests cover only the runs that are done."


def _unscored(part: UnscoredReport, report: Report) -> Iterator[Block]:
    if part.kind == "plan":
        yield from case_blocks(part.name, part.rows, report.load_run)
    elif values := sorted(row.metrics["distance"] for row in part.rows if row.status == "done"):
        low, middle, high = map(number, (values[0], statistics.median(values), values[-1]))
        yield Answer(
            f"{counted(len(values), 'distance')}, from {low} to {high}, with a median of {middle}."
        )
    yield from _causes(part.failures)


def _dataset(dataset: DatasetReport, report: Report) -> Iterator[Block]:
    methods = dataset.methods
    if len(methods) > _MOST_IN_DETAIL:
        methods = sorted(methods, key=_STANDING, reverse=True)
    leaders = methods[:_MOST_IN_DETAIL]

    yield Answer(headline(dataset))
    if study := study_of(report, dataset):
        yield Section("What was analysed", list(analysed_blocks(study)))
        if not study.table.pairing:
            yield Section("Characteristics of the rows", list(cohort_blocks(study)), folded=True)
    yield Section("Scores", list(_scores(dataset, methods)))
    yield from _comparisons(dataset, leaders)
    if study and (subgroups := list(subgroup_blocks(study))):
        yield Section("Subgroups", subgroups)
    yield from _models(dataset, leaders)
    if study and study.stability:
        yield Section("Stability", list(stability_blocks(study.stability, dataset.split.combining)))
    checks = [*validation_figures(study), *effect_figures(study)] if study else []
    others = list(dataset_figures(dataset, leaders, report.predictions, _drawn(study)))
    if checks:
        yield Section("Predictions and effects", checks)
    if others:
        yield Section("Further figures" if checks else "Figures", others, folded=bool(checks))
    if study and not study.table.pairing:
        blocks = list(methods_blocks(study, report.correction))
        yield Section("Methods, for a paper", blocks, folded=True)


def _drawn(study: Analysis | None) -> Collection[str]:
    """More than two classes have only the ROC curves of the median run."""
    return () if study is None or len(study.table.target.levels) > 2 else study.tested


def _scores(dataset: DatasetReport, methods: Sequence[MethodReport]) -> Iterator[Block]:
    if dataset.splits_pairs:
        yield Note(PAIRS_FLATTER)
    if len(methods) > _MOST_IN_DETAIL:
        yield Note(
            f"The {len(methods):,} methods are sorted by mean score. The matrix and the formulas "
            f"show the first {_MOST_IN_DETAIL}; the tests cover all, and --format json lists them."
        )
    yield from score_blocks(dataset, methods)
    yield from method_cautions(methods)
    yield from choice_notes(methods)
    if stuck := [f"{m.name} ({m.not_converged})" for m in methods if m.not_converged]:
        yield Note(f"The solver did not converge in some runs, which still count: {some(stuck)}.")


def _comparisons(dataset: DatasetReport, leaders: Sequence[MethodReport]) -> Iterator[Block]:
    if gaps := list(_gaps(dataset)):
        yield Section("Missing and non-finite scores", gaps)
    label, combining = dataset.score.label, dataset.split.combining
    if groups := list(group_blocks(dataset, leaders)):
        yield Section(f"Test {label} of each group", groups)
    if dataset.comparison:
        title = f"{'Out-of-bag' if combining == 'optimism' else 'Test'} {label}, row against column"
        yield Section(title, list(_significance(dataset, dataset.comparison, leaders)))
        if added := list(
            predictor_blocks(dataset.comparison, leaders, dataset.score.compared_label)
        ):
            yield Section("What predictors add", added)
    if matching := {method.name: method.matching for method in leaders if method.matching}:
        yield Section("Matching held-out patients", list(matching_blocks(matching)))


def _models(dataset: DatasetReport, leaders: Sequence[MethodReport]) -> Iterator[Block]:
    label, combining = dataset.score.label, dataset.split.combining
    if formulas := list(_formulas(dataset, [m for m in leaders if not m.n_features])):
        is_final = combining == "fixed" or all(m.final_run for m in leaders if m.median_run)
        yield Section("Formulas fitted on all rows" if is_final else "Median formulas", formulas)
    patterns = {m.name: (m.patterns, m.statuses["done"]) for m in leaders if m.patterns is not None}
    if patterns:
        yield Section("How often each pattern was chosen", list(pattern_use_blocks(patterns)))
    if steps := {method.name: method.steps for method in leaders if method.steps}:
        blocks = list(step_blocks(dataset.name, label, steps))
        yield Section(f"Test {label} by number of constructed features", blocks)
    if features := list(_formulas(dataset, [m for m in leaders if m.n_features])):
        run = "fit on all rows" if combining == "optimism" else "median run"
        yield Section(f"First feature of the {run}", features)


def _gaps(dataset: DatasetReport) -> Iterator[Block]:
    counts = [
        (
            method.name,
            method.statuses["failed"],
            method.non_finite,
            method.statuses["cancelled"],
            method.statuses["queued"] + method.statuses["running"],
        )
        for method in dataset.methods
    ]
    affected = sorted((row for row in counts if any(row[1:])), key=lambda r: r[1:], reverse=True)
    if not affected:
        return
    rows = [list(map(str, row)) for row in affected[:_MOST_IN_DETAIL]]
    if rest := [row[1:] for row in affected[_MOST_IN_DETAIL:]]:
        totals = (str(sum(column)) for column in zip(*rest, strict=True))
        rows.append([counted(len(rest), "other method"), *totals])
    yield Table(["method", "failed", "non-finite", "cancelled", "unfinished"], rows, "<>>>>")

    if any(method.non_finite for method in dataset.methods):
        yield Note(
            "A non-finite score, as from a formula that is undefined on a test row, is kept and "
            "counts as the worst."
        )
    yield from _causes(dataset.failures)


def _causes(failures: Failures) -> Iterator[Block]:
    causes = sorted(failures.items(), key=lambda item: -len(item[1]))
    for cause, ids in causes[:_MOST_LISTED]:
        yield Note(f"{counted(len(ids), 'run')} failed ({some(ids)}): {cause[:300]}")
    if len(causes) > _MOST_LISTED:
        others = counted(len(causes) - _MOST_LISTED, "other cause")
        yield Note(f"For {others}, see gpq runs --format csv.")


def _significance(
    dataset: DatasetReport, comparison: Comparison, methods: Sequence[MethodReport]
) -> Iterator[Block]:
    position = {name: index for index, name in enumerate(comparison.methods)}
    names = [method.name for method in methods if method.name in position]
    cells = [
        ["." if a == b else SIGNS[comparison.verdicts[position[a], position[b]]] for b in names]
        for a in names
    ]
    header = labels = names
    if max(map(len, names)) + sum(len(name) + 2 for name in names) > _NAMED_MATRIX_WIDTH:
        header = [str(index + 1) for index in range(len(names))]
        labels = [f"{index}: {name}" for index, name in zip(header, names, strict=True)]
    rows = [[label, *row] for label, row in zip(labels, cells, strict=True)]
    yield Table(["", *header], rows, "<" + "^" * len(names))
    ranked = [m.name for m in sorted(methods, key=_STANDING, reverse=True) if m.name in position]
    yield from effect_blocks(comparison, ranked, dataset.score.compared_label)

    if comparison.floored:
        floor, label = f"{comparison.floor:g}", dataset.score.compared_label
        yield Note(
            f"Differences and the t-test need finite scores, so test {label} "
            f"was floored at {floor} for them: this raised {counted(comparison.floored, 'score')}."
        )


def _formulas(dataset: DatasetReport, methods: Sequence[MethodReport]) -> Iterator[Block]:
    for method in methods:
        run = method.final_run or method.median_run
        if run and run.rounded_formula:
            # The run's own score, as `gpq runs` lists it, and not that by which folds are ranked.
            stored = run.run.result.metrics if run.run.result and not method.n_features else {}
            value = stored.get(f"{run.part}_{dataset.score.name}") or run.score
            score = f"{run.part} {dataset.score.label} {score_text(dataset.score, value)}"
            caption = f"{method.name}: run {run.id}, {score}, size {run.size}"
            if method.n_features:
                features = counted(method.n_features, "feature")
                caption = f"{method.name}: run {run.id}, {score} with {features}"
            if patterns := patterns_of(run.run):
                yield from [Note(caption + meaning_of(run.run)), *pattern_blocks(patterns)]
                continue
            frame = required_model(run.run).frame
            formulas = [run.expression] if run.expression else formulas_of(run.run)
            if formulas[1:]:
                yield Note(f"{caption} in all")
                caption = method.name
            for (meaning, _), formula in zip(frame.link.outputs, formulas, strict=True):
                text, left = formula.text(), None if method.n_features else frame.left
                yield Equation(caption + meaning, text, formula.aliases, formula=formula, left=left)
            yield from unit_note(run.run)
            if constants := constants_of(run.run):
                yield constants_table(run.run, constants)
            yield from reading_notes(frame, formulas)
