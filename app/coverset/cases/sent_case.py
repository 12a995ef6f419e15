"""A case as it was sent: where its images lie, which of them tell most, and what keeps it from being judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from coverset.calibration.decisions import DecisionRule
from coverset.cases.embedding import EmbeddedCase
from coverset.conformal.arrays import Floats
from coverset.images.sources import ImageSource
from coverset.schemas.cases import CaseAnswer, CaseCounts, Obstacle, TellingImage, UnusedFile
from coverset.schemas.predictions import Prediction

_TELLING = 6
_MOST_LISTED = 100
UNLIKE_REMEDY = "Check the specimen, the stain, the focus and the model."


@dataclass(frozen=True)
class SentCase:
    """`sources` has None for a slide that couldn't be read, and `failures` says why."""

    sources: Sequence[ImageSource | None]
    failures: Sequence[UnusedFile]
    embedded: EmbeddedCase

    @cached_property
    def places(self) -> np.ndarray[Any, np.dtype[np.int64]]:
        """For each image: its index and, for a tile, its corner. An image has -1 there."""
        sources, numbers = self.embedded.arrays["source"], self.embedded.arrays["number"]
        places = np.column_stack([numbers, np.full((len(numbers), 2), -1)])
        for index, source in enumerate(self.sources):
            if source and source.survey:
                corners = source.survey.grid.corners(source.survey.positions[numbers[sources == index]])
                places[sources == index] = np.column_stack([np.full(len(corners), index), corners])
        return places

    def telling(self, weights: Floats) -> list[TellingImage]:
        found = []
        for row in np.argsort(-weights, kind="stable")[: min(_TELLING, (weights > 0).sum())].tolist():
            index, x, y = (None if each < 0 else each for each in self.places[row].tolist())
            digest = self.embedded.arrays["digest"][row].tobytes().hex()
            found.append(TellingImage(index=index or 0, x=x, y=y, image_hash=digest, weight=float(weights[row])))
        return found


class Answered(NamedTuple):
    """`weights` has each image's contributions or probabilities, by `columns`. `observed` is for the alarm."""

    result: CaseAnswer | CaseCounts
    prediction: Prediction | None
    columns: Sequence[str]
    weights: Floats
    observed: tuple[int, float] | None


def obstacles_in(case: SentCase, rule: DecisionRule) -> tuple[dict[Obstacle, str], list[UnusedFile]]:
    """What the files alone show, in words, and the files that were not used."""
    unreadable = [*case.failures, *(UnusedFile(index=n, problem=problem) for _, n, problem in case.embedded.problems)]
    bare = [n for n, source in enumerate(case.sources) if source and not source.count]
    distinct, obstacles = case.embedded.distinct, dict[Obstacle, str]()
    if unreadable:
        obstacles["unreadable"] = f"{len(unreadable):,} file(s) are unreadable. {unreadable[0].problem}"
    if bare:
        obstacles["no_tissue"] = f"No tissue was found on {len(bare):,} slide(s). Check the scan and its `mpp`."
    if 0 < distinct < (fewest := rule.fitted.fewest_images):
        obstacles["too_few_images"] = (
            f"It has too few images: {distinct:,} different one(s), far fewer than the calibration's cases. "
            f"Send at least {fewest:,}."
        )
    unused = [*unreadable, *(UnusedFile(index=n, problem="No tissue was found.") for n in bare)]
    return obstacles, sorted(unused, key=lambda each: each.index)[:_MOST_LISTED]
