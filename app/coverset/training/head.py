"""Trains the last layer alone, as adapting does, but into the network's own classifier."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from coverset.model.architecture import heads
from coverset.model.bundle import VIEWS
from coverset.model.network import Network, view_of
from coverset.training.batches import PASS_SIZE, in_parts, outputs_of
from coverset.training.examples import Examples
from coverset.training.folds import FEWEST_PATIENTS
from coverset.training.head_fitting import fit_head, views_for
from coverset.training.objective import validate
from coverset.training.progress import Validation
from coverset.training.recipe import Recipe
from coverset.training.splits import Fold
from coverset.training.tuner import OnStage


def train_head(network: Network, examples: Examples, fold: Fold, recipe: Recipe, on_progress: OnStage) -> Validation:
    model: Any = network.model
    views = VIEWS[: views_for(len(fold.training))]

    def embed(images: Tensor) -> Tensor:
        each = (model.forward_head(model.forward_features(view_of(images, *view)), pre_logits=True) for view in views)
        return torch.stack([features.flatten(1) for features in each], dim=1)

    # The fitting wants its rows in a random order.
    training = np.random.default_rng(recipe.seed).permutation(fold.training)
    parts, found = in_parts(training, PASS_SIZE), []
    for rows in parts:
        found.append(outputs_of(embed, network, examples, rows).numpy())
        on_progress("features", len(found), len(parts))
    patients = examples.patients[training]
    owners = patients if len(np.unique(patients)) >= FEWEST_PATIENTS else training
    head = fit_head([np.concatenate(found).__getitem__], examples.labels[training], owners, len(examples.classes)).head
    for layer in heads(model):
        weight = torch.from_numpy(head.weight).reshape_as(layer.get_parameter("weight"))
        layer.load_state_dict({"weight": weight, "bias": torch.from_numpy(head.bias)})
    return validate(outputs_of(model, network, examples, fold.validation), examples, fold.validation, recipe)
