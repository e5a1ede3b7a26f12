"""The gateway's replicas, and the writes that went through each."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "replicas",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("machine", sa.String, nullable=False),
        sa.Column("host", sa.String),
        sa.Column("port", sa.Integer),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("writes", sa.JSON, nullable=False),
        sa.Column("lease_ends", sa.Double, nullable=False),
        sa.Column("gone_at", sa.Double),
    )
