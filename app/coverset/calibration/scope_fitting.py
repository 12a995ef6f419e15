"""Summarises a calibration's images, and measures each against a summary that lacks its patient."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dtrtri

from coverset.conformal.arrays import Flags, Indices
from coverset.conformal.outliers import stray_limit
from coverset.inference.engine import Floats
from coverset.model.scope import Landmarks, Scope

_FOLDS = 10
_FEWEST_PATIENTS = 3
_MOST_FITTED = 4000
_APPEARANCES_KEPT = 1024
_ROWS_AT_ONCE = 1024
_SHRINKAGE = 0.01
# A class's scale starts as that of all classes, with the weight of this many images.
_SCALE_PRIOR = 10
# Where there are too few patients for a conformal limit, it is this many times the 90th percentile.
_SPARE_LIMIT = 1.4

Fit = Callable[[Indices], Landmarks]


def fit_scope(
    embeddings: Floats,
    appearances: Floats,
    resavings: Floats,
    labels: Indices,
    patients: Indices,
    classes: int,
    usable: Flags | None = None,
) -> tuple[Scope | None, Floats]:
    """The summary, and the images' distances from each class. Rows come in a random order.

    `embeddings` and the distances have a first axis for the engines, which all share one summary. `resavings` are
    changes of appearance that should count for little. Rows that aren't `usable` are only measured.
    """
    if len(np.unique(patients)) < _FEWEST_PATIENTS:
        return None, np.zeros((*embeddings.shape[:2], classes), np.float32)

    usable = np.ones(len(labels), bool) if usable is None else usable

    def fit_embeddings(rows: Indices) -> Landmarks:
        return _landmarks(embeddings[:, rows].swapaxes(0, 1), labels[rows], classes, 0, 0)

    def fit_appearances(rows: Indices) -> Landmarks:
        harmless = resavings.T @ resavings / len(resavings)
        # Bags of features all have one appearance.
        examples = max(_APPEARANCES_KEPT // classes, 8) if appearances.any() else 0
        return _landmarks(appearances[rows, None], labels[rows], classes, examples, harmless)

    def own(distances: Floats) -> Floats:
        return np.take_along_axis(distances[0], labels[:, None], axis=1)[:, 0]

    fits, views = (fit_embeddings, fit_appearances), (embeddings, appearances[None])
    parts = [_out_of_fold(fit, view, labels, patients, classes, usable) for fit, view in zip(fits, views, strict=True)]
    units = [_typical(own(part)) for part in parts]
    distances = np.hypot(parts[0] / units[0], parts[1] / units[1])
    scales = _class_scales(own(distances), labels, classes)
    distances /= scales
    # A class's only patient can't be measured, and is kept.
    is_stray = np.isfinite(own(distances)) & (own(distances) > stray_limit(own(distances)))
    kept = _sample(np.flatnonzero(usable & ~is_stray), labels)
    whole = [(fit(kept), unit) for fit, unit in zip(fits, units, strict=True)]
    by_embedding, by_appearance = (Landmarks(each.whitening / unit, each.points / unit) for each, unit in whole)
    return Scope(by_embedding, by_appearance, np.full(classes, _SPARE_LIMIT, np.float32), scales), distances


def _out_of_fold(fit: Fit, views: Floats, labels: Indices, patients: Indices, classes: int, usable: Flags) -> Floats:
    distances = np.empty((*views.shape[:2], classes), np.float32)
    for fold in np.unique(folds := patients % _FOLDS):
        landmarks, held = fit(_sample(np.flatnonzero(usable & (folds != fold)), labels)), np.flatnonzero(folds == fold)
        for rows in np.array_split(held, 1 + len(held) // _ROWS_AT_ONCE):
            distances[:, rows] = [landmarks.nearest(view[rows] @ landmarks.whitening) for view in views]
    return distances


def _sample(rows: Indices, labels: Indices) -> Indices:
    """The first rows of each class."""
    present = np.unique(labels[rows])
    return np.concatenate([rows[labels[rows] == label][: max(_MOST_FITTED // len(present), 8)] for label in present])


def _landmarks(views: Floats, labels: Indices, classes: int, examples: int, harmless: Floats | float) -> Landmarks:
    """Each class's mean, and up to `examples` of its vectors. `views` is (rows, engines, width), in class order."""
    width, (present, starts) = views.shape[2], np.unique(labels, return_index=True)
    residuals, points = views.astype(np.float32, order="C").reshape(-1, width), np.zeros((classes, 1 + examples, width))
    for label, group in zip(present, np.split(residuals, starts[1:] * views.shape[1]), strict=True):
        points[label] = mean = group.mean(axis=0)
        points[label, 1 : 1 + len(group)] = group[:examples]
        group -= mean
    covariance = (residuals.T @ residuals).astype(np.float64) / len(residuals) + harmless
    # With few images for the dimensions, the small variances are mostly luck.
    floor = covariance.trace() * _SHRINKAGE / len(residuals) + 1e-12
    whitening = dtrtri(np.linalg.cholesky(covariance + floor * np.eye(width)), lower=True)[0].T
    points = points @ whitening
    points[np.setdiff1d(np.arange(classes), present)] = np.inf
    return Landmarks(whitening.astype(np.float32), points.astype(np.float32))


def _typical(distances: Floats) -> np.float32:
    measured = distances[np.isfinite(distances)]
    return np.float32(np.quantile(measured, 0.9, method="lower") + 1e-12 if len(measured) else 1)


def _class_scales(own: Floats, labels: Indices, classes: int) -> Floats:
    counts = np.bincount(labels[np.isfinite(own)], minlength=classes)
    typical = np.array([_typical(own[labels == label]) for label in range(classes)])
    scales: Floats = ((counts * typical + _SCALE_PRIOR * _typical(own)) / (counts + _SCALE_PRIOR)).astype(np.float32)
    return scales
