"""Lets interrupted training go on. Checkpoints are safetensors and JSON, so loading one runs no code."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from torch import Tensor

from coverset.errors import Conflict

TensorGroups = dict[str, dict[str, Tensor]]


@dataclass(frozen=True)
class Checkpoint:
    """One run's file. `identity` stands for the data and the recipe."""

    path: Path
    identity: str

    def save(self, groups: Mapping[str, Mapping[str, Tensor]], state: Mapping[str, Any]) -> None:
        tensors = {
            f"{group}/{name}": tensor.detach().cpu().contiguous().clone()
            for group, members in groups.items()
            for name, tensor in members.items()
        }
        draft = self.path.with_suffix(".part")
        safetensors.torch.save_file(tensors, draft, {"identity": self.identity, "state": json.dumps(state)})
        draft.replace(self.path)

    def load(self) -> tuple[TensorGroups, dict[str, Any]]:
        """Both are empty if the run hasn't started."""
        groups: TensorGroups = {}
        if not self.path.exists():
            return groups, {}
        try:
            with safe_open(self.path, "pt") as file:
                metadata = file.metadata()
                for key in file.keys():  # noqa: SIM118
                    group, _, name = key.partition("/")
                    groups.setdefault(group, {})[name] = file.get_tensor(key)
        except SafetensorError as error:
            raise Conflict("This model's training checkpoint is damaged. Start again with --restart.") from error
        if metadata["identity"] != self.identity:
            raise Conflict(
                "An unfinished training of this model used other data or another recipe. "
                "Repeat its command to resume it, or discard it with --restart."
            )
        return groups, json.loads(metadata["state"])


@contextmanager
def workspace(destination: Path, restart: bool) -> Iterator[Path]:
    """A hidden folder beside the bundle, kept only if training stops with something to resume."""
    folder = destination.with_name(f".{destination.name}.training")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise Conflict("Another process is training a model of this name. Wait for it, or choose another.") from None
    try:
        with lock:
            for path in folder.glob("*.safetensors") if restart else ():
                path.unlink()
            yield folder
    finally:
        if destination.exists() or not any(folder.glob("*.safetensors")):
            shutil.rmtree(folder)
