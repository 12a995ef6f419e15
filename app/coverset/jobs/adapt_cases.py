"""Fits a case head on labelled cases, choosing among the bases."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from coverset.cases.labelled import PooledUpload, count_images, pool_cases
from coverset.images.cases import OpenCases
from coverset.images.labelled import patient_numbers
from coverset.jobs.adapting import Adapted, Base
from coverset.jobs.attempt import Attempt
from coverset.model.bundle import VIEWS, Bundle
from coverset.model.case_head import image_features
from coverset.training.case_fitting import PooledCases, draws_for, fit_case_head
from coverset.training.folds import sides

# Each pooling's fit takes memory as the square of this, so a wide network's last parts are left out.
_MOST_FEATURES = 2688
# Variations help most where cases are few. There are about this many in all.
_VARIED_CASES = 1500


def adapt_cases(attempt: Attempt, opening: Iterable[Base], exact: bool) -> Adapted:
    bases, candidates, features = list[Base](), list[PooledUpload](), partial(image_features, most=_MOST_FEATURES)
    for base in opening:
        labelled = base.labelled
        assert isinstance(labelled, OpenCases)
        fitting, calibrating = sides(labelled.labels, patient_numbers(labelled.images), exact)
        draws = (
            candidates[0].draws if candidates else draws_for(count_images(labelled)[fitting], labelled.labels[fitting])
        )
        variations = min(_VARIED_CASES // len(labelled.images), len(VIEWS) - 1)
        candidates.append(
            pool_cases(base.engines, base.names, labelled, features, draws, attempt.limits, base.progress, variations)
        )
        bases.append(base)
    taught = [each.only(fitting) for each in candidates]
    image_classes = [each.engines.bundle.config.for_images.classes for each in bases]
    choices = [PooledCases(each.vectors, len(own)) for each, own in zip(taught, image_classes, strict=True)]
    engines = max(len(each.names) for each in bases)
    choice, head, out_of_fold = fit_case_head(
        choices, draws, taught[0].labels, taught[0].patients, len(labelled.classes), base.keep_going, engines
    )

    base, own, pooled = bases[choice], taught[choice], candidates[choice].only(calibrating)
    logits = (head.logits(pooled.vectors) if exact else out_of_fold).swapaxes(0, 1)[: len(base.names)]
    network = base.engines.bundle
    config = replace(base.config, classes=labelled.classes, image_classes=image_classes[choice])
    return Adapted(
        base,
        Bundle(network.path, config, network.weights, network.head, head),
        own.images,
        [digest for each in own.cases for digest in each.hashes],
        own.signatures,
        replace(pooled, logits=logits),
    )
