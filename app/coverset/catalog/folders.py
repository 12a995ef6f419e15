"""Finds models by name, and notices when their files change."""

import re
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from coverset.errors import Conflict, InvalidInput, NotFound
from coverset.model.bundle import CALIBRATION_FILE, CONFIG_FILE, HEAD_FILE, TUNING_FILE, WEIGHTS_FILE
from coverset.model.loading import Loading

Loaded = TypeVar("Loaded")

_IN_WHEEL = Path(__file__).parents[1] / "reference_models"
PACKAGED = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[3] / "models"
_FILES = (CONFIG_FILE, WEIGHTS_FILE, HEAD_FILE, CALIBRATION_FILE, TUNING_FILE)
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
        raise InvalidInput("A model's name is up to 64 letters, digits, '.', '_' or '-', and starts with no symbol.")
    if (folder / name).exists() or name in model_names([PACKAGED]):
        raise Conflict(f"The name '{name}' is taken. Choose another, since calibrations are filed under it.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def _is_bundle(root: Path, name: str) -> bool:
    return bool(_FOLDER_NAME.fullmatch(name)) and any(
        _version(root / name / file) for file in (CONFIG_FILE, WEIGHTS_FILE)
    )


class Catalog(Generic[Loaded]):
    """Keeps what `load` made of each bundle until the bundle's files change."""

    def __init__(self, folders: Sequence[Path], load: Callable[[Path], Loaded]) -> None:
        self._folders = [folder.resolve() for folder in folders]
        self._load = load
        self._loaded: dict[str, tuple[object, Loading[Loaded]]] = {}
        self._lock = threading.Lock()

    def names(self) -> list[str]:
        return model_names(self._folders)

    def get(self, name: str) -> Loaded:
        path = bundle_path(self._folders, name)
        version = [_version(path / file) for file in _FILES]
        with self._lock:
            if name not in self._loaded or self._loaded[name][0] != version:
                self._loaded[name] = version, Loading(name, partial(self._load, path))
        return self._loaded[name][1].get()


def _version(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
