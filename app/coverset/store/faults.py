"""A failed job's list of faulty rows, or a validation's list of misses.

It names files, so it stays out of the database and its backups, and is deleted after a day.
"""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from coverset.durable import write_private
from coverset.errors import Fault

KEPT_SECONDS = 24 * 3600


def save(folder: Path, job_id: str, faults: Sequence[Fault]) -> None:
    write_private(folder / job_id, json.dumps([asdict(fault) for fault in faults]).encode())


def load(folder: Path, job_id: str) -> list[Fault]:
    try:
        return [Fault(**fault) for fault in json.loads((folder / job_id).read_bytes())]
    except FileNotFoundError:
        return []


def delete_expired(folder: Path) -> None:
    for path in folder.iterdir():
        if time.time() - path.stat().st_mtime > KEPT_SECONDS:
            path.unlink(missing_ok=True)
