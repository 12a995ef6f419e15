"""A pretrained timm model with a new head."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from timm.models import VisionTransformer
from torch import nn

from coverset.errors import InvalidInput
from coverset.images import Preprocessing
from coverset.model.bundle import ModelConfig
from coverset.model.importing import ImportOptions, describe, open_pretrained
from coverset.model.network import Network
from coverset.model.training_hashes import TrainingHashes
from coverset.training.recipe import Recipe


def build_network(
    architecture: str, classes: tuple[str, ...], sizing: Preprocessing, recipe: Recipe
) -> tuple[Network, ModelConfig]:
    """The network has one view, for training. The config has the recipe's."""
    if TrainingHashes.load(Path(architecture.removeprefix("local-dir:"))) is not None:
        raise InvalidInput(
            "Training can't start from a model that Coverset trained: the new one wouldn't know to refuse its "
            "images for calibration. Train on the old and new data together."
        )
    size = (sizing.height, sizing.width)
    model: Any = open_pretrained(architecture, size, {"num_classes": len(classes)})
    # A head of zeros spares the pretrained layers its first, random gradients. timm's own starts with noise.
    random = torch.Generator().manual_seed(recipe.seed)
    for head in heads(model):
        for parameter in head.parameters():
            nn.init.normal_(parameter, std=recipe.head_noise, generator=random)
    options = ImportOptions(
        input_size=size, interpolation=sizing.interpolation, colour=sizing.colour, tile_microns=recipe.tile_microns
    )
    config = describe(model, classes, options)
    if isinstance(model, VisionTransformer):
        if size[0] % (patch := model.patch_embed.patch_size[0]):
            raise InvalidInput(f"Make the input size a multiple of {patch}, or the model won't see the image's edges.")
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


def heads(model: Any) -> tuple[nn.Module, ...]:
    """A distilled DeiT has two heads, and averages them."""
    found = model.get_classifier()
    return found if isinstance(found, tuple) else (found,)
