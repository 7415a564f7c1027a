"""The `gpq` command: finds the subcommands, and turns errors into messages and exit codes."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import click

from gpq.cli._options import broker_option, database_option
from gpq.engine._errors import GpqError, InputError
from gpq.service._process import seldom_collecting
from gpq.service._text import printable_lines

# In the order of the help text. A module is imported only when one of its commands is used.
_MODULES = {
    "init": "_experiments",
    "submit": "_experiments",
    "worker": "_database",
    "list": "_database",
    "status": "_database",
    "serve": "_serve",
    "cancel": "_experiments",
    "retry": "_experiments",
    "report": "_results",
    "runs": "_results",
    "show": "_results",
    "predictions": "_results",
    "predict": "_models",
    "evaluate": "_models",
    "fit": "_models",
    "resume": "_models",
    "distances": "_experiments",
    "match": "_models",
    "export": "_database",
    "import": "_database",
    "delete": "_database",
    "db": "_database",
}


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        atexit.register(gc.freeze)  # spares Python collecting every module as it exits
        for name in "stdout", "stderr":
            if getattr(sys, name) is None:  # the caller has closed it
                setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
        try:
            with seldom_collecting(), _sparing_what_is_left():
                return super().main(*args, **kwargs)
        except OSError as error:  # such as a full disk behind stdout
            _exit_after(error)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        found = vars(import_module(f"gpq.cli.{_MODULES[cmd_name]}")).values()
        return next(c for c in found if isinstance(c, click.Command) and c.name == cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            _refuse_repeats(self, args, ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            outcome = super().invoke(ctx)
            sys.stdout.flush()  # here, where click ends quietly if the reader has gone
        except GpqError as error:
            click.echo(f"Error: {printable_lines(str(error))}", err=True)
            ctx.exit(2 if isinstance(error, InputError) else 1)
        except MemoryError:
            click.echo(
                "Error: out of memory. Use a part of the data, or a larger machine.", err=True
            )
            ctx.exit(1)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)
        return outcome


@contextmanager
def _sparing_what_is_left() -> Iterator[None]:
    """Counts it as old. Back at its usual pace, the collector would otherwise walk it at once."""
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()


def _refuse_repeats(command: click.Command, args: list[str], ctx: click.Context) -> None:
    """Click would keep the last value of an option that takes one, and drop the others."""
    options = [option for option in command.params if isinstance(option, click.Option)]
    collecting = [
        click.Option([f"option_{number}", *o.opts], is_flag=o.is_flag, multiple=not o.is_flag)
        for number, o in enumerate(options)
    ]
    probe = click.Command(None, params=[*collecting], add_help_option=False).make_context(
        None,
        list(args),
        allow_extra_args=True,
        allow_interspersed_args=not isinstance(command, click.Group),
        resilient_parsing=True,  # the real parser reports all other mistakes
    )
    for number, option in enumerate(options):
        if option.is_flag or option.multiple:
            continue
        # The values are not shown, as a URL may hold a password.
        if len(values := set(probe.params[f"option_{number}"] or ())) > 1:
            raise click.UsageError(
                f"{max(option.opts, key=len)} is given {len(values)} different values, and takes "
                "one. Keep one, or run the command once for each."
            )
    if isinstance(command, click.Group) and probe.args:
        name, *rest = probe.args
        if subcommand := command.get_command(ctx, name):
            _refuse_repeats(subcommand, rest, ctx)


def _exit_after(error: OSError) -> NoReturn:
    place = f"{error.filename}: " if error.filename else ""
    message = f"Error: {place}{error.strerror or error}. The output is incomplete."
    with suppress(OSError):
        click.echo(printable_lines(message), err=True)
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and complain
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gpq", prog_name="gpq")
@database_option
@broker_option
def main() -> None:
    """Find small, readable models in data and show how good they are.

    \b
    Example:
      gpq submit grid.toml
      gpq report --format markdown
      gpq show 1

    Exit status: 0 on success, 1 if runs failed, 2 for bad input.
    """
