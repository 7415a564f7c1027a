"""The tables, and creating, checking and upgrading them.

A change of the tables needs a migration, and `REVISION` set to it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import sqlalchemy as sa

from gpq.engine._errors import InputError
from gpq.service.store._database import Access, Database, DatabaseError, SchemaError

REVISION = "0005"

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)

schema_version = sa.Table(  # as Alembic makes it
    "gpq_version",
    metadata,
    sa.Column("version_num", sa.String(32), nullable=False),
    sa.PrimaryKeyConstraint("version_num", name="gpq_version_pkc"),
)

# Times are seconds since 1970 on the database's clock, as SQLite has no time zones.
# JSON is not JSONB, which would reorder keys and retype numbers.

experiments = sa.Table(
    "experiments",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("grid", sa.Text, nullable=False),
    sa.Column("submitted_at", sa.Double, nullable=False),
)
IS_VERSION = experiments.c.id < 0  # an earlier version of an experiment; see `_submissions`

snapshots = sa.Table(
    "snapshots",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("payload", sa.LargeBinary, nullable=False),
)

# What follows the first chunk of a large snapshot. `start` counts the bytes before the chunk.
snapshot_chunks = sa.Table(
    "snapshot_chunks",
    metadata,
    sa.Column("snapshot", sa.ForeignKey("snapshots.key"), primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("payload", sa.LargeBinary, nullable=False),
)

_LEASED = sa.column("lease_expires_at").is_not(None)
runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("key", sa.Text, nullable=False, unique=True),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("losses", sa.Integer, nullable=False),  # attempts whose worker died
    sa.Column("token", sa.Text),  # of the current attempt; set only while running
    sa.Column("lease_expires_at", sa.Double),  # set only while running
    sa.Column("worker", sa.Text),
    sa.Column("submitted_at", sa.Double, nullable=False),
    sa.Column("started_at", sa.Double),
    sa.Column("finished_at", sa.Double),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("algorithm", sa.Text, nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("params", sa.JSON, nullable=False),
    sa.Column("snapshot", sa.ForeignKey("snapshots.key"), nullable=False),
    sa.Column("split", sa.JSON(none_as_null=True)),
    sa.Column("seed", sa.BigInteger, nullable=False),
    sa.Column("after", sa.Text),  # the key of the run that has to end first
    sa.Column("error", sa.Text),
    sa.Column("seconds", sa.Double),
    sa.Column("size", sa.Integer),
    sa.Column("metrics", sa.JSON(none_as_null=True)),
    sa.Column("formula", sa.Text),
    sa.Column("package", sa.Text),  # from `params`, so that workers can pass over what they lack
    sa.Column("release", sa.Text),  # the gpq that queued it last, which its worker must have
    sa.Column("keeps_population", sa.Boolean),
    sa.Column("interim", sa.JSON(none_as_null=True)),  # the seconds and front so far, until it ends
    sa.Column("stopped_by", sa.Integer),  # the experiment that asks the current attempt to stop
    sa.Index(
        "ix_runs_lease_expires_at",
        "lease_expires_at",
        postgresql_where=_LEASED,
        sqlite_where=_LEASED,
    ),
)

# The ids that were in use. Only the same run, known by the start of its key, may get one back.
deleted_runs = sa.Table(
    "deleted_runs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("key", sa.Text, nullable=False),
)

# The bulky part of a result, apart, so that counting and listing runs never reads it.
results = sa.Table(
    "results",
    metadata,
    sa.Column("run_id", sa.ForeignKey("runs.id"), primary_key=True, autoincrement=False),
    sa.Column("model", sa.JSON, nullable=False),
    sa.Column("front", sa.JSON, nullable=False),
    sa.Column("trace", sa.JSON, nullable=False),
    sa.Column("versions", sa.JSON, nullable=False),
    sa.Column("checksum", sa.Text),  # of the model, the front and the run's formula
)


def _payloads(name: str) -> sa.Table:
    return sa.Table(
        name,
        metadata,
        sa.Column("run_id", sa.ForeignKey("runs.id"), primary_key=True, autoincrement=False),
        sa.Column("payload", sa.LargeBinary, nullable=False),
    )


# Packed predictions. A run whose formula gives them at once has no row.
outputs = _payloads("outputs")
# Exports leave these out. A search has a checkpoint until it is done.
checkpoints, populations = _payloads("checkpoints"), _payloads("populations")

# Where a run stands in an experiment's grid. The pending places are that experiment's queue.
# A pending place's run is queued or running, and a place has seconds exactly if its run is done,
# so most places can be counted without reading their runs.
places = sa.Table(
    "places",
    metadata,
    sa.Column("experiment_id", sa.ForeignKey("experiments.id"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("run_id", sa.ForeignKey("runs.id"), nullable=False, index=True),
    sa.Column("dataset", sa.Text, nullable=False),
    sa.Column("method", sa.Text, nullable=False),
    sa.Column("repeat", sa.Integer, nullable=False),
    sa.Column("iteration", sa.Integer),
    sa.Column("pending", sa.Boolean, nullable=False),  # the experiment is waiting for this run
    sa.Column("seconds", sa.Double),
    sa.Index("ix_places_queue", "experiment_id", "pending", "position"),
)

sources = sa.Table(
    "sources",
    metadata,
    sa.Column("experiment_id", sa.ForeignKey("experiments.id"), primary_key=True),
    sa.Column("dataset", sa.Text, primary_key=True),
    sa.Column("source", sa.JSON, nullable=False),
)

_cascading = partial(sa.ForeignKey, "experiments.id", ondelete="CASCADE")

# The files that an experiment was read from, which no output may replace. Exports leave them out.
files = sa.Table(
    "files",
    metadata,
    sa.Column("experiment_id", _cascading(), primary_key=True),
    sa.Column("path", sa.Text, primary_key=True),  # as a URI, which can spell any file's name
    sa.Column("checksum", sa.Text, nullable=False),
)

# The grids whose method an experiment fits on all rows. By name, as a grid need not be stored.
final_fits = sa.Table(
    "final_fits",
    metadata,
    sa.Column("experiment_id", _cascading(), primary_key=True),
    sa.Column("grid_name", sa.Text, primary_key=True),
)

# An earlier version gets a copy of these, and they are deleted with their experiment.
EXPERIMENT_PARTS = places, sources, files, final_fits

# The fleet's processes, busy or idle. A row lapses unless its `gpq worker` renews it.
workers = sa.Table(
    "workers",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("expires_at", sa.Double, nullable=False),
    sa.Column("packages", sa.JSON),  # what it has installed; see `_attempts`
)


_READ_REVISION = f"SELECT version_num FROM {schema_version.name}"


def stored_revision(database: Database) -> str | None:
    """None if gpq's tables do not exist. It refuses a newer schema, and creates no file."""
    try:
        if database.file and not database.file.exists():
            return None
    except OSError as error:
        raise DatabaseError(f"Cannot use the database {database.label}: {error.strerror}") from None
    with database.transaction("read") as connection:
        return _revision(database, connection)


@contextmanager
def writing(database: Database, access: Access) -> Iterator[sa.Connection]:
    """A transaction that refuses a schema that has changed since the database was opened."""
    with database.transaction_from(access, _READ_REVISION) as (connection, revision):
        if revision != REVISION:
            raise _mismatch(database, revision)
        yield connection


def upgrade(database: Database) -> str | None:
    """Migrate to `REVISION` in one transaction. Returns the revision before, None if new."""
    if database.file and not database.file.parent.is_dir():
        raise InputError(f"The database's folder {database.file.parent} does not exist.")
    database.create_private_file()
    before = _migrate(database)
    database.allow_concurrent_readers()
    return before


def upgraded_copy(database: Database, revision: str) -> Database:
    """For reading an older SQLite file, which may be an export, or be read-only."""
    if not database.file:
        raise _mismatch(database, revision)
    copy = database.temporary_copy()
    _migrate(copy)
    return copy


def _migrate(database: Database) -> str | None:
    # Alembic takes no lock, and two processes may both find the database new.
    with database.transaction("exclusive") as connection:
        before = _revision(database, connection)
        if before is None:  # created at once, which spares a first command Alembic's import
            _refuse_name_clash(database, connection)
            metadata.create_all(connection, checkfirst=False)
            connection.execute(schema_version.insert(), {"version_num": REVISION})
        elif before != REVISION:
            _run_migrations(database, connection, before)
    return before


def _run_migrations(database: Database, connection: sa.Connection, before: str) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection, "version_table": schema_version.name})
    config.set_main_option("script_location", "gpq.migrations:.")
    try:
        command.upgrade(config, "head")
    except (CommandError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise DatabaseError(
            f"The database {database.label} cannot be upgraded from schema {before}, as it is "
            "damaged or was edited. It has not been changed. Use another copy."
        ) from error


def _revision(database: Database, connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(schema_version.name):
        return None
    revision: str | None = connection.exec_driver_sql(_READ_REVISION).scalar()
    if _is_newer(revision):
        raise _mismatch(database, revision)
    return revision


def _is_newer(revision: str | None) -> bool:
    return revision is not None and revision > REVISION  # they are numbered, with leading zeros


def _mismatch(database: Database, revision: str | None) -> SchemaError:
    if _is_newer(revision):
        return SchemaError(
            f"The database {database.label} has schema {revision}, from a newer gpq than this "
            f"one (schema {REVISION}). Install the newer gpq."
        )
    return SchemaError(
        f"The database {database.label} has schema {revision} and this gpq needs {REVISION}. "
        "Stop its workers, back it up, then run `gpq db upgrade`."
    )


def _refuse_name_clash(database: Database, connection: sa.Connection) -> None:
    if taken := sorted(set(sa.inspect(connection).get_table_names()) & set(metadata.tables)):
        raise InputError(
            f"The database {database.label} has tables that gpq did not make: "
            f"{', '.join(taken)}. Give gpq a database of its own with --db."
        )
