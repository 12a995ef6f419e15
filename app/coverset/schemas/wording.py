"""An answer in words. A label that is in the set only by force is never announced as a finding."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from coverset.schemas.predictions import Prediction

_MOST_NAMED = 3


def explain(answer: "Prediction") -> tuple[str, str]:
    """A headline, and what it means."""
    if answer.decision == "single":
        meaning = "Of the diagnoses that this model knows, only this one fits at the coverage asked for."
        return answer.prediction_set[0], meaning
    if answer.decision == "out_of_scope":
        return (
            "Unlike the images this model was calibrated on",
            "Check the specimen, the stain, the focus and the model.",
        )
    kept = sorted((each for each in answer.classes if each.in_set), key=lambda each: -each.probability)
    if all(each.added for each in kept):
        meaning = f"The image is typical of none of this model's diagnoses. The likeliest is {answer.likeliest}."
        return "No diagnosis fits", f"{meaning} A person should look at it."
    labels = [each.label for each in kept]
    untested = [each.label for each in kept if each.guarantee.always_included or not each.guarantee.patients]
    too_few = f"The calibration has too few patients to confirm or rule out {_listed(untested, 'or')}."
    if answer.decision == "undetermined":
        if len(kept) == len(answer.classes):
            return "No diagnosis can be ruled out", f"{too_few} The likeliest is {answer.likeliest}."
        named = _listed(labels, "and") if len(kept) <= _MOST_NAMED else f"{labels[0]} and {len(kept) - 1} others"
        return f"{named} can't be ruled out", f"Every other diagnosis was ruled out. {too_few}"
    named = _listed([label for label in labels if label not in untested or label == labels[0]], "or")
    if untested:
        return named + ", with others not ruled out" * (untested != labels[:1]), too_few
    return named, "The model can't tell these apart at the coverage asked for."


def _listed(labels: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(labels[:-1]), *labels[-1:]]))
