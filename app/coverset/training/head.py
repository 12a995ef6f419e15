"""Trains the last layer alone, as adapting does, but into the network's own classifier."""

from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from coverset.cores import core_count
from coverset.images import parallel_map
from coverset.inference.engines import engine_loaders, is_exact
from coverset.model.architecture import heads
from coverset.model.bundle import VIEWS, Bundle, ModelConfig
from coverset.model.head import Floats
from coverset.model.network import Network
from coverset.model.saving import encode_weights
from coverset.training.batches import outputs_of
from coverset.training.examples import Examples
from coverset.training.folds import FEWEST_PATIENTS
from coverset.training.head_fitting import fit_head, views_for
from coverset.training.objective import validate
from coverset.training.progress import Validation
from coverset.training.recipe import Recipe
from coverset.training.splits import Fold
from coverset.training.tuner import FROZEN_PLANS, Images, OnStage, candidate_plans


def train_head(
    network: Network, config: ModelConfig, examples: Examples, fold: Fold, recipe: Recipe, on_progress: OnStage
) -> Validation:
    """It sees each image through fp32 and through the engines that may serve it, so that they cost little."""
    model: Any = network.model
    bundle = Bundle(Path(), replace(config, views=1), encode_weights(model.state_dict(), half=True))
    plans = candidate_plans(bundle, Images(examples.pixels, examples.labels, fold.training))[:FROZEN_PLANS]
    exact = next(load for name, load in engine_loaders(bundle, None).items() if is_exact(name))
    engines = [exact(), *(engine_loaders(bundle, plan)["onnx-int8"]() for plan in plans)]
    views = [*zip(VIEWS[: max(views_for(len(fold.training)), len(engines))], cycle(engines))]

    def embed(row: int) -> Floats:
        pixels = examples.pixels[row]
        turned = ((np.flip(pixels.swapaxes(0, 1) if swap else pixels, axes), engine) for (swap, axes), engine in views)
        return np.concatenate([engine.run(image[None].copy())[1][:, 0] for image, engine in turned])

    # The fitting wants its rows in a random order.
    training, found = np.random.default_rng(recipe.seed).permutation(fold.training), []
    for embeddings in parallel_map(embed, training, core_count()):
        found.append(embeddings)
        on_progress("features", len(found), len(training))
    patients = examples.patients[training]
    owners = patients if len(np.unique(patients)) >= FEWEST_PATIENTS else training
    head = fit_head([np.stack(found).__getitem__], examples.labels[training], owners, len(examples.classes)).head
    for layer in heads(model):
        weight = torch.from_numpy(head.weight).reshape_as(layer.get_parameter("weight"))
        layer.load_state_dict({"weight": weight, "bias": torch.from_numpy(head.bias)})
    return validate(outputs_of(model, network, examples, fold.validation), examples, fold.validation, recipe)
