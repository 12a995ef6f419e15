"""A pretrained timm model with a new head."""

from dataclasses import replace
from typing import Any

import torch
from timm.models import VisionTransformer
from torch import nn

from coverset.errors import InvalidInput
from coverset.images import Preprocessing
from coverset.model.architecture import heads
from coverset.model.bundle import ModelConfig
from coverset.model.importing import ImportOptions, describe, require_whole_patches
from coverset.model.network import Network
from coverset.model.pretrained import open_pretrained
from coverset.training.recipe import Recipe


def build_network(
    architecture: str, classes: tuple[str, ...], sizing: Preprocessing, recipe: Recipe
) -> tuple[Network, ModelConfig]:
    """The network has one view, for training. The config has the recipe's."""
    size = (sizing.height, sizing.width)
    model: Any = open_pretrained(architecture, size, {}, new_head=len(classes))
    # A head of zeros spares the pretrained layers its first, random gradients. timm's own starts with noise.
    random = torch.Generator().manual_seed(recipe.seed)
    for head in heads(model):
        for parameter in head.parameters():
            nn.init.normal_(parameter, std=recipe.head_noise, generator=random)
    options = ImportOptions(
        input_size=size, interpolation=sizing.interpolation, colour=sizing.colour, tile_microns=recipe.tile_microns
    )
    config = describe(model, classes, options)
    require_whole_patches(model, sizing)
    if isinstance(model, VisionTransformer):
        # An average over some patches is far from the average over all, which serving would take.
        if recipe.patch_share < 1 and model.global_pool != "token":
            raise InvalidInput("--patch-share needs a model that classifies by its class token, such as DeiT.")
        if recipe.depth is not None and recipe.depth < len(model.blocks):
            del model.blocks[recipe.depth :]
            config = replace(config, model_args={**config.model_args, "depth": recipe.depth})
    elif recipe.depth is not None or recipe.patch_share < 1:
        raise InvalidInput("--depth and --patch-share need a plain vision transformer, such as DeiT.")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return Network(model, config).to(device), replace(config, views=recipe.views)
