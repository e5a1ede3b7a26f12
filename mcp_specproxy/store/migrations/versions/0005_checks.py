"""What is known of each project's checks, and the ledger's commands and causes in words."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name in ("command", "detail"):
        op.add_column("ledger", sa.Column(name, sa.String, nullable=False, server_default=""))
    op.create_table(
        "checks",
        *(sa.Column(name, sa.String, primary_key=True) for name in ("scope", "server", "project")),
        sa.Column("known", sa.JSON, nullable=False),
    )
