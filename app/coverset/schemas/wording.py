"""An answer in words. A label that is in the set only by force is never announced as a finding."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from coverset.schemas.predictions import Prediction

UNLIKE = "This image is unlike the calibration's, so don't rely on its set. A person should look at it."
IN_STRANGE_RUN = (
    "The images sent with this one, or just before it, are unlike the calibration's, so don't rely on its set."
)

_MOST_NAMED = 3


def explain(answer: "Prediction") -> tuple[str, str]:
    """A headline, and what it means."""
    if answer.decision == "single":
        meaning = "Of the diagnoses that this model knows, only this one fits at the coverage asked for."
        if answer.ignored:
            meaning += f" That leaves aside {listed(answer.ignored, 'and')}, which the calibration ignores."
        return answer.prediction_set[0], meaning
    if answer.decision == "out_of_scope" and answer.calibration.level == "case":
        return "The case can't be judged", answer.notes[0]
    if answer.decision == "out_of_scope":
        remedy = "Check the specimen, the stain, the focus and the model, or calibrate on images like these."
        subject = "Sent among images" if IN_STRANGE_RUN in answer.notes else "An image"
        return f"{subject} unlike those the model was calibrated on", remedy
    kept = sorted((each for each in answer.classes if each.in_set), key=lambda each: -each.probability)
    if answer.likeliest in answer.ignored:
        fitting = [each.label for each in kept if not each.added]
        rest = f"{listed(fitting, 'and')} can't be ruled out" if fitting else "No other diagnosis fits"
        meaning = f"The calibration can neither confirm nor rule out {answer.likeliest}. {rest}."
        return f"The likeliest is {answer.likeliest}, which is ignored", f"{meaning} A person should look at it."
    if all(each.added for each in kept):
        among = "the diagnoses that are not ignored" if answer.ignored else "this model's diagnoses"
        meaning = f"The {answer.calibration.level} is typical of none of {among}. The likeliest is {answer.likeliest}."
        return "No diagnosis fits", f"{meaning} A person should look at it."
    labels = [each.label for each in kept]
    untested = [each.label for each in kept if each.guarantee.always_included or not each.guarantee.patients]
    too_few = f"The calibration has too few patients to confirm or rule out {listed(untested, 'or')}."
    if any(each.added for each in kept):
        too_few += f" {answer.likeliest} is the likeliest, but is not typical enough to confirm."
    if answer.decision == "undetermined":
        if len(kept) == len(answer.classes):
            return "No diagnosis can be ruled out", f"{too_few} The likeliest is {answer.likeliest}."
        named = listed(labels, "and") if len(kept) <= _MOST_NAMED else f"{labels[0]} and {len(kept) - 1} others"
        other = "diagnosis that is not ignored" if answer.ignored else "diagnosis"
        return f"{named} can't be ruled out", f"Every other {other} was ruled out. {too_few}"
    others = [label for label in untested if label != labels[0]]
    named = listed([label for label in labels if label not in others], "or")
    if others:
        named += f", with {others[0] if len(others) == 1 else 'others'} not ruled out"
    return named, too_few if untested else "The model can't tell these apart at the coverage asked for."


def listed(labels: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(labels[:-1]), *labels[-1:]]))
