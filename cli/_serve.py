"""The command that serves the read-only web page."""

import errno
import os
import socket

import click

from gpq.cli._options import broker_option, database_option, given_broker, open_store
from gpq.cli._output import echo
from gpq.engine._errors import InputError


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8765,
    show_default=True,
    metavar="P",
    help="The port on 127.0.0.1. 0 takes a free one.",
)
@click.option("--in-container", is_flag=True, hidden=True)  # for docker-compose.yml
@database_option
@broker_option
def serve(port: int, in_container: bool) -> None:
    """Show the experiments, reports and runs in a browser.

    The page changes nothing, and only this machine can reach it. The address that is printed has
    a token, which is new at each start: whoever has it can read the page. Ctrl-C ends it.

    \b
    Example:
      gpq serve --port 8000
    """
    if in_container and os.environ.get("GPQ_IMAGE") != "1":  # the Dockerfile sets it
        raise InputError(
            "--in-container listens on every network, so it works only in gpq's Docker image. To "
            f"reach the page from elsewhere, use a tunnel: ssh -L {port}:127.0.0.1:{port} HOST"
        )
    with open_store() as store:  # checks the URL, and does not connect
        label = store.database.label
    try:
        listener = socket.create_server(("0.0.0.0" if in_container else "127.0.0.1", port))
    except OSError as error:
        problem = "is in use" if error.errno == errno.EADDRINUSE else "cannot be used"
        raise InputError(
            f"Port {port} {problem}. Give --port another number, or 0 for any free port."
        ) from None

    from gpq.cli.web._pages import Site
    from gpq.cli.web._server import run_server
    from gpq.service.workers._broker import broker_url

    def announce(address: str) -> None:
        echo(address)  # click flushes it
        echo(f"Serving {label}, read-only. Keep the address to yourself. Ctrl-C stops.", err=True)

    location = click.get_current_context().meta.get("gpq.db")
    with listener:
        run_server(Site(location, label, bool(broker_url(given_broker()))), listener, announce)
