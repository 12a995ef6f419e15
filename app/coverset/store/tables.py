"""The schema. Each change here needs a migration."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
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
    UniqueConstraint,
    text,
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


def _sparse_index(table: str, column: str, *, unique: bool = False) -> Index:
    known = text(f"{column} IS NOT NULL")
    return Index(f"ix_{table}_{column}", column, unique=unique, sqlite_where=known, postgresql_where=known)


metadata = MetaData()
# SQLite numbers only INTEGER keys by itself, and they have 64 bits there.
_Number = BigInteger().with_variant(Integer, "sqlite")

secret_checks = Table("secret_checks", metadata, Column("digest", String, primary_key=True))

# A person who has signed in has a row too, with a digest that no token has, so that their work can name them.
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

retirements = Table(
    "retirements",
    metadata,
    Column("model", String, primary_key=True),
    Column("key_id", ForeignKey("keys.id")),
    Column("created_at", UtcTime, nullable=False, default=now),
)

predictions = Table(
    "predictions",
    metadata,
    Column("number", _Number, primary_key=True),
    Column("id", String, nullable=False, unique=True),
    Column("model", String, nullable=False),
    Column("calibration_id", ForeignKey("calibrations.id"), nullable=False),
    Column("image_hash", String, nullable=False),
    Column("patient_hash", String),
    Column("reference_hash", String),
    # What monitoring counts once: the patient, else the reference.
    Column("unit_hash", String),
    Column("decision", String, nullable=False),
    Column("answer", Text, nullable=False),
    Column("key_id", ForeignKey("keys.id")),
    Column("created_at", UtcTime, nullable=False),
    # For a request with an idempotency key: a hash of the key and of the image's place in the request.
    Column("request_hash", String),
    _sparse_index("predictions", "request_hash", unique=True),
    Index("ix_predictions_by_day", "calibration_id", "created_at", "decision", "unit_hash"),
    _sparse_index("predictions", "patient_hash"),
    _sparse_index("predictions", "reference_hash"),
)

outcomes = Table(
    "outcomes",
    metadata,
    Column("number", _Number, primary_key=True),
    Column("prediction_id", ForeignKey("predictions.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("label", String),
    Column("audited", Boolean, nullable=False),
    Column("key_id", ForeignKey("keys.id")),
    Column("created_at", UtcTime, nullable=False, default=now),
)

# A series is a calibration and a way of measuring strangeness.
observations = Table(
    "observations",
    metadata,
    Column("number", _Number, primary_key=True),
    Column("series", String, nullable=False),
    Column("unit_hash", String),
    Column("likeliest", Integer, nullable=False),
    Column("strangeness", Float, nullable=False),
    UniqueConstraint("unit_hash", "series", name="uq_observations_unit"),
    Index("ix_observations_series", "series", "number"),
)

# The label is empty for the alarm that needs no outcomes.
alarms = Table(
    "alarms",
    metadata,
    Column("calibration_id", ForeignKey("calibrations.id"), primary_key=True),
    Column("label", String, primary_key=True),
    Column("raised_at", UtcTime, nullable=False, default=now),
)

# How likely it is that a key's recent images come from elsewhere. The key is empty for a caller without one.
streams = Table(
    "streams",
    metadata,
    Column("calibration_id", ForeignKey("calibrations.id"), primary_key=True),
    Column("key_id", String, primary_key=True),
    Column("odds", Float, nullable=False),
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
    Column("result", JSON(none_as_null=True)),
    Column("error", JSON(none_as_null=True)),
    Column("patient_hash", String),
    Column("reference_hash", String),
    Column("key_id", ForeignKey("keys.id")),
    Column("created_at", UtcTime, nullable=False, default=now),
    Column("finished_at", UtcTime),
    Column("actor", JSON(none_as_null=True)),
    Column("request_hash", String),
    _sparse_index("jobs", "request_hash", unique=True),
)

# Each idempotency key that has recorded something, and what came with it. Both are keyed hashes.
requests = Table(
    "requests",
    metadata,
    Column("request_hash", String, primary_key=True),
    Column("content_hash", String, nullable=False),
    Column("created_at", UtcTime, nullable=False, default=now),
)

# What a watched folder has answered. Purges leave it, or files that are still there would be answered again.
watched = Table("watched", metadata, Column("item_hash", String, primary_key=True))

# So that a validation can refuse them.
calibration_patients = Table(
    "calibration_patients",
    metadata,
    Column("calibration_id", ForeignKey("calibrations.id"), primary_key=True),
    Column("patient_hash", String, primary_key=True),
)

validations = Table(
    "validations",
    metadata,
    Column("job_id", ForeignKey("jobs.id"), primary_key=True),
    Column("calibration_id", ForeignKey("calibrations.id"), nullable=False, index=True),
    Column("passed", Boolean, nullable=False),
    Column("created_at", UtcTime, nullable=False, default=now),
)

# Triggers refuse to change or delete its rows.
trail = Table(
    "trail",
    metadata,
    Column("number", _Number, primary_key=True),
    Column("created_at", UtcTime, nullable=False, default=now),
    Column("action", String, nullable=False),
    Column("actor", JSON, nullable=False),
    Column("model", String),
    Column("target", String),
    Column("details", JSON, nullable=False),
)

# The targets that may be one patient's answer or job. They are kept apart, since a purge removes them.
trail_targets = Table(
    "trail_targets",
    metadata,
    Column("number", ForeignKey("trail.number"), primary_key=True),
    Column("target", String, nullable=False, index=True),
)
