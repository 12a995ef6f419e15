"""Trains the last layer alone: one pass over the images, then a logistic regression."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from coverset.model.network import Network
from coverset.training.backbone import heads
from coverset.training.batches import PASS_SIZE, in_parts, outputs_of
from coverset.training.examples import Examples
from coverset.training.objective import loss_weights, validate, weighted_loss
from coverset.training.progress import Validation
from coverset.training.recipe import Recipe
from coverset.training.splits import Fold
from coverset.training.tuner import OnStage

PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0001)


def fit_head(network: Network, examples: Examples, fold: Fold, recipe: Recipe, on_progress: OnStage) -> Validation:
    """Keep the ridge penalty with the lowest validation loss."""
    features = _features(network, examples, fold, on_progress)
    training, validation = features.tensor_split([len(fold.training)])
    centre, spread = training.mean(dim=0), training.std(dim=0).clamp(min=1e-3)
    labels, weights = torch.from_numpy(examples.labels[fold.training]), loss_weights(examples, fold.training, recipe)
    layer = torch.nn.Linear(features.shape[1], len(examples.classes))
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    candidates = []
    for penalty in PENALTIES:
        _regress(layer, (training - centre) / spread, labels, weights, penalty)
        matrix = layer.weight.detach() / spread
        bias = layer.bias.detach() - matrix @ centre
        candidates.append((validate(validation @ matrix.T + bias, examples, fold.validation, recipe), matrix, bias))
    scores, matrix, bias = min(candidates, key=lambda candidate: candidate[0].loss)
    for head in heads(network.model):
        head.load_state_dict({"weight": matrix.view_as(head.get_parameter("weight")), "bias": bias})
    return scores


def _features(network: Network, examples: Examples, fold: Fold, on_progress: OnStage) -> Tensor:
    model: Any = network.model

    def embed(images: Tensor) -> Tensor:
        features: Tensor = model.forward_head(model.forward_features(images), pre_logits=True)
        return features

    parts, found = in_parts(np.concatenate([fold.training, fold.validation]), PASS_SIZE), []
    for rows in parts:
        found.append(outputs_of(embed, network, examples, rows))
        on_progress("features", len(found), len(parts))
    return torch.cat(found)


def _regress(layer: torch.nn.Linear, features: Tensor, labels: Tensor, weights: Tensor, penalty: float) -> None:
    optimiser = torch.optim.LBFGS(layer.parameters(), max_iter=200, history_size=10, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        loss = weighted_loss(layer(features), labels, weights) / len(labels) + penalty / 2 * layer.weight.square().sum()
        loss.backward()
        return loss

    optimiser.step(objective)
