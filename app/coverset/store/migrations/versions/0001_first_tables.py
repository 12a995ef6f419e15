"""Keys, calibrations, the record, monitoring and jobs."""

from alembic import op
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Float,
    ForeignKey,
    Integer,
    LargeBinary,
    String,
    Text,
    UniqueConstraint,
    text,
)

revision = "0001"
down_revision = None


def upgrade() -> None:
    number = BigInteger().with_variant(Integer, "sqlite")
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
        Column("number", number, primary_key=True),
        Column("id", String, nullable=False, unique=True),
        Column("model", String, nullable=False),
        Column("calibration_id", String, ForeignKey("calibrations.id"), nullable=False),
        Column("image_hash", String, nullable=False),
        Column("patient_hash", String),
        Column("reference_hash", String),
        Column("unit_hash", String),
        Column("decision", String, nullable=False),
        Column("answer", Text, nullable=False),
        Column("key_id", String, ForeignKey("keys.id")),
        Column("created_at", DateTime, nullable=False),
    )
    op.create_index("ix_predictions_by_day", "predictions", ["calibration_id", "created_at", "decision", "unit_hash"])
    for name in ("patient_hash", "reference_hash"):
        known = text(f"{name} IS NOT NULL")
        op.create_index(f"ix_predictions_{name}", "predictions", [name], sqlite_where=known, postgresql_where=known)
    op.create_table(
        "outcomes",
        Column("number", number, primary_key=True),
        Column("prediction_id", String, ForeignKey("predictions.id", ondelete="CASCADE"), nullable=False, index=True),
        Column("label", String),
        Column("audited", Boolean, nullable=False),
        Column("key_id", String, ForeignKey("keys.id")),
        Column("created_at", DateTime, nullable=False),
    )
    op.create_table(
        "observations",
        Column("number", number, primary_key=True),
        Column("series", String, nullable=False),
        Column("unit_hash", String),
        Column("likeliest", Integer, nullable=False),
        Column("strangeness", Float, nullable=False),
        UniqueConstraint("unit_hash", "series", name="uq_observations_unit"),
    )
    op.create_index("ix_observations_series", "observations", ["series", "number"])
    op.create_table(
        "alarms",
        Column("calibration_id", String, ForeignKey("calibrations.id"), primary_key=True),
        Column("label", String, primary_key=True),
        Column("raised_at", DateTime, nullable=False),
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
