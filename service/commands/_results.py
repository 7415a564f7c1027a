"""`report`, `runs` and `show`: reading results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gpq.engine._errors import GpqError, InputError
from gpq.service._records import StoredRun
from gpq.service.reports._choices import EXPORT_FORMATS
from gpq.service.store._sources import source_of_run
from gpq.service.store._store import Store

from ._outputs import check_replaceable


@dataclass(frozen=True, kw_only=True)
class Reported:
    runs: int
    done: int
    figures: int  # that were saved


def report(
    name: str | None,
    write: Callable[[str], None],
    *,
    format: str,
    test: str,
    correction: str,
    datasets: Sequence[str],
    methods: Sequence[str],
    metrics: Sequence[str],
    figures: Path | None,
    figure_format: str,
    db: str | None,
) -> Reported:
    """`write` gets the text before the figures are saved, which is slow and may fail."""
    from gpq.service.jobs._predictions import PredictionReader
    from gpq.service.reports.figures._drawing import save_figures
    from gpq.service.reports.formats._formats import render
    from gpq.service.reports.sections._layout import lay_out
    from gpq.service.reports.statistics._overview import check_measures
    from gpq.service.reports.statistics._report import build_report
    from gpq.service.reports.statistics._runs import select_runs

    with Store(db) as store:
        name = store.experiment_name(name)
        rows = select_runs(store.runs(name), datasets, methods)
        built = build_report(
            name, rows, store.run, PredictionReader(store), test=test, correction=correction
        )
        check_measures(metrics, built.datasets)
        built = replace(built, metrics=metrics)
        write(render(built, format) + "\n")
        check = partial(check_replaceable, store=store, option="--figures")
        try:
            saved = save_figures(lay_out(built), figures, figure_format, check) if figures else []
        except OSError as error:
            raise InputError(
                f"Cannot write in {figures}: {error.strerror}. Give --figures another folder."
            ) from error
    return Reported(runs=built.statuses.total(), done=built.statuses["done"], figures=len(saved))


def runs(name: str | None, *, format: str, db: str | None) -> str:
    from gpq.service.reports.formats._listing import render_runs
    from gpq.service.reports.statistics._runs import with_folds

    with Store(db) as store:
        return render_runs(with_folds(store.runs(store.experiment_name(name)), store.run), format)


def show(run: int, *, format: str, size: int | None, db: str | None) -> str:
    with Store(db) as store:
        return shown_run(store, run, format, size)


def workbook(run: int, *, size: int | None, db: str | None) -> bytes:
    from gpq.service.exports._formats import export_workbook

    with Store(db) as store:
        return export_workbook(_as_used(store, run, size))


def shown_run(store: Store, run: int, format: str, size: int | None = None) -> str:
    from gpq.service.jobs._coefficients import coefficients_of
    from gpq.service.models._sizes import with_size
    from gpq.service.reports.formats._model_view import render_run

    if format in ("python", *EXPORT_FORMATS):
        return render_run(_as_used(store, run, size), format)
    stored = with_size(store.run(run), size)
    try:
        terms = coefficients_of(stored, store.snapshot)
    except GpqError:  # the model can be shown even if its data or its split cannot be read
        terms = None
    return render_run(stored, format, terms)


def _as_used(store: Store, run: int, size: int | None) -> StoredRun:
    """With all that `predict` knows of the training file."""
    from gpq.service.jobs._restoring import with_training_facts
    from gpq.service.models._sizes import with_size

    stored = with_size(store.run(run), size)
    return with_training_facts(stored, source_of_run(store, run), store.snapshot)
