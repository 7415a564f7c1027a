"""The files that were read, final fits' grids, deleted runs' ids, releases, models' checksums."""

import tomllib
from contextlib import suppress

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_FINAL_FIT = "# By `gpq fit`: the method "
_SAME_CELL = sa.text(
    "SELECT DISTINCT e.id, e.name, e.grid FROM experiments e "
    "JOIN places p ON p.experiment_id = e.id JOIN runs r ON r.id = p.run_id "
    "JOIN places fp ON fp.dataset = p.dataset AND fp.method = p.method "
    "JOIN runs fr ON fr.id = fp.run_id AND fr.snapshot = r.snapshot "
    "WHERE fp.experiment_id = :fit"
)


def upgrade() -> None:
    op.create_table(
        "files",
        sa.Column("experiment_id", sa.Integer, nullable=False),
        sa.Column("path", sa.Text, nullable=False),
        sa.Column("checksum", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("experiment_id", "path", name="pk_files"),
        sa.ForeignKeyConstraint(
            ["experiment_id"], ["experiments.id"], name="fk_files_experiment_id", ondelete="CASCADE"
        ),
    )
    final_fits = op.create_table(
        "final_fits",
        sa.Column("experiment_id", sa.Integer, nullable=False),
        sa.Column("grid_name", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("experiment_id", "grid_name", name="pk_final_fits"),
        sa.ForeignKeyConstraint(
            ["experiment_id"],
            ["experiments.id"],
            name="fk_final_fits_experiment_id",
            ondelete="CASCADE",
        ),
    )
    op.create_table(
        "deleted_runs",
        sa.Column("id", sa.Integer, autoincrement=False, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_deleted_runs"),
    )
    op.add_column("runs", sa.Column("release", sa.Text))
    op.add_column("results", sa.Column("checksum", sa.Text))

    connection = op.get_bind()
    stored = connection.execute(sa.text("SELECT id, grid FROM experiments")).all()
    links = [
        {"experiment_id": id, "grid_name": name}
        for id, grid in stored
        if grid.startswith(_FINAL_FIT)
        for name in _grid_names(connection, id, grid.partition("\n")[2])
    ]
    op.bulk_insert(final_fits, links)
    if connection.dialect.name == "postgresql":  # its sequence knows of runs that are gone
        op.execute(
            "INSERT INTO deleted_runs SELECT last_value, '' FROM runs_id_seq "
            "WHERE is_called AND last_value NOT IN (SELECT id FROM runs)"
        )


def _grid_names(connection: sa.Connection, fit: int, text: str) -> set[str]:
    """A grid without a `name` was named after its file, so it is found by its runs."""
    with suppress(tomllib.TOMLDecodeError):
        if isinstance(name := tomllib.loads(text).get("name"), str):
            return {name}
    rows = connection.execute(_SAME_CELL, {"fit": fit}).all()
    grids = [row for row in rows if not row.grid.startswith(("# By `gpq fit`", "# One run "))]
    found = [row for row in grids if row.grid == text] or grids
    return {row.name.rpartition("@")[0] if row.id < 0 else row.name for row in found}
