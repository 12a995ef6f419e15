"""Finds bundles by name in the folders of models."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from coverset.errors import Conflict, InvalidInput, NotFound
from coverset.model.bundle import (
    CALIBRATION_FILE,
    CASE_HEAD_FILE,
    CONFIG_FILE,
    HEAD_FILE,
    PENDING_FILE,
    TUNING_FILE,
    WEIGHTS_FILE,
)

_IN_WHEEL = Path(__file__).parents[1] / "reference_models"
PACKAGED = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[3] / "models"
_FILES = (CONFIG_FILE, WEIGHTS_FILE, HEAD_FILE, CASE_HEAD_FILE, CALIBRATION_FILE, TUNING_FILE)
_NEW_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_FOLDER_NAME = re.compile(r"[\w][^/\\\x00]{0,63}")


def model_names(folders: Sequence[Path]) -> list[str]:
    paths = (path for root in folders for path in root.glob("*"))
    return sorted({path.name for path in paths if _is_bundle(path.parent, path.name)})


def bundle_path(folders: Sequence[Path], name: str) -> Path:
    for root in folders:
        if _is_bundle(root, name):
            return root / name
    raise NotFound(f"No model has that name. The models are: {', '.join(model_names(folders)) or 'none'}.")


def new_bundle_path(folder: Path, name: str) -> Path:
    if not _NEW_NAME.fullmatch(name):
        raise InvalidInput("A model's name is up to 64 ASCII letters, digits, '.', '_' or '-', with no symbol first.")
    if (folder / name).exists() or name in model_names([PACKAGED]):
        raise Conflict(f"The name '{name}' is taken. Choose another, since calibrations are filed under it.")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise Conflict("The models' folder can't be written to. Set COVERSET_MODELS to one that can.")
    return folder / name


def _is_bundle(root: Path, name: str) -> bool:
    if not _FOLDER_NAME.fullmatch(name) or _version(root / name / PENDING_FILE):
        return False
    return any(_version(root / name / file) for file in (CONFIG_FILE, WEIGHTS_FILE))


def bundle_version(path: Path) -> object:
    """Changes whenever one of the bundle's files does."""
    return [_version(path / file) for file in _FILES]


def _version(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
