"""Statements on many rows, or run many times, on SQLite and PostgreSQL alike."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

from gpq.service._records import batches

_ROWS_A_STATEMENT = 10_000


def insert_rows(
    connection: sa.Connection,
    table: sa.Table,
    names: Sequence[str],
    rows: Sequence[tuple[Any, ...]],
) -> None:
    """Insert in order. A value for a JSON column is its text."""
    dialect = connection.dialect
    columns = ", ".join(map(dialect.identifier_preparer.quote, names))
    insert = f"INSERT INTO {table.name} ({columns})"
    if dialect.name == "sqlite":
        for batch in batches(rows, _ROWS_A_STATEMENT):
            connection.exec_driver_sql(f"{insert} VALUES ({', '.join('?' * len(names))})", batch)
        return
    # Not COPY: no timeout ends that if its client freezes, and all would wait for its lock.
    values = ", ".join(
        f"CAST(item ->> {index} AS {table.c[name].type.compile(dialect)})"
        for index, name in enumerate(names)
    )
    statement = f"{insert} SELECT {values} FROM jsonb_array_elements(CAST(%s AS jsonb)) AS item"
    for batch in batches(rows, _ROWS_A_STATEMENT):
        connection.exec_driver_sql(statement, (json.dumps(batch),))


def insert_large_rows(
    connection: sa.Connection,
    table: sa.Table,
    names: Sequence[str],
    rows: Sequence[tuple[Any, ...]],
) -> None:
    """Like `insert_rows`, for a few rows of long texts or bytes, none of which is None."""
    if connection.dialect.name == "sqlite" or not rows:
        return insert_rows(connection, table, names, rows)
    kinds = (table.c[name].type.compile(connection.dialect) for name in names)
    arrays = ", ".join(f"CAST(%b AS {kind}[])" for kind in kinds)
    statement = f"INSERT INTO {table.name} ({', '.join(names)}) SELECT * FROM unnest({arrays})"
    connection.exec_driver_sql(statement, tuple(map(list, zip(*rows, strict=True))))
    return None


def among(column: sa.ColumnElement[Any], values: Sequence[Any]) -> Iterator[sa.ColumnElement[bool]]:
    """Conditions that together say `column IN values`, each with a single parameter."""
    for batch in batches(values, _ROWS_A_STATEMENT):
        yield column.in_(items_of(sa.literal(json.dumps(batch)), column.type))


class _Items(sa.FunctionElement[Any]):
    name = "items"
    inherit_cache = True


@compiles(_Items)
def _spell_items(element: _Items, compiler: sa.Compiled, **options: Any) -> str:
    text = compiler.process(element.clauses, **options)
    if compiler.dialect.name == "sqlite":
        return f"json_each({text})"
    return f"json_array_elements_text(CAST({text} AS json))"


def items_of(text: sa.ColumnElement[str], kind: sa.types.TypeEngine[Any]) -> sa.Select[Any]:
    """The items of a JSON list. As one parameter, they leave a statement's text the same."""
    return sa.select(sa.cast(_Items(text).table_valued("value").c.value, kind))


class _JsonFrom(sa.FunctionElement[Any]):
    type = sa.JSON()
    inherit_cache = True


@compiles(_JsonFrom)
def _spell_json_from(element: _JsonFrom, compiler: sa.Compiled, **options: Any) -> str:
    text = compiler.process(element.clauses, **options)
    return text if compiler.dialect.name == "sqlite" else f"CAST({text} AS json)"


def new_value(column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """The parameter `new_NAME` for a column. JSON comes as text, to be encoded only once."""
    name = f"new_{column.name}"
    if isinstance(column.type, sa.JSON):
        return _JsonFrom(sa.bindparam(name, type_=sa.Text))
    return sa.bindparam(name, type_=column.type)


def as_stored(column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """With JSON as text."""
    is_json = isinstance(column.type, sa.JSON)
    return sa.cast(column, sa.Text).label(column.name) if is_json else column


def rows_of(
    connection: sa.Connection, statement: sa.ClauseElement, values: Mapping[str, Any]
) -> list[Any]:
    """Execute by the driver alone, which converts no JSON. That saves 0.35 ms after a fit."""
    text, defaults, order = _compiled(statement, connection.dialect)
    named = {**defaults, **values}
    driver: Any = connection.connection.driver_connection
    try:
        cursor = driver.execute(text, [named[name] for name in order] if order else named)
        return cursor.fetchall() if cursor.description else []
    except driver.Error as error:
        raise sa.exc.DBAPIError.instance(text, None, error, driver.Error) from None


@lru_cache(maxsize=16)
def _compiled(
    statement: sa.ClauseElement, dialect: sa.Dialect
) -> tuple[str, Mapping[str, Any], Sequence[str] | None]:
    compiled: Any = statement.compile(dialect=dialect)
    return compiled.string, compiled.params, compiled.positiontup
