"""Weights in seven bits, after evening out their inputs' channels."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from coverset.inference.cpu.vit import Affine, Block
from coverset.inference.engine import Floats
from coverset.model.plan import Range

# Processors without VNNI add pairs of products in 16 bits, which eight-bit weights would overflow.
_LARGEST_WEIGHT = 63


@dataclass(frozen=True)
class Quantised:
    weight: NDArray[np.int8]
    scale: Floats
    bias: Floats


def quantise(layer: Affine, input_mean: Floats | None = None) -> Quantised:
    """The bias takes up the error that rounding makes on the mean input."""
    scale = np.maximum(np.abs(layer.weight).max(axis=1), 1e-12) / np.float32(_LARGEST_WEIGHT)
    weight = np.rint(layer.weight / scale[:, None])
    bias = layer.bias if input_mean is None else layer.bias + _dot(layer.weight - weight * scale[:, None], input_mean)
    return Quantised(weight.astype(np.int8), scale, bias)


def even_out(block: Block, attention: Range, projection: Range, widen: Range) -> Block:
    """The same function, with each layer's input centred and its wide channels narrowed (as in SmoothQuant).

    All of an input's channels share one eight-bit scale, which a few wide ones would otherwise use up.
    """
    norm1, (query, key, value) = _shift(block.norm1, attention, block.query, block.key, block.value)
    # Attention averages values, so whatever is done to their channels is done to its output's.
    value, (projected,) = _shift(value, projection, block.projection)
    norm2, (widened,) = _shift(block.norm2, widen, block.widen)
    return replace(
        block, norm1=norm1, query=query, key=key, value=value, projection=projected, norm2=norm2, widen=widened
    )


def _shift(source: Affine, output: Range, *readers: Affine) -> tuple[Affine, list[Affine]]:
    largest = np.max([np.abs(reader.weight).max(axis=0) for reader in readers], axis=0)
    scale = np.sqrt(np.maximum(output.reach, 1e-3 * output.reach.max() + 1e-12) / np.maximum(largest, 1e-6))
    narrowed = Affine((source.weight.T / scale).T, (source.bias - output.mean) / scale)
    return narrowed, [Affine(each.weight * scale, each.bias + _dot(each.weight, output.mean)) for each in readers]


def _dot(matrix: Floats, vector: Floats) -> Floats:
    # Not BLAS, whose order of adding differs between processors.
    return np.asarray((matrix.astype(np.float64) * vector).sum(axis=1), dtype=np.float32)
