"""Checkpoints of running searches, their fronts so far, and the populations of final fits."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("runs", sa.Column("keeps_population", sa.Boolean))
    op.add_column("runs", sa.Column("interim", sa.JSON))
    op.add_column("runs", sa.Column("stopped_by", sa.Integer))
    for name in "checkpoints", "populations":
        op.create_table(
            name,
            sa.Column("run_id", sa.Integer, autoincrement=False, nullable=False),
            sa.Column("payload", sa.LargeBinary, nullable=False),
            sa.PrimaryKeyConstraint("run_id", name=f"pk_{name}"),
            sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=f"fk_{name}_run_id"),
        )
