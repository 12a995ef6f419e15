"""From a case's embedded images to its answer: one set from a case head, or counts from a model of single images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from coverset.calibration import thresholds
from coverset.calibration.case_scope import case_distances, image_distances
from coverset.calibration.decisions import DecisionRule, out_of_scope
from coverset.cases.embedding import Arrays, EmbeddedCase, Keep, keep_features
from coverset.conformal.arrays import Floats, as_alphas, as_delta
from coverset.conformal.runs import OPENING_ODDS
from coverset.images.sources import ImageSource
from coverset.inference.runner import ImageOutputs
from coverset.model.case_head import CaseHead, pool
from coverset.schemas.cases import CaseAnswer, CaseCounts, Count, Explanation, Obstacle, TellingImage, UnusedFile
from coverset.schemas.predictions import Prediction
from coverset.schemas.wording import listed

_TELLING = 6
_MOST_LISTED = 100
# Counts are void once more than this share of the images is out of scope.
_MOST_UNLIKE = 0.2
_UNLIKE_REMEDY = "Check the specimen, the stain, the focus and the model."
_ABOUT_COUNTS = (
    "Each interval is for the images that were sent, if they were picked as the calibration's were, and holds for each "
    "class apart. It is not for the rest of the specimen, and is no diagnosis."
)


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

    @cached_property
    def distinct(self) -> int:
        """Copies of an image are no further evidence."""
        return len(np.unique(self.embedded.arrays["digest"].view("S32")))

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


def what_to_keep(head: CaseHead | None, rule: DecisionRule) -> Keep:
    def keep_decisions(outputs: list[ImageOutputs]) -> Arrays:
        sets, _, strangeness = rule.decide(outputs[0])
        is_flagged = np.equal(sets.decisions, "out_of_scope")
        return {"probabilities": sets.probabilities, "is_flagged": is_flagged, "strangeness": strangeness}

    return partial(keep_features, head.features) if head else keep_decisions


def answer_case(model: str, head: CaseHead, rule: DecisionRule, case: SentCase) -> Answered:
    embedded, classes, (obstacles, unused) = case.embedded, rule.class_map.classes, _obstacles(case, rule)
    logits, distances, weights = head.baseline, np.full((1, len(classes)), np.inf), np.zeros((0, len(classes)))
    if len(embedded):
        logits, weights = head.logits(pool(embedded.features[0], head.draws)), head.contributions(embedded.features[0])
        distances = case_distances(rule.fitted.scope_check, embedded.sample(), head.draws)
    decisions = rule.decide_at(logits[None], [embedded.digest], distances)
    [prediction] = rule.predictions(model, decisions)
    # A case that lacks images says nothing of how the lab's images have changed.
    observed = None if obstacles else (int(logits.argmax()), float(decisions.strangeness[0]))
    if prediction.decision == "out_of_scope":
        prediction = prediction.model_copy(update={"notes": prediction.notes[1:]})
        if len(embedded) and "too_few_images" not in obstacles:
            strangest = case.places[image_distances(rule.fitted.scope_check, embedded.sample()).min(axis=1).argmax(), 0]
            obstacles["unlike"] = (
                f"Some or all of its images are out of scope, and the strangest has the index {strangest}. "
                f"{_UNLIKE_REMEDY}"
            )
    if obstacles:
        prediction = out_of_scope(prediction, " ".join([*obstacles.values(), "Nothing is ruled out."]))
        prediction.prediction_set = list(rule.class_map.labels)
        prediction.classes = [each.model_copy(update={"in_set": True, "added": False}) for each in prediction.classes]
    in_set = (each.members or [each.label] for each in prediction.classes if each.in_set and not obstacles)
    likeliest = (max(map(classes.index, members), key=logits.__getitem__) for members in in_set)
    explanations = [
        Explanation(label=classes[n], score=logits[n], baseline=head.baseline[n], images=case.telling(weights[:, n]))
        for n in sorted(likeliest, key=lambda n: -logits[n])
    ]
    facts: dict[str, Any] = {"images": len(embedded), "unjudged": [*obstacles], "unused_files": unused}
    result = CaseAnswer(kind="case", explanations=explanations, **facts, **dict(prediction))
    return Answered(result, prediction, classes, weights, observed)


def count_case(model: str, rule: DecisionRule, case: SentCase) -> Answered:
    (obstacles, unused), columns, size = _obstacles(case, rule), rule.class_map.columns, len(case.embedded)
    estimator, summary, arrays = rule.fitted.share_estimator, rule.fitted.summary, case.embedded.arrays
    shares: Floats = np.zeros(len(columns))
    weights, observed = np.zeros((0, len(columns))), None
    if size:
        weights, strangeness, is_flagged = arrays["probabilities"], arrays["strangeness"], arrays["is_flagged"]
        if rule.run_test and (rule.calibration.source == "reference" or case.places[0, 1] < 0):
            is_flagged = is_flagged | rule.run_test.suspects(strangeness, OPENING_ODDS)[0]
        if is_flagged.mean() > _MOST_UNLIKE:
            obstacles["unlike"] = f"{is_flagged.sum():,} of its {size:,} images are out of scope. {_UNLIKE_REMEDY}"
        # The alarm counts the image with the lowest hash: for slides, among the more typical half, as it does for one.
        row = 0 if case.places[0, 1] < 0 else int((strangeness <= np.median(strangeness)).argmax())
        shares, observed = estimator.shares(weights), (int(weights[row].argmax()), float(strangeness[row]))
    coverages = [each.guarantee.coverage for each in rule.classes]
    alphas, delta = as_alphas(coverages, len(coverages)), as_delta(rule.calibration.confidence)
    intervals = [
        estimator.interval(shares, case.distinct, n, each, delta) if size else None for n, each in enumerate(alphas)
    ]
    counts = []
    for n, label in enumerate(columns):
        interval = intervals[n] if n < len(intervals) and not obstacles else None
        low, high = interval or (0, 1)
        counts.append(
            Count(
                label=label,
                share=shares[n] if size else None,
                low=low,
                high=high,
                coverage=coverages[n] if n < len(coverages) else 0,
                guaranteed=bool(interval) and not rule.alarms,
                approximate=bool(interval) and summary.cross_fitted,
                examples=case.telling(np.where(weights.argmax(axis=1) == n, weights[:, n], 0)) * (not obstacles),
            )
        )
    notes = [
        *([" ".join([*obstacles.values(), "So there are no intervals."])] if obstacles else ()),
        *_why_no_interval(rule, [label for label, each in zip(columns, intervals, strict=False) if size and not each]),
        *(alarm.message for alarm in rule.alarms),
        *[_ABOUT_COUNTS] * (any(intervals) and not obstacles),
        *thresholds.caveats([], summary, summary.source),
        *rule.fitted.notes,
    ]
    facts: dict[str, Any] = {"images": size, "unjudged": [*obstacles], "unused_files": unused, "notes": notes}
    result = CaseCounts(
        kind="counts", model=model, counts=counts, calibration=rule.calibration, alarms=rule.alarms, **facts
    )
    return Answered(result, None, columns, weights, observed)


def _why_no_interval(rule: DecisionRule, labels: list[str]) -> list[str]:
    if not (patients := rule.fitted.share_estimator.patients):
        return ["There are no intervals, since the calibration is not by patient. Calibrate with patient ids."]
    cause = (
        f"the calibration's {patients:,} patient(s) are too few for the coverage asked, or none of them had the class"
    )
    return [f"There is no interval for {listed(labels, 'or')}: {cause}."] if labels else []


def _obstacles(case: SentCase, rule: DecisionRule) -> tuple[dict[Obstacle, str], list[UnusedFile]]:
    """What the files alone show, in words, and the files that were not used."""
    unreadable = [*case.failures, *(UnusedFile(index=n, problem=problem) for _, n, problem in case.embedded.problems)]
    bare = [n for n, source in enumerate(case.sources) if source and not source.count]
    distinct, obstacles = case.distinct, dict[Obstacle, str]()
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
