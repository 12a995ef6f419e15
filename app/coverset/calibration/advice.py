"""What would raise a calibration's share of single answers. It takes at most three runs of trial options."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import softmax

from coverset.calibration.choices import Choices
from coverset.calibration.data import CalibrationData
from coverset.calibration.shortfall import Shortfall, patients_by_label, shortfalls
from coverset.calibration.trials import Trials
from coverset.conformal import LeftOutSets
from coverset.conformal.arrays import Floats, Indices
from coverset.conformal.bounds import least_patients
from coverset.schemas.calibrations import Advice, CalibrationSummary
from coverset.schemas.options import CalibrationOptions
from coverset.schemas.wording import listed

HOW_TO_ADAPT = "POST /v1/models, or `coverset adapt DATA --name NAME --base MODEL`"

_LEAST_GAIN = 0.02
_USUAL_LEVELS = (0.99, 0.95, 0.9, 0.8)
_ACCURATE = 0.9
# If no option brings single answers up to this share, an inaccurate model is the first thing to mend.
_USEFUL_SHARE = 0.5


def advise(
    data: CalibrationData, options: CalibrationOptions, choices: Choices, summary: CalibrationSummary, sets: LeftOutSets
) -> list[Advice]:
    """Best first. `sets` are the calibration's own, from leaving out one patient at a time."""
    now, accuracy = summary.expected_single or 0.0, summary.accuracy or 0.0
    if now > 1 - _LEAST_GAIN:
        return []
    patients = patients_by_label(choices, data.labels, None if data.patients is None else data.patients.tolist())
    trials, short = Trials(data, summary.engine, options, choices), shortfalls(choices, patients, data.share_of_upload)
    confusion, before = _confusion(trials, choices, summary.engine), now
    if short:
        ideas = [*_unblocking(trials, choices, short, patients, confusion)]
    else:
        ideas = [*_sharpening(trials, choices, _costs(sets, choices.class_map.true_columns(data.labels)), confusion)]
        before = trials.share(choices.leave_one_out(trials.data, summary.engine)) if trials.is_sample else now
    advice = []
    for idea in ideas:
        if (after := trials.run(idea.options)) is not None and after - before >= _LEAST_GAIN:
            # Only the gain is taken from a sample, since much of its error is the same on both sides.
            idea.expected_single = min(now + after - before, 1.0)
            idea.message += f" Expect {idea.expected_single:.0%} of answers to be single."
            advice.append(idea)
    advice.sort(key=lambda each: -(each.expected_single or 0))
    best = max([now, *(each.expected_single or 0 for each in advice)])
    if short:
        advice.append(_more_patients(short, summary))
    if accuracy < _ACCURATE and not data.adapted:
        message = f"The model is only {accuracy:.1%} accurate on these images. Adapt it to them: {HOW_TO_ADAPT}."
        message += " If it was adapted before, send the old images with these, and name its base."
        advice.insert(
            0 if best < _USEFUL_SHARE else len(advice), Advice(kind="adapt", message=message, accuracy=accuracy)
        )
    return advice


def _unblocking(
    trials: Trials, choices: Choices, short: Sequence[Shortfall], patients: Sequence[set[object]], confusion: Floats
) -> Iterator[Advice]:
    """Any one class that is short blocks every single answer, so each idea deals with them all."""
    if levels := {each.label: each.reachable for each in short if each.reachable}:
        rest = [each.label for each in short if not each.reachable]
        message = f"Ask only {listed([f'{level:.0%} of {label}' for label, level in levels.items()], 'and')}"
        message += f", and ignore {listed(rest, 'and')}." if rest else "."
        message += " That is the most that so few can promise, and more of those cases would be missed."
        yield Advice(kind="coverage", message=message, options=trials.changes(levels, ignore=rest))
    if choices.method == "marginal":
        return
    labels = [each.label for each in short]
    message = f"Ignore {listed(labels, 'and')}. An ignored class is never in a set, and never ruled out."
    yield Advice(kind="ignore", message=message, options=trials.changes(ignore=labels))
    groups = _groups_with_enough(choices, labels, patients, confusion)
    yield _merge(trials, groups, "to pool their patients")


def _sharpening(trials: Trials, choices: Choices, costs: Floats, confusion: Floats) -> Iterator[Advice]:
    labels = choices.class_map.labels
    for index in sorted(choices.counted, key=lambda index: -costs[index]):
        if lower := next((level for level in _USUAL_LEVELS if level < choices.coverage[index]), None):
            message = (
                f"Ask {lower:.0%} of {labels[index]} instead of {100 * choices.coverage[index]:g}%, since it is the "
                "class that most often spoils a single answer. More of its cases would be missed."
            )
            yield Advice(kind="coverage", message=message, options=trials.changes({labels[index]: lower}))
            break
    first, second = np.unravel_index(np.triu(confusion + confusion.T, 1).argmax(), confusion.shape)
    if first != second:
        yield _merge(trials, [[labels[first], labels[second]]], "the pair that the model confuses most")


def _merge(trials: Trials, groups: Sequence[Sequence[str]], reason: str) -> Advice:
    merges = "; and ".join(listed(group, "and") for group in groups)
    message = f"Merge {merges}, {reason}, if you need not tell them apart. The guarantee is then for the whole only."
    return Advice(kind="merge", message=message, options=trials.changes(groups=groups))


def _more_patients(short: Sequence[Shortfall], summary: CalibrationSummary) -> Advice:
    """No share is given: at the minimum the hardest image sets the bar, and that may be one not yet collected."""
    needed = {each.label: each.needed for each in short}
    wanted = listed([f"{count:,} of {label}" for label, count in needed.items()], "and")
    if summary.method == "marginal":
        wanted = f"{max(needed.values()):,} of any class"
    message = f"Add more {summary.unit}s, to keep every class at the coverage asked: at least {wanted}."
    return Advice(kind="patients", message=message, patients_needed=needed)


def _costs(sets: LeftOutSets, labels: Indices) -> Floats:
    """For each label, the ambiguous answers that it is wrongly in. Each answer is shared among its wrong labels."""
    rows = np.flatnonzero(np.equal(sets.decisions, "ambiguous"))
    wrong = (sets.in_set & ~sets.added)[rows] & (labels[rows, None] != np.arange(sets.in_set.shape[1]))
    costs: Floats = (wrong / np.maximum(wrong.sum(axis=1, keepdims=True), 1)).sum(axis=0)
    return costs


def _confusion(trials: Trials, choices: Choices, engine: str) -> Floats:
    """The probability that the images of each row's label give, in all, to each column's."""
    (logits, labels), count = choices.outputs(trials.data, engine), len(choices.class_map.labels)
    totals = np.zeros((logits.shape[1], logits.shape[1]))
    np.add.at(totals, labels, softmax(logits.astype(np.float64), axis=1) * trials.weights[:, None])
    return totals[:count, :count]


def _groups_with_enough(
    choices: Choices, short: Sequence[str], patients: Sequence[set[object]], confusion: Floats
) -> list[list[str]]:
    """Join each class that is short to the one that it is most confused with, until it has enough patients."""
    labels, shares = choices.class_map.labels, confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1e-12)
    likeness, group_of = shares + shares.T, np.arange(len(labels))
    for index in map(labels.index, short):
        while not (inside := group_of == group_of[index]).all():
            group = np.flatnonzero(inside).tolist()
            needed = least_patients(min(choices.alphas[each] for each in group), choices.delta)
            if len(set().union(*(patients[each] for each in group))) >= needed:
                break
            group_of[inside] = group_of[np.where(inside, -1, likeness[inside].max(axis=0)).argmax()]
    groups = ([labels[each] for each in np.flatnonzero(group_of == number)] for number in np.unique(group_of))
    return [group for group in groups if group[1:]]
