"""Fits a head on labelled images, choosing among the bases."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from tempfile import TemporaryFile

import numpy as np

from coverset.errors import InvalidInput
from coverset.jobs.adapting import Adapted, Base
from coverset.jobs.attempt import Attempt
from coverset.jobs.embedding import Embedded, embed
from coverset.model.bundle import Bundle
from coverset.model.head import Floats, Head
from coverset.training.folds import require_learnable, sides
from coverset.training.head_fitting import fit_head, views_for


def adapt_images(attempt: Attempt, opening: Iterable[Base], exact: bool, files: ExitStack) -> Adapted:
    bases, candidates = list[Base](), list[Embedded]()
    for base in opening:
        file = files.enter_context(TemporaryFile(dir=attempt.upload.folder))  # noqa: SIM115
        views = views_for(len(base.labelled.images))
        candidates.append(embed(base.engines, base.names, base.labelled, attempt.limits, base.progress, file, views))
        bases.append(base)
    candidates = _same_images(candidates)
    require_learnable(candidates[0].labels, candidates[0].patients, exact)
    fitting, calibrating = sides(candidates[0].labels, candidates[0].patients, exact)
    taught, classes = [each.only(fitting) for each in candidates], bases[0].labelled.classes
    choices, engines = [each.embeddings for each in taught], max(len(each.names) for each in bases)
    fitted = fit_head(choices, taught[0].labels, taught[0].patients, len(classes), bases[-1].keep_going, engines)

    base, own, embedded = bases[fitted.choice], taught[fitted.choice], candidates[fitted.choice].only(calibrating)
    logits = _logits(fitted.head, embedded, len(base.names)) if exact else fitted.logits.swapaxes(0, 1)
    network = base.engines.bundle
    config = replace(base.config, classes=classes, base_classes=network.config.network_classes, image_classes=None)
    bundle = Bundle(network.path, config, network.weights, fitted.head)
    return Adapted(
        base, bundle, own.images, own.digests, own.signatures, replace(embedded, logits=logits[: len(base.names)])
    )


def _same_images(candidates: list[Embedded]) -> list[Embedded]:
    """Bases can differ in which turned copies they notice, and in the tiles that they cut from a slide."""
    common = set.intersection(*(set(each.digests) for each in candidates))
    if any(len(common) < 0.9 * len(each.digests) for each in candidates):
        raise InvalidInput("These bases read the upload as different images, so they can't be compared. Name one.")
    return [each.only(np.flatnonzero([digest in common for digest in each.digests])) for each in candidates]


def _logits(head: Head, embedded: Embedded, engines: int) -> Floats:
    parts = (embedded.embeddings(rows) for rows in embedded.in_parts())
    return np.concatenate([[head.logits(part[:, view]) for view in range(engines)] for part in parts], axis=1)
