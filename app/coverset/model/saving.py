"""Saves a timm model as a bundle."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from coverset.errors import ModelFailure
from coverset.model.bundle import CONFIG_FILE, WEIGHTS_FILE, ModelConfig
from coverset.model.bundle_folder import refuse_taken, write_bundle
from coverset.model.training_hashes import TrainingHashes


def save_bundle(
    path: Path,
    config: ModelConfig,
    state_dict: Mapping[str, Tensor],
    *,
    hashes: TrainingHashes | None,
    card: str,
    half: bool,
) -> None:
    """Save a timm model's `state_dict` as a new bundle. `half` stores the weights in fp16 if they fit in it."""
    refuse_taken(path)
    if not all(tensor.isfinite().all() for tensor in state_dict.values() if tensor.is_floating_point()):
        raise ModelFailure("Some weights are not numbers, so training diverged. Train with a lower learning rate.")
    write_bundle(path, {WEIGHTS_FILE: encode_weights(state_dict, half), CONFIG_FILE: config.to_bytes()}, hashes, card)


def encode_weights(state_dict: Mapping[str, Tensor], half: bool) -> bytes:
    return safetensors.torch.save({name: _stored(tensor, half) for name, tensor in state_dict.items()})


def _stored(tensor: Tensor, half: bool) -> Tensor:
    # The copy also unties shared weights, which safetensors refuses.
    copy = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
    return copy.half() if half and copy.is_floating_point() and copy.half().isfinite().all() else copy
