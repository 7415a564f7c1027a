"""One format for what earlier releases stored in several: datasets, parameters and aliases.

A dataset's key is the hash of its content, and a run's key covers its dataset and parameters. Both
are computed again here, so that a grid still finds its runs. Whatever does not match its key or
checksum is left as it is, and is still reported as damaged.
"""

import hashlib
import json
import keyword
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_CHUNK_BYTES = 1 << 25
_MOST_BYTES = 2_000_000_000  # no release wrote a larger dataset
_TASKS = "('regression', 'classification', 'survival', 'count')"
_IDENTITY = "kind", "algorithm", "revision", "params", "snapshot", "split", "seed", "after"
# At these values, a parameter was left out of a run.
_OMITTED: dict[str, dict[str, Any]] = {
    "lasso": {"relaxed": False},
    "group-lasso": {"relaxed": False},
    "logistic-l1": {"relaxed": False},
    "logistic-group": {"relaxed": False},
    "pattern-search": {"n_cutpoints": 1, "prune": True},
}
_RESERVED = {"exp", "log", "sqrt", "sin", "cos", "__debug__", *keyword.kwlist}
_SIGNS = {
    "<=|≤": "_le_",
    ">=|≥": "_ge_",
    "!=|≠": "_ne_",
    "<": "_lt_",
    ">": "_gt_",
    r"\+": "_plus_",
    r"(?<![^\W_])[-−](?=[\w.])|[-−](?=$|[-−+/)])": "_minus_",
    r"(?<=\d)\.(?=\d)": "p",
}
_SIGN = re.compile("|".join(f"({pattern})" for pattern in _SIGNS))
_NAME = re.compile(r"(?<![\w.])[^\s\d()\[\],*/+.-][^\s()\[\],*/+-]*+(?!\()")


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":  # the old copies would otherwise linger in free pages
        connection.exec_driver_sql("PRAGMA secure_delete = ON").close()
    tables = sa.MetaData()
    tables.reflect(connection, only=["runs", "results", "snapshots", "snapshot_chunks"])
    runs, results, snapshots, chunks = (
        tables.tables[name] for name in ("runs", "results", "snapshots", "snapshot_chunks")
    )
    used = sa.text(f"SELECT DISTINCT snapshot FROM runs WHERE kind IN {_TASKS}")
    copies = {
        key: new_key
        for key in connection.scalars(used).all()
        if (new_key := _copy_dataset(connection, snapshots, chunks, key))
    }
    _identify_runs(connection, runs, copies)
    for key in copies:
        connection.execute(chunks.delete().where(chunks.c.snapshot == key))
        connection.execute(snapshots.delete().where(snapshots.c.key == key))
    _respell_formulas(connection, runs, results)
    connection.execute(runs.update().where(runs.c.release.is_(None)).values(release="gpq 0.2.0"))


def _copy_dataset(
    connection: sa.Connection, snapshots: sa.Table, chunks: sa.Table, key: str
) -> str | None:
    """Stores it with a header that has every key. None if it is damaged or has no rows."""
    old_hash, new_hash, packer, packed = hashlib.sha256(), hashlib.sha256(), zlib.compressobj(1), []
    try:
        for number, block in enumerate(_unpacked(connection, snapshots, chunks, key)):
            old_hash.update(block)
            if not number:
                line, _, rest = block.partition(b"\n")
                block = json.dumps(_whole_header(json.loads(line))).encode() + b"\n" + rest
            new_hash.update(block)
            packed.append(packer.compress(block))
    except (zlib.error, ValueError, LookupError, TypeError):
        return None
    if old_hash.hexdigest() != key:
        return None
    new_key, payload = new_hash.hexdigest(), b"".join([*packed, packer.flush()])
    connection.execute(snapshots.insert(), {"key": new_key, "payload": payload[:_CHUNK_BYTES]})
    for start in range(_CHUNK_BYTES, len(payload), _CHUNK_BYTES):
        part = payload[start : start + _CHUNK_BYTES]
        connection.execute(chunks.insert(), {"snapshot": new_key, "start": start, "payload": part})
    return new_key


def _unpacked(
    connection: sa.Connection, snapshots: sa.Table, chunks: sa.Table, key: str
) -> Iterator[bytes]:
    """In blocks, of which the first holds the whole header."""
    first = sa.select(snapshots.c.payload).where(snapshots.c.key == key)
    later = sa.select(chunks.c.payload).where(chunks.c.snapshot == key).order_by(chunks.c.start)
    rest = b"".join([*connection.scalars(first), *connection.scalars(later)])
    stream, most = zlib.decompressobj(), 8 * _CHUNK_BYTES
    for _ in range(1 + _MOST_BYTES // most):
        if block := stream.decompress(rest, most):
            yield block
        rest = stream.unconsumed_tail


def _whole_header(old: dict[str, Any]) -> dict[str, Any]:
    roles = old.get("roles", [])
    target_levels = old["columns"][-1 - len(roles)][2]
    return {
        "format": 3,
        "task": old.get("task", "classification" if target_levels else "regression"),
        **{key: old[key] for key in ("impute", "n_group_columns", "pairing", "columns")},
        "roles": roles,
        "horizon": old.get("horizon"),
        "reference": old.get("reference", []),
    }


def _identify_runs(connection: sa.Connection, runs: sa.Table, datasets: dict[str, str]) -> None:
    rows = connection.execute(sa.select(*runs.c["id", "key", *_IDENTITY])).all()
    # In a chain, a run comes after the one whose key it holds.
    rows = sorted(rows, key=lambda row: row.params["n_features"] if row.after else 0)
    keys: dict[str, str] = {}
    changes = []
    for row in rows:
        spec = {name: getattr(row, name) for name in _IDENTITY}
        is_whole = _key(spec) == row.key
        omitted = _OMITTED.get(row.algorithm, {}).items()
        added = {name: value for name, value in omitted if name not in row.params.get("tune", ())}
        changed = {
            "params": added | row.params,
            "snapshot": datasets.get(row.snapshot, row.snapshot),
            "after": keys.get(row.after, row.after),
        }
        keys[row.key] = _key(spec | changed) if is_whole else row.key
        changes.append({"run": row.id, "key": keys[row.key], **changed})
    if changes:
        connection.execute(runs.update().where(runs.c.id == sa.bindparam("run")), changes)


def _key(spec: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps([*spec.values()], sort_keys=True).encode()).hexdigest()


def _respell_formulas(connection: sa.Connection, runs: sa.Table, results: sa.Table) -> None:
    """Schema 0001 dropped the signs from aliases. Every model also gets a checksum."""
    query = sa.select(runs.c.formula, *results.c["model", "front", "checksum"])
    query = query.join_from(results, runs).where(runs.c.id == sa.bindparam("run"))
    for run in connection.scalars(sa.select(results.c.run_id)).all():
        text, model, front, checksum = connection.execute(query, {"run": run}).one()
        if checksum not in (None, _checksum(text, model, front)):
            continue
        formula = [model.get("expression"), *model.get("features", ())][-1]
        if text and formula and not formula.get("spells_signs"):
            names = dict(
                zip(*(_aliases(formula["columns"], s) for s in (False, True)), strict=True)
            )
            if (respelt := _renamed(text, names)) != text:
                connection.execute(runs.update().where(runs.c.id == run), {"formula": respelt})
            text = respelt
        if (new := _checksum(text, model, front)) != checksum:
            connection.execute(results.update().where(results.c.run_id == run), {"checksum": new})


def _checksum(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _renamed(text: str, names: dict[str, str]) -> str:
    return _NAME.sub(lambda name: names.get(name[0], name[0]), text)


def _aliases(columns: Sequence[str], spell_signs: bool) -> list[str]:
    """As the releases up to this one made them."""
    usable = {c for c in columns if c.isidentifier() and unicodedata.is_normalized("NFKC", c)}
    usable -= _RESERVED
    names, taken, words = [], set(usable), list(_SIGNS.values())
    for column in columns:
        text = unicodedata.normalize("NFKC", column)
        if spell_signs:
            text = _SIGN.sub(lambda sign: words[(sign.lastindex or 0) - 1], text)
        text = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in text)
        stem = unicodedata.normalize("NFKC", re.sub("_+", "_", text).strip("_")) or "x"
        stem = f"{stem}_" if stem in _RESERVED else stem if stem.isidentifier() else f"x_{stem}"
        name, copy = stem, 1
        while name in taken:
            copy += 1
            name = f"{stem}_{copy}"
        names.append(column if column in usable else name)
        taken.add(names[-1])
    return names
