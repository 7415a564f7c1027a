"""Creating, checking and upgrading a database's schema."""

import sqlalchemy as sa

from gpq.engine._errors import InputError
from gpq.service.store._database import Database, DatabaseError, SchemaError
from gpq.service.store._tables import REVISION, metadata, schema_version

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


def require_current(database: Database, connection: sa.Connection) -> None:
    """Refuse a schema that has changed since the database was opened."""
    revision = connection.exec_driver_sql(_READ_REVISION).scalar()
    if revision != REVISION:
        raise _mismatch(database, revision)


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
