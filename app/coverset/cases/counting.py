"""Each class's share of a case, from a model of single images."""

from typing import Any

import numpy as np

from coverset.calibration import thresholds
from coverset.calibration.decisions import DecisionRule
from coverset.cases.embedding import Arrays
from coverset.cases.sent_case import UNLIKE_REMEDY, Answered, SentCase, obstacles_in
from coverset.conformal.arrays import Floats, as_alphas, as_delta
from coverset.conformal.runs import OPENING_ODDS
from coverset.inference.runner import ImageOutputs
from coverset.schemas.cases import CaseCounts, Count
from coverset.schemas.wording import listed

# Counts are void once more than this share of the images is out of scope.
_MOST_UNLIKE = 0.2
_ABOUT_COUNTS = (
    "Each interval is for the images that were sent, if they were picked as the calibration's were, and holds for each "
    "class apart. It is not for the rest of the specimen, and is no diagnosis."
)


def keep_decisions(rule: DecisionRule, outputs: list[ImageOutputs]) -> Arrays:
    sets, _, strangeness = rule.decide(outputs[0])
    is_flagged = np.equal(sets.decisions, "out_of_scope")
    return {"probabilities": sets.probabilities, "is_flagged": is_flagged, "strangeness": strangeness}


def count_case(model: str, rule: DecisionRule, case: SentCase) -> Answered:
    (obstacles, unused), columns, size = obstacles_in(case, rule), rule.class_map.columns, len(case.embedded)
    estimator, summary, arrays = rule.fitted.share_estimator, rule.fitted.summary, case.embedded.arrays
    shares: Floats = np.zeros(len(columns))
    weights, observed = np.zeros((0, len(columns))), None
    if size:
        weights, strangeness, is_flagged = arrays["probabilities"], arrays["strangeness"], arrays["is_flagged"]
        if rule.run_test and (rule.calibration.source == "reference" or case.places[0, 1] < 0):
            is_flagged = is_flagged | rule.run_test.suspects(strangeness, OPENING_ODDS)[0]
        if is_flagged.mean() > _MOST_UNLIKE:
            obstacles["unlike"] = f"{is_flagged.sum():,} of its {size:,} images are out of scope. {UNLIKE_REMEDY}"
        # The alarm counts the image with the lowest hash: for slides, among the more typical half, as it does for one.
        row = 0 if case.places[0, 1] < 0 else int((strangeness <= np.median(strangeness)).argmax())
        shares, observed = estimator.shares(weights), (int(weights[row].argmax()), float(strangeness[row]))
    coverages = [each.guarantee.coverage for each in rule.classes]
    alphas, delta = as_alphas(coverages, len(coverages)), as_delta(rule.calibration.confidence)
    intervals = [
        estimator.interval(shares, case.embedded.distinct, n, each, delta) if size else None
        for n, each in enumerate(alphas)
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
                examples=[] if obstacles else case.telling(np.where(weights.argmax(axis=1) == n, weights[:, n], 0)),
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
