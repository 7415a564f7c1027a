"""Connections, transactions and errors, on SQLite and PostgreSQL alike."""

import copy
import json
import os
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, cast

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

from gpq.engine._errors import GpqError, InputError

_SQLITE_PASSING = sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL
# A lost connection, a deadlock, too many clients, a lock that is taken, and a restart.
_POSTGRESQL_PASSING = "08", "40", "53300", "55P03", "57P"
_FREE_SPACE = "Free some disk space and run the command again. Finished runs are kept."
_REMEDIES: dict[int | str | None, str] = {
    sqlite3.SQLITE_FULL: _FREE_SPACE,
    sqlite3.SQLITE_IOERR: f"The disk may be full. {_FREE_SPACE}",
    sqlite3.SQLITE_READONLY: "To change it, copy it to a folder where you may write.",
    "53100": _FREE_SPACE,
}


class DatabaseError(GpqError):
    """The database cannot be reached or used."""


class OutageError(DatabaseError):
    """The database does not answer now, and may later."""


class SchemaError(DatabaseError):
    """The database belongs to another version of gpq."""


def explain(error: sa.exc.DBAPIError, label: str, *, awaited_lock: bool) -> DatabaseError:
    operational = isinstance(error, sa.exc.OperationalError)
    code: int | str | None
    if isinstance(error.orig, sqlite3.Error):
        code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF  # without the extended part
        passing = code in _SQLITE_PASSING
    elif state := getattr(error.orig, "sqlstate", None):
        code = state
        # A server's time limit stops a slow statement each time, but a wait for a lock by chance.
        passing = state.startswith(_POSTGRESQL_PASSING) or (operational and awaited_lock)
    else:  # no answer came from the server
        code, passing = None, operational
    message = f"Cannot use the database {label}: " + str(error.orig).partition("\n")[0]
    if remedy := _REMEDIES.get(code):
        message = f"{message.rstrip('.')}. {remedy}"
    return (OutageError if passing or error.connection_invalidated else DatabaseError)(message)


_DEFAULT_FILE = "gpq.db"
_URL_FORMS = "Give a file's path, or postgresql://USER:PASSWORD@HOST/DATABASE."
# A mistyped URL must not become a file that is named after its password.
_MEANT_AS_URL = re.compile(r"^[\w+]*:|://|:[^/]*@|\b(password|dbname|host)=")
_OWNER_ONLY = 0o600
_BUSY_SECONDS = 120
_LOCK_ID = int.from_bytes(b"gpq")
# A client that freezes inside a transaction loses its connection, or all would wait for its locks.
_TAKE_LOCK = "SELECT {}({}), set_config('idle_in_transaction_session_timeout', '{}', true)"
_LOCKS = {
    "write": _TAKE_LOCK.format("pg_advisory_xact_lock_shared", _LOCK_ID, "10s"),
    "exclusive": _TAKE_LOCK.format("pg_advisory_xact_lock", _LOCK_ID, "120s"),
}
# A server that vanishes without closing its connections is noticed in seconds, not hours.
_NETWORK_LIMITS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}

# "write" changes one run, beside other such writers. "exclusive" changes many, and alone.
Access = Literal["read", "write", "exclusive"]
# A path or a URL. None stands for the environment's, or else the default.
Location = str | os.PathLike[str] | None


class _Now(sa.FunctionElement[float]):
    """Seconds since 1970 on the database's clock."""

    type = sa.Double()
    inherit_cache = True


@compiles(_Now)
def _spell_now(_element: _Now, compiler: sa.Compiled, **_options: object) -> str:
    if compiler.dialect.name == "sqlite":
        return "((julianday('now') - 2440587.5) * 86400)"
    return "date_part('epoch', clock_timestamp())"


NOW = _Now()
json_text = json.JSONEncoder(allow_nan=False).encode


class Database:
    """An engine that connects on first use, and whose errors never hold the password."""

    def __init__(self, location: Location) -> None:
        parsed = _parse(location or os.environ.get("GPQ_DATABASE_URL") or _DEFAULT_FILE)
        self.file = Path(str(parsed.database)) if parsed.drivername == "sqlite" else None
        self.label = str(self.file or parsed.set(query={}).render_as_string(hide_password=True))
        if self.file:
            options: dict[str, Any] = {"timeout": _BUSY_SECONDS, "isolation_level": None}
        else:
            options = {key: parsed.query.get(key, value) for key, value in _NETWORK_LIMITS.items()}
            options["autocommit"] = True  # `_begin` opens each transaction
        self._engine = sa.create_engine(
            parsed,
            connect_args=options,
            json_serializer=json_text,
            hide_parameters=True,
        )
        configure = _configure_sqlite if self.file else _configure_postgresql
        sa.event.listen(self._engine, "connect", configure)
        if self.file:
            sa.event.listen(self._engine, "do_connect", partial(_open_if_read_only, self.file))

    @contextmanager
    def transaction(self, access: Access) -> Iterator[sa.Connection]:
        with self.transaction_from(access, None) as (connection, _):
            yield connection

    @contextmanager
    def transaction_from(
        self, access: Access, query: str | None
    ) -> Iterator[tuple[sa.Connection, Any]]:
        """Also gives the value of a first query, for which a server needs no further message."""
        with self._plain_errors(), self._engine.connect() as connection:
            if self.file:
                # A plain BEGIN that writes later fails at once if another process wrote between.
                connection.exec_driver_sql("BEGIN" if access == "read" else "BEGIN IMMEDIATE")
                value = query and connection.exec_driver_sql(query).scalar()
            else:
                value = self._begin(connection, access, query)
            yield connection, value
            connection.commit()

    def _begin(self, connection: sa.Connection, access: Access, query: str | None) -> Any:
        """One message to PostgreSQL, which also finds out if an idle connection was lost."""
        message = "; ".join(filter(None, ["BEGIN", _LOCKS.get(access), query]))
        for is_last in False, True:
            driver: Any = connection.connection.driver_connection
            try:
                cursor = driver.execute(message, prepare=False)
                break
            except driver.Error as error:
                is_lost = driver.closed
                connection.invalidate()
                if is_last or not is_lost:
                    cause = sa.exc.DBAPIError.instance(message, None, error, driver.Error)
                    raise explain(cause, self.label, awaited_lock=True) from None
            except BaseException:  # an interrupt leaves the answer unread
                connection.invalidate()
                raise
        connection.begin()
        while cursor.nextset():
            pass
        return query and next(iter(cursor.fetchone() or ()), None)

    def temporary_copy(self) -> Self:
        """Of a SQLite file. The copy has no name, so it cannot outlive the process."""
        target = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        _configure_sqlite(target, None)
        with self.transaction("read") as connection:
            try:
                cast(sqlite3.Connection, connection.connection.driver_connection).backup(target)
            except sqlite3.Error as error:
                raise DatabaseError(
                    f"Cannot read the database {self.label}: {error}. Run `gpq db upgrade`."
                ) from None
        copied = copy.copy(self)
        copied._engine = sa.create_engine(
            "sqlite://", creator=lambda: target, poolclass=sa.StaticPool, hide_parameters=True
        )
        return copied

    def create_private_file(self) -> None:
        """Start a new SQLite file that only its owner can read. Its logs get the same mode."""
        if not self.file:
            return
        file = Path(os.path.realpath(self.file))
        with suppress(OSError):  # it exists, or SQLite will say why it cannot
            file.touch(_OWNER_ONLY, exist_ok=False)
        with suppress(OSError):
            if file.is_file() and not file.stat().st_size:
                file.chmod(_OWNER_ONLY)

    def allow_concurrent_readers(self) -> None:
        """Put a SQLite file in WAL mode, which it then keeps."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                return self._outside_transactions("PRAGMA journal_mode = WAL")
            except OutageError:  # this one statement does not wait for another process's lock
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.05)

    def shrink(self) -> None:
        """Give a SQLite file's free space back, and empty its log. A server does that itself."""
        self._outside_transactions("VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)")

    def make_single_file(self) -> None:
        """Leave WAL mode, so that reading the file puts no others beside it."""
        self._outside_transactions("PRAGMA journal_mode = DELETE")

    def _outside_transactions(self, *statements: str) -> None:
        """For SQLite only."""
        if self.file:
            with self._plain_errors(), self._engine.connect() as connection:
                for statement in statements:
                    connection.exec_driver_sql(statement).close()

    def disconnect(self) -> None:
        """Close all connections, as is needed before a fork. The next transaction reconnects."""
        self._engine.dispose()

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            raise explain(error, self.label, awaited_lock=False) from None


def _parse(url: str | os.PathLike[str]) -> sa.URL:
    if not isinstance(url, str) or not _MEANT_AS_URL.search(url):
        return sa.URL.create("sqlite", database=_absolute(url))
    # No message repeats the URL: in a malformed one the password could be anywhere.
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise InputError(f"The database URL cannot be read. {_URL_FORMS}") from None
    if parsed.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        if "@" in f"{parsed.host}{parsed.database}":
            raise InputError("The database URL has a second @. In a password, write it as %40.")
        return parsed.set(drivername="postgresql")
    if parsed.drivername != "sqlite":
        raise InputError(f"The database must be SQLite or PostgreSQL. {_URL_FORMS}")
    if parsed.host or parsed.username or parsed.database in (None, "", ":memory:"):
        raise InputError("A SQLite URL must name a file, after three slashes: sqlite:///FILE.")
    return parsed.set(database=_absolute(str(parsed.database)))


def _absolute(file: str | os.PathLike[str]) -> str:
    path = Path(os.path.expanduser(file)).absolute()  # noqa: PTH111 (leaves an unknown ~name)
    if os.path.isdir(path):  # noqa: PTH112 (false if it cannot be looked at)
        raise InputError(f"{path} is a folder. Name a database file, such as {path / 'gpq.db'}.")
    return str(path)


def _open_if_read_only(
    file: Path, _dialect: object, _record: object, _arguments: object, options: dict[str, Any]
) -> sqlite3.Connection | None:
    """Even to read, SQLite makes two files beside a database, unless it is told not to."""
    file = Path(os.path.realpath(file))
    if not os.access(file, os.R_OK) or all(os.access(p, os.W_OK) for p in (file, file.parent)):
        return None
    connect = partial(sqlite3.connect, **options | {"uri": True})
    if not any(Path(f"{file}-{log}").exists() for log in ("wal", "journal")):
        return connect(f"{file.as_uri()}?immutable=1")
    if Path(f"{file}-wal").exists() and not Path(f"{file}-shm").exists():
        # A copy with its log but not the log's index, which this mode builds in memory.
        connection = connect(f"{file.as_uri()}?mode=ro&vfs=unix-none")
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        return connection
    return None  # its owner may be at work, and SQLite can follow that


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA trusted_schema = OFF")  # the file may be someone else's


def _configure_postgresql(connection: Any, _record: object) -> None:
    # On tables that it has not yet analysed, it would compile each choice of a run for 0.1 s.
    connection.execute("SET jit = off")
    # The usual method takes several times as long to store a result. Not every server has this one.
    connection.execute(
        "SELECT set_config(name, 'lz4', false) FROM pg_settings "
        "WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)"
    )
