"""How far a whole case lies from each class: as far as the farthest of a few of its images, on average.

That is as many images as its head draws, so whatever can sway the head can also flag the case.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coverset.calibration.scope_check import ScopeCheck
from coverset.calibration.scope_fitting import fit_scope
from coverset.conformal import Sets
from coverset.conformal.arrays import Flags, Indices
from coverset.model.case_head import highest_of
from coverset.model.head import Floats
from coverset.model.scope import Scope

# How many of a case's images are checked. Their hashes pick them.
CASE_SAMPLE = 128
# A case this many times as far as its class's median is a stray, which may not let others like it pass.
_STRAY = 1.8


class CaseSample(NamedTuple):
    """`embeddings` is (engines, images, width)."""

    embeddings: Floats
    appearances: Floats


def fewest_images(sizes: Indices) -> int:
    """Half of what all but a twentieth of the calibration's cases have."""
    return int(np.ceil(np.quantile(sizes, 0.05) / 2))


def with_unjudged(sets: Sets, sizes: Indices | Floats, fewest: int) -> Sets:
    """A case that is too small or out of scope rules nothing out."""
    flags = np.equal(sets.decisions, "out_of_scope") | (sizes < fewest)
    decisions = np.where(flags, "out_of_scope", sets.decisions).tolist()
    return replace(sets, in_set=sets.in_set | flags[:, None], decisions=decisions)


def fit_case_scope(
    samples: Sequence[CaseSample], resavings: Floats, labels: Indices, patients: Indices, classes: int, draws: int
) -> tuple[Scope | None, Floats]:
    """A summary of the images, each under its case's label, and the cases' distances, as `fit_scope` gives them."""
    sizes = [len(each.appearances) for each in samples]
    # Taking an image of each case in turn keeps the first rows, which are the ones fitted, from being a few patients'.
    order = np.concatenate([*map(np.arange, sizes)]).argsort(kind="stable")
    owners = np.arange(len(samples)).repeat(sizes)[order]
    embeddings = np.concatenate([each.embeddings for each in samples], axis=1)[:, order]
    appearances = np.concatenate([each.appearances for each in samples])[order]

    # An image that several cases hold counts as its first case's, or it would be measured against itself.
    seen: dict[int, int] = {}
    firsts = np.array([seen.setdefault(hash(row.tobytes()), number) for number, row in enumerate(embeddings[0])])
    is_first = firsts == np.arange(len(firsts))

    def fit(usable: Flags) -> tuple[Scope | None, Floats, Floats]:
        own = labels[owners], patients[owners[firsts]], classes, usable[owners] & is_first
        scope, by_image = fit_scope(embeddings, appearances, resavings, *own)
        by_case = np.split(by_image[:, order.argsort()], np.cumsum(sizes)[:-1], axis=1)
        distances = np.stack([_farthest(each, draws) for each in by_case], axis=1)
        measured = (column[(labels == label) & np.isfinite(column)] for label, column in enumerate(distances[0].T))
        caps = [_STRAY * np.median(each) if len(each) else np.inf for each in measured]
        return scope, distances, np.array(caps, np.float32)

    scope, distances, caps = fit(np.ones(len(labels), bool))
    if (strays := stray_cases(distances[0], labels, caps)).any():
        scope, distances, caps = fit(~strays)
    return scope and replace(scope, caps=caps), distances


def stray_cases(distances: Floats, labels: Indices, caps: Floats) -> Flags:
    own = distances[np.arange(len(labels)), labels]
    # A class's only patient can't be measured.
    strays: Flags = np.isfinite(own) & (own > caps[labels])
    return strays


def case_distances(check: ScopeCheck, sample: CaseSample, draws: int) -> Floats:
    """One row."""
    return _farthest(image_distances(check, sample)[None], draws)


def image_distances(check: ScopeCheck, sample: CaseSample) -> Floats:
    """On the sample's first engine."""
    return check.distances(sample.embeddings[0, :, None].astype(np.float32), sample.appearances).astype(np.float32)


def _farthest(distances: Floats, draws: int) -> Floats:
    chances = highest_of(draws, distances.shape[1])
    # An image that is never the farthest must not multiply the infinite distance from a class without images.
    farthest: Floats = (chances[chances > 0] @ np.sort(distances, axis=1)[:, chances > 0]).astype(np.float32)
    return farthest
