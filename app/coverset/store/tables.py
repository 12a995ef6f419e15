"""The schema. Each change here needs a migration."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    Column,
    DateTime,
    Dialect,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
)


class UtcTime(TypeDecorator[datetime]):
    """SQLite has no time zones, so every database holds plain UTC."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def now() -> datetime:
    return datetime.now(UTC)


metadata = MetaData()

secret_checks = Table("secret_checks", metadata, Column("digest", String, primary_key=True))

keys = Table(
    "keys",
    metadata,
    Column("id", String, primary_key=True),
    Column("digest", String, nullable=False, unique=True),
    Column("name", String, nullable=False),
    Column("role", String, nullable=False),
    Column("created_at", UtcTime, nullable=False, default=now),
    Column("revoked_at", UtcTime),
)

calibrations = Table(
    "calibrations",
    metadata,
    Column("id", String, primary_key=True),
    Column("model", String, nullable=False, index=True),
    Column("source", String, nullable=False),
    Column("fingerprint", String, nullable=False),
    Column("summary", JSON, nullable=False),
    Column("key_id", ForeignKey("keys.id")),
    Column("created_at", UtcTime, nullable=False, default=now),
    Column("evidence", LargeBinary, nullable=False),
)

# Append-only: a model's last row names its active calibration, so an activation is one insert.
activations = Table(
    "activations",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model", String, nullable=False),
    Column("calibration_id", ForeignKey("calibrations.id"), nullable=False),
    Column("key_id", ForeignKey("keys.id")),
    Column("created_at", UtcTime, nullable=False, default=now),
    Index("ix_activations_model", "model", "id"),
)

predictions = Table(
    "predictions",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", String, nullable=False, unique=True),
    Column("model", String, nullable=False),
    Column("calibration_id", ForeignKey("calibrations.id"), nullable=False),
    Column("image_hash", String, nullable=False),
    Column("patient_hash", String),
    Column("reference_hash", String),
    Column("decision", String, nullable=False),
    Column("answer", Text, nullable=False),
    Column("key_id", ForeignKey("keys.id")),
    Column("created_at", UtcTime, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", String, primary_key=True),
    Column("kind", String, nullable=False),
    Column("model", String, nullable=False),
    Column("options", JSON, nullable=False),
    Column("status", String, nullable=False, default="queued", index=True),
    Column("progress", Float, nullable=False, default=0.0),
    Column("attempts", Integer, nullable=False, default=0),
    Column("result", JSON),
    Column("error", JSON),
    Column("patient_hash", String),
    Column("reference_hash", String),
    Column("key_id", ForeignKey("keys.id")),
    Column("created_at", UtcTime, nullable=False, default=now),
    Column("finished_at", UtcTime),
)
