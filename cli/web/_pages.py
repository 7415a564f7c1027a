"""The pages: each reads its address, calls the service and fills a template."""

import base64
import hashlib
import re
import threading
import time
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any

from flask import Blueprint, Response, abort, current_app, render_template, request, url_for
from markupsafe import Markup

from gpq.cli._output import STATUSES, describe_failures, note
from gpq.cli._results import written_run
from gpq.cli._status import describe_stop, describe_work
from gpq.cli.web._plot import axes_of
from gpq.cli.web._reports import Reports
from gpq.engine._errors import InputError
from gpq.service._text import printable
from gpq.service.reports._run import run_section
from gpq.service.reports._run_view import run_view
from gpq.service.reports.formats._html import html_body, style_sheet
from gpq.service.reports.formats._rendering import run_columns, with_folds
from gpq.service.store._browsing import (
    PAGE_ROWS,
    SORTABLE,
    ReadOnlyStores,
    RunQuery,
    choices_of,
    page_of_runs,
    report_stamp,
)
from gpq.service.store._database import Location
from gpq.service.store._progress import progress, running_runs
from gpq.service.store._store import Store

pages = Blueprint("pages", __name__)
# By a download's suffix: the format of `gpq show`, and its name on the page.
_DOWNLOADS = {
    "py": ("python", "Python"),
    "R": ("r", "R"),
    "sql": ("sql", "SQL"),
    "xlsx": ("xlsx", "Excel"),
    "html": ("html", "Calculator"),
    "tex": ("latex", "LaTeX"),
    "json": ("json", "JSON"),
    "csv": ("csv", "Weights as CSV"),
}
_LONG_NUMBER = re.compile(r"(?<![\w.])(0\.0*+\d{4}|[1-9]\.\d{3}|\d{2,}\.\d{2})\d{2,}")
_DRAWING = threading.Lock()  # Matplotlib's settings are the whole process's


class Site:
    """What the pages of one server share."""

    def __init__(self, location: Location, label: str, has_broker: bool) -> None:
        self.label, self.has_broker = label, has_broker
        self.stores = ReadOnlyStores(location, note, time.time())
        self.reports = Reports(location)


def _site() -> Site:
    return current_app.config["SITE"]


def _store() -> AbstractContextManager[Store]:
    return _site().stores.opened()


def _number(key: str) -> int | None:
    if (text := request.args.get(key)) and not re.fullmatch(r"[0-9]{1,9}", text):
        abort(400, f"In the address, `{key}` must be a whole number.")
    return int(text) if text else None


@pages.app_template_global()
def changed(**changes: Any) -> str:
    """This page's address with other parameters."""
    own = "name", "dataset", "method", "status", "text", "sort", "order", "page"
    values: dict[str, Any] = {key: request.args.get(key) or None for key in own} | changes
    return url_for(request.endpoint or "", **values)


@pages.app_template_filter()
def with_code(text: str) -> Markup:
    """A message, with its `commands` set as code."""
    parts = re.split(r"`([^`]*)`", printable(text))
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if at % 2 else part for at, part in enumerate(parts))


@pages.app_template_filter()
def abridged(formula: str) -> str:
    """Digits are left out and not rounded, as rounding can change what a formula gives."""
    return _LONG_NUMBER.sub(r"\1…", formula)


def _state(store: Store, name: str) -> dict[str, Any]:
    state, is_version = progress(store, name), store.is_version(name)
    work = describe_work(store, name, state, _site().has_broker) if state.pending else []
    work += describe_stop(store, name, state)
    return {
        "name": name,
        "total": state.total,
        "counts": {status: state.counts[status] for status in STATUSES},
        "lines": work + ["This is an earlier version of an experiment."] * is_version,
        "failures": describe_failures(store, name, state, can_retry=not is_version),
    }


@pages.get("/")
def experiments() -> str:
    try:
        with _store() as store:
            found = list(store.experiments().items())
            page = max(1, min(_number("page") or 1, -(-len(found) // PAGE_ROWS)))
            listed = [
                _state(store, name) | {"submitted": submitted.astimezone()}
                for name, submitted in found[(page - 1) * PAGE_ROWS :][:PAGE_ROWS]
            ]
    except InputError:
        return render_template("empty.html")
    paging = page, PAGE_ROWS, len(found)
    return render_template("experiments.html", experiments=listed, paging=paging)


@pages.get("/experiment")
def experiment() -> str:
    """Its name is a parameter, since a browser would resolve a name such as `..` in a path."""
    texts = {key: request.args.get(key, "") for key in ("dataset", "method", "status", "text")}
    sort, descending = request.args.get("sort", ""), request.args.get("order") == "desc"
    if sort and not SORTABLE.fullmatch(sort):
        abort(400, f"The runs cannot be sorted by {sort!r}. Click on a column's heading.")
    query = RunQuery(**texts, sort=sort, descending=descending, page=_number("page") or 1)
    with _store() as store:
        name = store.experiment_name(request.args.get("name"))
        choices = choices_of(store, name)
        # The examples keep the columns the same on every page.
        examples = [row for row in choices.examples if query.dataset in ("", row.dataset)]
        found = page_of_runs(store, name, query)
        return render_template(
            "runs.html",
            state=_state(store, name),
            searches=[search for search in running_runs(store, name) if search.formula],
            query=asdict(query),
            choices={"dataset": choices.datasets, "method": choices.methods, "status": STATUSES},
            rows=found.rows,
            columns=run_columns([*with_folds(store, found.rows), *examples]),
            sortable=SORTABLE,
            paging=(found.page, PAGE_ROWS, found.total),
        )


@pages.get("/report")
def report() -> tuple[str, int]:
    with _store() as store:
        name = store.experiment_name(request.args.get("name"))
        stamp = report_stamp(store, name)
    job = _site().reports.get(name, stamp)
    body = job and Markup(job.body.result())
    with _store() as store:
        state = _state(store, name)
    is_stale = job and job.stamp != stamp
    page = render_template("report.html", state=state, job=job, body=body, is_stale=is_stale)
    return page, 200 if job else 202


@pages.get("/run/<int:id>")
def run(id: int) -> str:
    with _store() as store:
        if (stored := store.run(id)).result is None:
            provenance = Markup(html_body(run_section(store, stored).blocks[-1:]))
            under_way = running_runs(store, stored.places[0][0]) if stored.places else []
            search = next((found for found in under_way if found.id == id), None)
            return render_template(
                "unfinished.html", run=stored, search=search, provenance=provenance
            )
        view = run_view(store, stored, _number("size"))
        with _DRAWING:
            summary, details = (Markup(html_body(part)) for part in (view.summary, view.details))
    suffixes = ["csv", "json"] if stored.spec.kind == "plan" else ["json"]
    suffixes = [s for s in _DOWNLOADS if s != "csv"] if view.has_formula else suffixes
    if own := view.own_exports:
        suffixes = [s for s, (name, _) in _DOWNLOADS.items() if name in (*own, "latex", "json")]
    scores = [score for point in view.front for score in (point.train, point.test)]
    return render_template(
        "run.html",
        run=stored,
        view=view,
        size=next((p.size for p in view.front if p.is_shown and view.is_picked), None),
        axes=view.front and axes_of([p.size for p in view.front], scores, view.is_ratio),
        summary=summary,
        details=details,
        downloads={suffix: _DOWNLOADS[suffix][1] for suffix in suffixes},
    )


@pages.get("/run/<int:id>/calculator")
def calculator(id: int) -> Response:
    """The exported page, under a policy that allows only its own script and style."""
    with _store() as store:
        page = str(written_run(store, id, "html", _number("size")))
    policy = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
    for tag, content in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL):
        digest = base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()
        policy += f"; {tag}-src 'sha256-{digest}'"
    return Response(page, headers={"Content-Security-Policy": policy})


@pages.get("/run/<int:id>/model.<suffix>")
def download(id: int, suffix: str) -> Response:
    if suffix not in _DOWNLOADS:
        abort(404)
    with _store() as store:
        content = written_run(store, id, _DOWNLOADS[suffix][0], size := _number("size"))
    name = f"run-{id}" + f"-size-{size}" * (size is not None) + f".{suffix}"
    headers = {"Content-Disposition": f"attachment; filename={name}"}
    return Response(content, headers=headers, mimetype="application/octet-stream")


@pages.get("/report.css")
def report_style() -> Response:
    return Response(style_sheet(), mimetype="text/css")
