"""One set for a whole case, from a case head."""

from typing import Any

import numpy as np

from coverset.calibration.case_scope import case_distances, image_distances
from coverset.calibration.decisions import DecisionRule, out_of_scope
from coverset.cases.sent_case import UNLIKE_REMEDY, Answered, SentCase, obstacles_in
from coverset.model.case_head import CaseHead, pool
from coverset.schemas.cases import CaseAnswer, Explanation


def answer_case(model: str, head: CaseHead, rule: DecisionRule, case: SentCase) -> Answered:
    embedded, classes, (obstacles, unused) = case.embedded, rule.class_map.classes, obstacles_in(case, rule)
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
                f"{UNLIKE_REMEDY}"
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
