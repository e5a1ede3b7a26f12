"""Probation's verdicts, the scheduler's experience, and what budgets have spent."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "verdicts",
        sa.Column("scope", sa.String, primary_key=True),
        sa.Column("server", sa.String, primary_key=True),
        sa.Column("subject", sa.String, primary_key=True),
        sa.Column("definition", sa.String, nullable=False),
        sa.Column("at", sa.Float, nullable=False),
        sa.Column("passes", sa.Integer, nullable=False),
        sa.Column("age", sa.Float, nullable=False),
        sa.Column("failure", sa.String),
    )
    op.create_table(
        "experience",
        sa.Column("scope", sa.String, primary_key=True),
        sa.Column("server", sa.String, primary_key=True),
        sa.Column("learned", sa.JSON, nullable=False),
        sa.Column("held_until", sa.Float, nullable=False),
    )
    op.create_table(
        "spending",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("scope", sa.String, nullable=False),
        sa.Column("server", sa.String, nullable=False),
        sa.Column("at", sa.Float, nullable=False, index=True),
        sa.Column("calls", sa.Integer, nullable=False),
        sa.Column("money", sa.Float, nullable=False),
        sa.Column("running_until", sa.Float, nullable=False),
    )
