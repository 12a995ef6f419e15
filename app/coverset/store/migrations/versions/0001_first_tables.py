"""Keys, calibrations, predictions and jobs."""

from alembic import op
from sqlalchemy import JSON, Column, DateTime, Float, ForeignKey, Integer, LargeBinary, String, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table("secret_checks", Column("digest", String, primary_key=True))
    op.create_table(
        "keys",
        Column("id", String, primary_key=True),
        Column("digest", String, nullable=False, unique=True),
        Column("name", String, nullable=False),
        Column("role", String, nullable=False),
        Column("created_at", DateTime, nullable=False),
        Column("revoked_at", DateTime),
    )
    op.create_table(
        "calibrations",
        Column("id", String, primary_key=True),
        Column("model", String, nullable=False, index=True),
        Column("source", String, nullable=False),
        Column("fingerprint", String, nullable=False),
        Column("summary", JSON, nullable=False),
        Column("key_id", String, ForeignKey("keys.id")),
        Column("created_at", DateTime, nullable=False),
        Column("evidence", LargeBinary, nullable=False),
    )
    op.create_table(
        "activations",
        Column("id", Integer, primary_key=True),
        Column("model", String, nullable=False),
        Column("calibration_id", String, ForeignKey("calibrations.id"), nullable=False),
        Column("key_id", String, ForeignKey("keys.id")),
        Column("created_at", DateTime, nullable=False),
    )
    op.create_index("ix_activations_model", "activations", ["model", "id"])
    op.create_table(
        "predictions",
        Column("number", Integer, primary_key=True),
        Column("id", String, nullable=False, unique=True),
        Column("model", String, nullable=False),
        Column("calibration_id", String, ForeignKey("calibrations.id"), nullable=False),
        Column("image_hash", String, nullable=False),
        Column("patient_hash", String),
        Column("reference_hash", String),
        Column("decision", String, nullable=False),
        Column("answer", Text, nullable=False),
        Column("key_id", String, ForeignKey("keys.id")),
        Column("created_at", DateTime, nullable=False),
    )
    op.create_table(
        "jobs",
        Column("id", String, primary_key=True),
        Column("kind", String, nullable=False),
        Column("model", String, nullable=False),
        Column("options", JSON, nullable=False),
        Column("status", String, nullable=False, index=True),
        Column("progress", Float, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("result", JSON),
        Column("error", JSON),
        Column("patient_hash", String),
        Column("reference_hash", String),
        Column("key_id", String, ForeignKey("keys.id")),
        Column("created_at", DateTime, nullable=False),
        Column("finished_at", DateTime),
    )
