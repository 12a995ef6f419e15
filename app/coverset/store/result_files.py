"""A job's result files, such as a slide's tiles and pictures, in a folder that outlasts the upload."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from coverset.durable import sync, write_private


def save(folder: Path, job_id: str, files: Mapping[str, bytes]) -> None:
    (folder / job_id).mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        write_private(folder / job_id / name, content)
    sync(folder)


def delete(folder: Path, job_id: str) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(folder / job_id)


def copy(folder: Path, job_id: str, target: Path) -> None:
    """Results that are deleted meanwhile are left out."""
    with suppress(FileNotFoundError):
        save(target, job_id, {path.name: path.read_bytes() for path in (folder / job_id).iterdir()})
