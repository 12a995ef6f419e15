"""The weights and shape of a plain vision transformer."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from coverset.inference.cpu.layouts import layout_of
from coverset.inference.engine import Floats
from coverset.model.bundle import Bundle, ModelConfig, damaged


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
    """`patches` reads raw pixels. The `prefix` is the class token, and any distillation token or registers.

    `head` reads the first `pooled` of them end to end, and has no rows in a backbone. In a `gated` block, the first
    half of what `widen` gives is the gate of the second.
    """

    grid: tuple[int, int]
    patch: int
    heads: int
    gated: bool
    pooled: int
    prefix: Floats
    positions: Floats
    patches: Affine
    blocks: tuple[Block, ...]
    norm: Affine
    head: Affine

    @property
    def width(self) -> int:
        return int(self.prefix.shape[1])

    @property
    def patches_and_depth(self) -> tuple[int, int]:
        return len(self.positions), len(self.blocks)


def read_vit(bundle: Bundle) -> Vit:
    try:
        stored = safetensors.numpy.load(bundle.weights)
        tensors = {name: value.astype(np.float32, copy=False) for name, value in stored.items()}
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

    def scaled(name: str, layer_scale: str) -> Affine:
        """LayerScale multiplies a layer's outputs, so it folds into the layer."""
        layer, scale = affine(name), tensors.pop(f"{layer_scale}.gamma", None)
        return layer if scale is None else Affine(layer.weight * scale[:, None], layer.bias * scale)

    def block(name: str) -> Block:
        joint = affine(f"{name}.attn.qkv")
        query, key, value = map(Affine, np.split(joint.weight, 3), np.split(joint.bias, 3))
        norm1, norm2, widen = (affine(f"{name}.{part}") for part in ("norm1", "norm2", "mlp.fc1"))
        projection, narrow = scaled(f"{name}.attn.proj", f"{name}.ls1"), scaled(f"{name}.mlp.fc2", f"{name}.ls2")
        return Block(norm1, query, key, value, projection, norm2, widen, narrow)

    layout = layout_of(config)
    assert layout is not None
    pooled = 2 if layout.distilled else 1
    names = ["cls_token", "dist_token"][:pooled] + ["reg_token"] * ("reg_token" in tensors)
    prefix, positions = np.concatenate([tensors.pop(name)[0] for name in names]), tensors.pop("pos_embed")[0]
    if layout.places_prefix:
        prefix, positions = prefix + positions[: len(prefix)], positions[len(prefix) :]
    no_head = Affine(np.zeros((0, prefix.shape[1]), np.float32), np.zeros(0, np.float32))
    heads = [affine(name) if config.network_classes else no_head for name in ["head", "head_dist"][:pooled]]
    convolution = affine("patch_embed.proj")
    patch = convolution.weight.shape[-1]
    # Normalising the pixels is linear, so it folds into the first layer.
    by_pixel = convolution.weight.transpose(0, 2, 3, 1) / np.array(config.std)
    return Vit(
        grid=(config.preprocessing.height // patch, config.preprocessing.width // patch),
        patch=patch,
        heads=layout.heads,
        gated=layout.gated,
        pooled=pooled,
        prefix=prefix,
        positions=positions,
        patches=Affine(
            (by_pixel.reshape(len(by_pixel), -1) / 255).astype(np.float32),
            (convolution.bias - (by_pixel * config.mean).sum(axis=(1, 2, 3))).astype(np.float32),
        ),
        blocks=tuple(block(f"blocks.{index}") for index in range(layout.depth)),
        norm=affine("norm"),
        head=Affine(
            np.concatenate([head.weight for head in heads], axis=1) / np.float32(len(heads)),
            np.mean([head.bias for head in heads], axis=0),
        ),
    )
