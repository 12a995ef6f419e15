"""One JSON object a line, on standard error, holding nothing that users sent."""

import io
import logging
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import structlog
from structlog.typing import EventDict, Processor


def configure_logs(level: str) -> None:
    processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        _describe_error,
    ]
    render = structlog.processors.JSONRenderer()
    structlog.configure(
        [*processors, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(_Stderr()),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(_Stderr())
    remove_meta = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(None, [remove_meta, render], processors))
    for name in ("coverset", "uvicorn", "huey"):
        logging.getLogger(name).handlers = [handler]
    logging.getLogger("uvicorn").setLevel(level.upper())
    # Other libraries, such as the image decoders, may quote a file's contents when they warn.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)


class _Stderr(io.StringIO):
    def write(self, text: str) -> int:
        # A log on a full disk must not fail requests.
        with suppress(OSError):
            sys.stderr.write(text)
        return len(text)


def _describe_error(logger: object, method: str, event: EventDict) -> EventDict:
    """Log where an error and its causes arose, but not their messages, which could quote an upload."""
    exc_info = event.pop("exc_info", None)
    error = event.pop("error", exc_info[1] if isinstance(exc_info, tuple) else None)
    while error is not None:
        frames = traceback.extract_tb(error.__traceback__)[-8:]
        trace = [f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}" for frame in frames]
        event.setdefault("errors", []).append({"type": type(error).__name__, "trace": trace})
        error = error.__cause__
    return event
