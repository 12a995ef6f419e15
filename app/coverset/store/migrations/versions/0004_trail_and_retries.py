"""The trail, validations, idempotency keys and watched folders."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, DateTime, ForeignKey, Integer, String, text

revision = "0004"
down_revision = "0003"

_NUMBER = BigInteger().with_variant(Integer, "sqlite")
_REFUSAL = "'the trail can only be added to'"


def upgrade() -> None:
    known = text("request_hash IS NOT NULL")
    op.add_column("jobs", Column("actor", JSON))
    for table in ("predictions", "jobs"):
        op.add_column(table, Column("request_hash", String))
        op.create_index(
            f"ix_{table}_request_hash", table, ["request_hash"], unique=True, sqlite_where=known, postgresql_where=known
        )
    op.create_table(
        "requests",
        Column("request_hash", String, primary_key=True),
        Column("content_hash", String, nullable=False),
        Column("created_at", DateTime, nullable=False),
    )
    op.create_table("watched", Column("item_hash", String, primary_key=True))
    op.create_table(
        "calibration_patients",
        Column("calibration_id", String, ForeignKey("calibrations.id"), primary_key=True),
        Column("patient_hash", String, primary_key=True),
    )
    op.create_table(
        "validations",
        Column("job_id", String, ForeignKey("jobs.id"), primary_key=True),
        Column("calibration_id", String, ForeignKey("calibrations.id"), nullable=False, index=True),
        Column("passed", Boolean, nullable=False),
        Column("created_at", DateTime, nullable=False),
    )
    op.create_table(
        "trail",
        Column("number", _NUMBER, primary_key=True),
        Column("created_at", DateTime, nullable=False),
        Column("action", String, nullable=False),
        Column("actor", JSON, nullable=False),
        Column("model", String),
        Column("target", String),
        Column("details", JSON, nullable=False),
    )
    op.create_table(
        "trail_targets",
        Column("number", _NUMBER, ForeignKey("trail.number"), primary_key=True),
        Column("target", String, nullable=False, index=True),
    )
    if op.get_bind().dialect.name == "sqlite":
        for change in ("UPDATE", "DELETE"):
            op.execute(
                f"CREATE TRIGGER trail_refuses_{change.lower()} BEFORE {change} ON trail "
                f"BEGIN SELECT RAISE(ABORT, {_REFUSAL}); END"
            )
    else:
        op.execute(
            "CREATE FUNCTION trail_refuses() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$ BEGIN RAISE EXCEPTION {_REFUSAL}; END $$"
        )
        op.execute(
            "CREATE TRIGGER trail_refuses BEFORE UPDATE OR DELETE OR TRUNCATE ON trail "
            "FOR EACH STATEMENT EXECUTE FUNCTION trail_refuses()"
        )
