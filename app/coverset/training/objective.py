"""What training minimises, and how validation is scored."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from coverset.training.examples import Examples, Indices
from coverset.training.folds import balancing_weights
from coverset.training.progress import Validation
from coverset.training.recipe import Recipe


def loss_weights(examples: Examples, rows: Indices, recipe: Recipe) -> Tensor:
    """The guarantee is for each class and patient, so the loss leans the same way.

    It goes half-way for patients: counting them equally would let one with a single image outweigh whole batches.
    """
    if not recipe.balance:
        return torch.ones(len(rows))
    return torch.from_numpy(balancing_weights(examples.labels[rows], examples.patients[rows], 0.5)).float()


def weighted_loss(logits: Tensor, labels: Tensor, weights: Tensor, smoothing: float = 0.0) -> Tensor:
    """The sum over the images, so that parts of a batch add up."""
    return (weights * functional.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)).sum()


def validate(logits: Tensor, examples: Examples, rows: Indices, recipe: Recipe) -> Validation:
    labels = examples.labels[rows]
    loss = weighted_loss(logits, torch.from_numpy(labels), loss_weights(examples, rows, recipe)) / len(rows)
    right = logits.argmax(dim=1).numpy() == labels
    return Validation(float(loss), float(np.mean(right * balancing_weights(labels, examples.patients[rows], 1))))
