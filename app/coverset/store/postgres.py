"""PostgreSQL, for replicas and workers that share one store."""

from typing import Any

from sqlalchemy import Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError

from coverset.errors import InvalidInput

# A process that freezes while it holds the write lock must not stop the others for long.
_LOCK_LIMITS = "-c lock_timeout=120s -c idle_in_transaction_session_timeout=60s"
CONNECTION_OPTIONS: dict[str, Any] = {"connect_timeout": 5, "tcp_user_timeout": 30_000, "options": _LOCK_LIMITS}


def postgres_engine(url: str) -> Engine:
    try:
        parsed = make_url(url)
        if parsed.get_backend_name() not in ("postgresql", "postgres"):
            raise ValueError
        return create_engine(
            parsed.set(drivername="postgresql+psycopg"), connect_args=CONNECTION_OPTIONS, hide_parameters=True
        )
    except (ArgumentError, ValueError):
        raise InvalidInput("Write COVERSET_DATABASE_URL as postgresql://USER:PASSWORD@HOST/DATABASE.") from None
    except ImportError:
        raise InvalidInput("PostgreSQL needs a driver. Install Coverset with its extra: '.[postgres]'.") from None
