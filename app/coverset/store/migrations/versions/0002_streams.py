"""Each key's stream of images. An image without an id no longer counts as a patient."""

from alembic import op
from sqlalchemy import Column, Float, ForeignKey, String

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "streams",
        Column("calibration_id", String, ForeignKey("calibrations.id"), primary_key=True),
        Column("key_id", String, primary_key=True),
        Column("odds", Float, nullable=False),
    )
    op.execute(
        "DELETE FROM observations WHERE unit_hash IN (SELECT unit_hash FROM predictions WHERE unit_hash = image_hash)"
    )
    op.execute("UPDATE predictions SET unit_hash = NULL WHERE unit_hash = image_hash")
