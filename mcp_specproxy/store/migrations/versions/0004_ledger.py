"""The ledger: every real call, speculation and model request."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

TEXTS = "scope session server kind tool outcome mode reason predictor arguments status"
TIMES_AND_AMOUNTS = "started ended probability hidden_s saved_s slowed_s missed_s wasted_s money"


def upgrade() -> None:
    op.create_table(
        "ledger",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in TEXTS.split()),
        *(sa.Column(name, sa.Float, nullable=False) for name in TIMES_AND_AMOUNTS.split()),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("number", "partner", "tokens")),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("shadow", "eligible", "lossy")),
        sqlite_autoincrement=True,
    )
    op.create_index("ledger_by_session", "ledger", ["session", "number"])
    op.create_index("ledger_by_time", "ledger", ["started"])
