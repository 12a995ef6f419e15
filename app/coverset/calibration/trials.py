"""Tries other options on a calibration's own images, to see what share of answers would be single."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from coverset.calibration.choices import Choices
from coverset.calibration.data import CalibrationData
from coverset.conformal import LeftOutSets
from coverset.conformal.arrays import Indices
from coverset.conformal.bounds import least_patients
from coverset.errors import InvalidInput
from coverset.images import find_name
from coverset.schemas.options import CalibrationOptions

# Images times classes. Beyond this a sample stands in, so that the time stays bounded.
_MOST_LOGITS = 3_000_000
_LONGEST_JOINED_NAME = 60

Changes = dict[str, list[str]]


class Trials:
    """`data` holds the images that are tried: all of them, unless `is_sample`."""

    def __init__(self, data: CalibrationData, engine: str, options: CalibrationOptions, choices: Choices) -> None:
        self._engine, self._options, self._choices = engine, options, choices
        labels = choices.class_map.true_columns(data.labels)
        rows = _sample(labels, data.patients, choices)
        self.data = replace(
            data,
            labels=data.labels[rows],
            patients=None if data.patients is None else data.patients[rows],
            uniforms=data.uniforms[rows],
            outputs={engine: replace(data.outputs[engine], images=data.outputs[engine].images[rows])},
        )
        # These give the sample the whole's mix of classes.
        self.weights = np.bincount(labels)[labels[rows]] / np.bincount(labels[rows])[labels[rows]]
        self.is_sample = len(rows) < len(labels)

    def share(self, sets: LeftOutSets) -> float:
        return float(np.average(np.equal(sets.decisions, "single"), weights=self.weights))

    def run(self, changes: Changes) -> float | None:
        """The share of single answers, or None if the changed options would be refused."""
        try:
            choices = Choices.asked(self._options.model_copy(update=changes), self._choices.class_map.classes)
        except InvalidInput:
            return None
        return self.share(choices.leave_one_out(self.data, self._engine))

    def changes(
        self,
        levels: Mapping[str, float] | None = None,
        groups: Iterable[Sequence[str]] = (),
        ignore: Sequence[str] = (),
    ) -> Changes:
        """The options that give labels new levels, merge groups of them, or ignore some. The rest stays as asked."""
        class_map = self._choices.class_map
        members = {label: class_map.merged.get(label, [label]) for label in class_map.labels}
        coverage = dict(zip(class_map.labels, self._choices.coverage, strict=True)) | dict(levels or {})
        ignored, renamed = [*class_map.ignored], dict[str, str]()
        for label in ignore:
            ignored += members.pop(label)
            del coverage[label]
        for group in groups:
            name = _merged_name(group, [*class_map.classes, *members])
            members[name] = [member for label in group for member in members.pop(label)]
            coverage[name] = max([coverage.pop(label) for label in group])
            renamed |= dict.fromkeys(group, name)
        [(usual, _)] = Counter(coverage.values()).most_common(1) or [(0.0, 0)]
        counted = (renamed.get(label, label) for label in self._choices.guaranteed_classes if label not in ignore)
        changes = {
            "coverage": [str(usual), *(f"{label}:{level}" for label, level in coverage.items() if level != usual)],
            "merge": [f"{name}:{','.join(each)}" for name, each in members.items() if each[1:]],
            "ignore": ignored,
            "guaranteed_classes": list(dict.fromkeys(counted)),
        }
        return {option: values for option, values in changes.items() if values or getattr(self._options, option)}


def _merged_name(labels: Sequence[str], taken: Sequence[str]) -> str:
    name = "_or_".join(labels).replace(":", "_")
    if len(name) > _LONGEST_JOINED_NAME:
        name = f"{name[:_LONGEST_JOINED_NAME].partition('_or_')[0]}_or_others"
    while find_name(name, taken) is not None:
        name += "2"
    return name


def _sample(labels: Indices, patients: Indices | None, choices: Choices) -> Indices:
    """The first rows of each class, since rows come in a random order. It keeps as many patients as it can."""
    width = len(choices.class_map.columns)
    if len(labels) * width <= _MOST_LOGITS:
        return np.arange(len(labels))
    most = max(_MOST_LOGITS // width**2, least_patients(min(choices.alphas), choices.delta))
    kept = []
    for rows in (np.flatnonzero(labels == label) for label in range(width)):
        is_repeat = np.ones(len(rows), dtype=bool)
        is_repeat[np.unique(rows if patients is None else patients[rows], return_index=True)[1]] = False
        kept.append(rows[is_repeat.argsort(kind="stable")[:most]])
    return np.concatenate(kept)
