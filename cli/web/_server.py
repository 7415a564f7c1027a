"""The web server, with the checks and headers that keep patients' data on this machine."""

import logging
import re
import secrets
import signal
import socket
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flask import Flask, Response, render_template, request
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from gpq.cli._output import echo
from gpq.cli.web._pages import Site, pages
from gpq.engine._errors import GpqError, InputError
from gpq.service._process import collect_as_usual, describe_error
from gpq.service._text import printable
from gpq.service.store._database import DatabaseError

# Another site can point its own name at 127.0.0.1. The port is free, as a tunnel may change it.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src "
        "'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_THREADS = 8  # some may be waiting for a report


def run_server(site: Site, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Until Ctrl-C or SIGTERM. `announce` gets the address."""
    token = secrets.token_urlsafe(24)
    server = create_server(_app(site, token), sockets=[listener], threads=_THREADS)
    logging.getLogger("waitress").setLevel(logging.CRITICAL)
    warnings.simplefilter("ignore")  # those of figures, which would only fill the terminal
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    collect_as_usual()
    try:
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}")
        server.run()
    finally:
        site.reports.close()


def _app(site: Site, token: str) -> Flask:
    """The token is in every link. A cookie would also go to the other ports of this host."""
    folder = str(Path(__file__).absolute().parent)  # Flask cannot find it in an editable install
    app = Flask(__package__, root_path=folder, instance_path=folder)
    app.config["SITE"] = site
    app.jinja_options = {"finalize": _as_text, "trim_blocks": True, "lstrip_blocks": True}
    app.register_blueprint(pages)
    app.url_defaults(lambda _endpoint, values: values.setdefault("token", token))
    app.context_processor(lambda: {"token": token, "database": site.label})

    @app.before_request
    def admit() -> Response | None:
        if not _LOOPBACK.fullmatch(request.headers.get("Host", "")):
            return _refusal(400, "This page answers only at 127.0.0.1 or localhost.")
        if not secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
            return _refusal(403, "Open the address that `gpq serve` printed. It is new each time.")
        if request.method not in ("GET", "HEAD"):
            return _refusal(405, "This page is read-only.", Allow="GET, HEAD")
        if any("\0" in value for value in request.args.values()):
            return _refusal(400, "The address has a null character.")
        return None

    @app.after_request
    def protect(response: Response) -> Response:
        own_policy = response.headers.get("Content-Security-Policy")
        response.headers.update(_HEADERS)
        if own_policy:
            response.headers["Content-Security-Policy"] = own_policy
        return response

    @app.errorhandler(Exception)
    def explain(error: Exception) -> tuple[str, int]:
        if isinstance(error, HTTPException):
            status, title, text = error.code or 400, error.name, error.description
        elif isinstance(error, InputError):
            status, title, text = 404, "Nothing to show", str(error)
        elif isinstance(error, DatabaseError):
            status, title, text = 503, "The database cannot be read", str(error)
        else:
            status, title, text = 500, "This page cannot be shown", describe_error(error)
            if not isinstance(error, GpqError):
                echo(f"Error: {request.path}: {text}", err=True)
        return render_template("message.html", title=title, text=text, waits=status == 503), status

    return app


def _refusal(status: int, text: str, **headers: str) -> Response:
    """Plain text, as a page's links would give the token away."""
    return Response(text + "\n", status, headers, mimetype="text/plain")


def _as_text(value: Any) -> Any:
    """Spells out control characters, such as those that reverse the text around them."""
    return printable(value) if type(value) is str else value
