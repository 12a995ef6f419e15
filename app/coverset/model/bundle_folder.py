"""Writes a bundle's folder, whole or not at all."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from coverset.durable import sync
from coverset.errors import Conflict
from coverset.model.training_hashes import TrainingHashes

CARD_FILE = "README.md"


def refuse_taken(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise Conflict(f"There is already a model named '{path.name}'. Choose another name.")


def write_bundle(path: Path, files: Mapping[str, bytes], hashes: TrainingHashes | None, card: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".saving-", dir=path.parent) as scratch:
        # The scratch folder is private. One made inside it follows the umask, so a service's user can read it.
        draft = Path(scratch, "bundle")
        draft.mkdir()
        for name, content in {**files, CARD_FILE: card.encode()}.items():
            (draft / name).write_bytes(content)
        if hashes is not None:
            hashes.save(draft)
        for each in [*draft.iterdir(), draft]:
            sync(each)
        try:
            draft.rename(path)
        except OSError:
            refuse_taken(path)
            raise
    sync(path.parent)
