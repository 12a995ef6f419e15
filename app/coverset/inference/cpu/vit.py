"""The weights and shape of a plain vision transformer, and which bundles hold one."""

import re
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from coverset.inference.engine import Floats
from coverset.model.bundle import Bundle, ModelConfig, damaged

_PLAIN = re.compile(r"(?:deit|vit)_(tiny|small|base)(_distilled)?_patch(?:8|16|32)_(?:224|384)")
_HEADS = {"tiny": 3, "small": 6, "base": 12}
# Any other argument may change what timm computes.
_KNOWN_ARGUMENTS = {"img_size", "patch_size", "embed_dim", "depth", "num_heads"}


def is_plain_vit(config: ModelConfig) -> bool:
    arguments = {name for name, value in config.model_args.items() if (name, value) != ("global_pool", "token")}
    return bool(_PLAIN.fullmatch(config.architecture)) and arguments <= _KNOWN_ARGUMENTS


@dataclass(frozen=True)
class Affine:
    """A linear layer, whose weight is (outputs, inputs), or a layer norm's scale and shift."""

    weight: Floats
    bias: Floats


@dataclass(frozen=True)
class Block:
    norm1: Affine
    query: Affine
    key: Affine
    value: Affine
    projection: Affine
    norm2: Affine
    widen: Affine
    narrow: Affine


@dataclass(frozen=True)
class Vit:
    """`patches` reads raw pixels. `head` reads the prefix tokens (class, and distillation if any) end to end."""

    grid: tuple[int, int]
    patch: int
    heads: int
    prefix: Floats
    positions: Floats
    patches: Affine
    blocks: tuple[Block, ...]
    norm: Affine
    head: Affine

    @property
    def width(self) -> int:
        return int(self.prefix.shape[1])


def read_vit(bundle: Bundle) -> Vit:
    try:
        tensors = {name: value.astype(np.float32) for name, value in safetensors.numpy.load(bundle.weights).items()}
        vit = _take(tensors, bundle.config)
        if (
            tensors
            or len(vit.positions) != np.prod(vit.grid)
            or len(vit.head.bias) != len(bundle.config.network_classes)
        ):
            raise ValueError("the weights don't fit the architecture, input size and classes of its config")
    except Exception as error:
        raise damaged(bundle.name, error) from error
    return vit


def _take(tensors: dict[str, Floats], config: ModelConfig) -> Vit:
    def affine(name: str) -> Affine:
        return Affine(tensors.pop(f"{name}.weight"), tensors.pop(f"{name}.bias"))

    def block(name: str) -> Block:
        joint = affine(f"{name}.attn.qkv")
        query, key, value = map(Affine, np.split(joint.weight, 3), np.split(joint.bias, 3))
        norm1, *rest = (affine(f"{name}.{part}") for part in ("norm1", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2"))
        return Block(norm1, query, key, value, *rest)

    match = _PLAIN.fullmatch(config.architecture)
    assert match is not None
    size, distilled = match.groups()
    prefix = np.concatenate([tensors.pop(name)[0] for name in ["cls_token", "dist_token"][: 2 if distilled else 1]])
    heads = [affine(name) for name in ["head", "head_dist"][: len(prefix)]]
    positions = tensors.pop("pos_embed")[0]
    convolution = affine("patch_embed.proj")
    patch = convolution.weight.shape[-1]
    # Normalising the pixels is linear, so it folds into the first layer.
    by_pixel = convolution.weight.transpose(0, 2, 3, 1) / np.array(config.std)
    return Vit(
        grid=(config.preprocessing.height // patch, config.preprocessing.width // patch),
        patch=patch,
        heads=config.model_args.get("num_heads", _HEADS[size]),
        prefix=prefix + positions[: len(prefix)],
        positions=positions[len(prefix) :],
        patches=Affine(
            (by_pixel.reshape(len(by_pixel), -1) / 255).astype(np.float32),
            (convolution.bias - (by_pixel * config.mean).sum(axis=(1, 2, 3))).astype(np.float32),
        ),
        blocks=tuple(block(f"blocks.{index}") for index in range(config.model_args.get("depth", 12))),
        norm=affine("norm"),
        head=Affine(
            np.concatenate([head.weight for head in heads], axis=1) / np.float32(len(heads)),
            np.mean([head.bias for head in heads], axis=0),
        ),
    )
