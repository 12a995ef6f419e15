"""Shares out patients, and weighs their images, so that every class gets its due."""

import numpy as np
from numpy.typing import NDArray

from coverset.conformal.arrays import Indices


def deal(labels: Indices, patients: Indices, shares: list[float], random: np.random.Generator) -> Indices:
    """Give each row the number of its part. The patients that the shares leave over make a last part.

    Patients are sorted by their rarest class and dealt in turn, so that each part gets its share of every class.
    """
    codes = np.unique(patients, return_inverse=True)[1]
    pairs = np.unique(np.stack([codes, labels]), axis=1)
    rarity = np.argsort(np.argsort(np.bincount(pairs[1]), kind="stable"))
    rarest = np.full(codes.max() + 1, len(rarity))
    np.minimum.at(rarest, pairs[0], rarity[pairs[1]])
    due = np.array([*shares, 1 - sum(shares)])
    owed = np.zeros_like(due)
    parts = np.empty_like(rarest)
    for patient in np.lexsort((random.random(len(rarest)), rarest)):
        owed += due
        parts[patient] = owed.argmax()
        owed[parts[patient]] -= 1
    return parts[codes]


def balancing_weights(labels: Indices, patients: Indices, patient_power: float) -> NDArray[np.float64]:
    """Weights with a mean of 1 and the same sum in each class. At a power of 1, a class's patients count equally."""
    _, pair, counts = np.unique(np.stack([patients, labels]), axis=1, return_inverse=True, return_counts=True)
    weights = counts[pair] ** -float(patient_power)
    weights /= np.bincount(labels, weights)[labels]
    return np.asarray(weights / weights.mean())
