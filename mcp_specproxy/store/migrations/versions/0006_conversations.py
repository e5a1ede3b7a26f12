"""The ledger's conversations, which span servers, and the savings that could not be measured."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("ledger", sa.Column("conversation", sa.String, nullable=False, server_default=""))
    op.add_column("ledger", sa.Column("unsure_s", sa.Float, nullable=False, server_default="0"))
    op.execute("UPDATE ledger SET conversation = session")
