"""Models that are no longer served."""

from alembic import op
from sqlalchemy import Column, DateTime, ForeignKey, String

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "retirements",
        Column("model", String, primary_key=True),
        Column("key_id", String, ForeignKey("keys.id")),
        Column("created_at", DateTime, nullable=False),
    )
