"""The `gpq` command in this process, and what can be seen of its database from outside."""

import json
from importlib import metadata

import sqlalchemy as sa
from click.testing import CliRunner

from gpq.service import load_runs

main = metadata.entry_points(group="console_scripts")["gpq"].load()


def invoke(arguments, **options):
    return CliRunner().invoke(main, arguments, catch_exceptions=False, **options)


def sql(url, statement):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        result = connection.execute(sa.text(statement))
        return [tuple(row) for row in result] if result.returns_rows else None


def column(url, name, of="status"):
    """One value for each run of an experiment."""
    return load_runs(name, db=url)[of].tolist()


def shown(url, run):
    return json.loads(invoke(["show", str(run), "--format=json", f"--db={url}"]).stdout)
