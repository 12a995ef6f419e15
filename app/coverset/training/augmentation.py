"""Random changes to training images that leave the diagnosis as it is."""

import torch
from torch import Tensor
from torch.nn import functional

from coverset.training.recipe import Recipe

# Optical densities of haematoxylin, eosin and DAB (Ruifrok and Johnston, 2001). They span every colour.
_STAINS = torch.tensor([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])


def augment(images: Tensor, recipe: Recipe) -> Tensor:
    """Change (n, 3, side, side) values from 0 to 255. Nothing is resampled: training must see served sharpness."""
    if recipe.shift:
        images = _shift(images, round(recipe.shift * images.shape[-1]))
    if recipe.turns:
        images = torch.stack([_turn(image, int(torch.randint(8, ()))) for image in images])
    return _restain(images, recipe.stain) if recipe.stain else images


def _shift(images: Tensor, reach: int) -> Tensor:
    side = images.shape[-1]
    padded = functional.pad(images, (reach,) * 4, mode="reflect")
    corners = torch.randint(2 * reach + 1, (len(images), 2)).tolist()
    return torch.stack([image[:, y : y + side, x : x + side] for image, (y, x) in zip(padded, corners, strict=True)])


def _turn(image: Tensor, index: int) -> Tensor:
    return (image.flip(2) if index >= 4 else image).rot90(index % 4, (1, 2))


def _restain(images: Tensor, strength: float) -> Tensor:
    """Vary the amount of each stain, of all together, and the colour of the light."""
    noise = strength * (2 * torch.rand(len(images), 7) - 1)
    mixing = _STAINS.inverse() @ torch.diag_embed(1 + noise[:, :3] + noise[:, 3:4]) @ _STAINS
    density = -((images.flatten(2) + 1) / 256).log()
    density = mixing.mT.to(images.device) @ density + noise[:, 4:, None].to(images.device) / 4
    return (256 * (-density).exp() - 1).clamp(0, 255).view(images.shape)
