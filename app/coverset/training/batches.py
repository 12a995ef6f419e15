"""Moves examples to the device a few at a time."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from coverset.model.network import Network
from coverset.training.examples import Examples, Indices

# The most images in one pass. A larger batch is reached by adding up gradients.
PASS_SIZE = 32


def in_parts(rows: Indices, largest: int) -> list[Indices]:
    """Near-equal parts, so that no last batch of one image jolts the weights."""
    return np.array_split(rows, math.ceil(len(rows) / largest))


def images_of(examples: Examples, rows: Indices, network: Network) -> Tensor:
    """(n, 3, side, side) values from 0 to 255, on the network's device."""
    return torch.from_numpy(np.array(examples.pixels[rows])).to(network.mean.device).permute(0, 3, 1, 2).float()


@torch.no_grad()
def outputs_of(function: Callable[[Tensor], Tensor], network: Network, examples: Examples, rows: Indices) -> Tensor:
    """Apply a part of the network to unchanged images, in fp32."""
    network.eval()
    batches = (network.normalise(images_of(examples, part, network)) for part in in_parts(rows, PASS_SIZE))
    return torch.cat([function(batch).cpu() for batch in batches])
