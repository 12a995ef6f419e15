"""Shares out patients, and weighs their images, so that every class gets its due."""

import numpy as np
from numpy.typing import NDArray

from coverset.calibration.data import EXACT_SHARE
from coverset.conformal.arrays import Indices
from coverset.errors import InvalidInput

FEWEST_PATIENTS = 3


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


def require_learnable(labels: Indices, patients: Indices, exact: bool) -> None:
    if len(np.unique(labels)) < 2:
        raise InvalidInput("Every image has the same label. Give each class a folder, or add a table of labels.")
    if (count := len(np.unique(patients))) < (fewest := FEWEST_PATIENTS * (2 if exact else 1)):
        raise InvalidInput(f"Adapting needs at least {fewest} patients, and the upload has {count}. Add more.")
    if (np.bincount(np.unique(np.stack([patients, labels]), axis=1)[1]) > 1).sum() < 2:
        raise InvalidInput(
            "Fewer than two classes have more than one patient, so nothing can be learnt. Check that the labels are "
            "diagnoses, not ids, or add patients."
        )


def sides(labels: Indices, patients: Indices, exact: bool) -> tuple[Indices, Indices]:
    """The rows that fit a head, and those that calibrate it."""
    if not exact:
        return np.arange(len(labels)), np.arange(len(labels))
    calibrates = deal(labels, patients, [EXACT_SHARE], np.random.default_rng(0)) == 0
    return np.flatnonzero(~calibrates), np.flatnonzero(calibrates)


def balancing_weights(labels: Indices, patients: Indices, patient_power: float) -> NDArray[np.float64]:
    """Weights with a mean of 1 and the same sum in each class. At a power of 1, a class's patients count equally."""
    _, pair, counts = np.unique(np.stack([patients, labels]), axis=1, return_inverse=True, return_counts=True)
    weights = counts[pair] ** -float(patient_power)
    weights /= np.bincount(labels, weights)[labels]
    return np.asarray(weights / weights.mean())
