"""An answer in the words that go to a laboratory system, where it is read far from this service's cautions."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from coverset.evaluation.notes import percent_asked
from coverset.schemas.calibrations import Guarantee
from coverset.schemas.cases import CaseCounts, Count
from coverset.schemas.predictions import ClassAnswer, Prediction
from coverset.schemas.wording import listed

_OPENING = "PRELIMINARY, NOT A DIAGNOSIS."
_CLOSING = (
    "A pathologist must review this. Coverage is how often new patients' results hold the truth, and not the chance "
    "that this one does. Coverset is not a certified medical device."
)


class Item(NamedTuple):
    """Always text, with a code that is no diagnosis's, so that no system can file it as one."""

    code: str
    title: str
    text: str


class Identity(NamedTuple):
    """`authority` names whoever gave the patient their id."""

    patient: str | None
    reference: str | None
    authority: str | None


class Finding(NamedTuple):
    id: str
    at: datetime
    whose: Identity
    summary: Item
    items: list[Item]


def finding(id: str, at: datetime, answer: Prediction | CaseCounts, whose: Identity, notes: Sequence[str]) -> Finding:
    if isinstance(answer, CaseCounts):
        said = "The case can't be counted." if answer.unjudged else "Each class's share of the images that were sent."
        summary = Item("COUNTS", "Computer-aided counts", f"{_OPENING} {said}")
        items = [Item("SHARE", "Estimated share", _share(each)) for each in answer.counts if not answer.unjudged]
    else:
        summary = Item("SET", "Computer-aided set of possible diagnoses", f"{_OPENING} {_summary(answer)}")
        items = [Item("DECISION", "Kind of answer", answer.decision)]
        if answer.decision != "out_of_scope":
            items += [Item("CLASS", "Possibility considered", _standing(each)) for each in answer.classes]
    items += [Item("NOTE", "Note", note) for note in [*notes, *answer.notes, _CLOSING]]
    source = Item("MODEL", "Model and calibration", f"{answer.model}, calibration {answer.calibration.id}")
    return Finding(id, at, whose, summary, [*items, source])


def _summary(answer: Prediction) -> str:
    subject = "this case" if answer.calibration.level == "case" else "one image, which is not the whole case"
    if answer.decision == "out_of_scope":
        return f"No result for {subject}, and nothing is ruled out. {answer.headline}. {answer.meaning}"
    if answer.decision == "empty":
        return f"No result for {subject}. {answer.headline}. {answer.meaning}"
    count = "One possibility remains" if len(answer.prediction_set) == 1 else "Several possibilities remain"
    return f"{count} for {subject}: possibly {listed(answer.prediction_set, 'or')}. {answer.meaning}"


def _standing(each: ClassAnswer) -> str:
    standing = "Can't be ruled out" if each.is_forced else "Possible" if each.in_set else "Not in the set"
    return f"{standing}: {each.label} ({_promise(each.guarantee)})"


def _share(each: Count) -> str:
    if each.guaranteed and (each.low, each.high) == (0, 1):
        return f"{each.label}: these images can't tell, since it could be anything from 0% to 100%"
    interval = f"from {each.low:.1%} to {each.high:.1%}" if each.guaranteed else "with no reliable interval"
    return f"{each.label}: about {each.share or 0:.1%}, {interval} ({_promise(each)})"


def _promise(each: Guarantee | Count) -> str:
    if not each.guaranteed:
        return "no guarantee"
    return f"coverage {'about ' * each.approximate}{percent_asked(each.coverage)}"
