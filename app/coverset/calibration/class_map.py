"""The classes that a calibration answers with: the model's, after some are merged and some ignored."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from coverset.conformal.arrays import Floats, Indices
from coverset.errors import InvalidInput
from coverset.images import find_name, name_key
from coverset.schemas.calibrations import CalibrationSummary
from coverset.schemas.options import CalibrationOptions, class_index, coverage_by_class

_LONGEST_NAME = 100
_HOW_TO_MERGE = "Write a merge as a name, a colon and two or more classes, like cancer:gleason3,gleason4."


class ClassMap:
    """`labels` can be in a set, and a merged one stands where its first member did.

    `columns` are the labels and then the ignored classes, which keep their probability so that no other's grows.
    """

    def __init__(
        self, classes: Sequence[str], merged: Mapping[str, Sequence[str]] | None = None, ignored: Sequence[str] = ()
    ) -> None:
        self.classes = list(classes)
        self.merged = {name: sorted(members, key=self.classes.index) for name, members in (merged or {}).items()}
        self.ignored = [each for each in classes if each in ignored]
        merged_into = {member: name for name, members in self.merged.items() for member in members}
        self.labels = list(dict.fromkeys(merged_into.get(each, each) for each in classes if each not in ignored))
        self.columns = [*self.labels, *self.ignored]
        self._column_of = np.array([self.columns.index(merged_into.get(each, each)) for each in classes])
        self._members = [np.flatnonzero(self._column_of == column) for column in range(len(self.columns))]
        # An upload may use these names too. Their label indices follow those of the model's classes.
        self.new_names = [name for name in self.merged if name not in classes]

    @classmethod
    def asked(cls, options: CalibrationOptions, classes: Sequence[str]) -> "ClassMap":
        """Raises `InvalidInput` for whatever is wrong with `merge` and `ignore`."""
        merges = [_read_merge(value, classes) for value in options.merge]
        ignored = [classes[class_index(name, classes)] for name in options.ignore]
        merged = Counter(member for _, members in merges for member in members)
        if twice := [name for name, count in merged.items() if count > 1]:
            raise InvalidInput(f"A class can be in only one merge. These are in several: {', '.join(twice)}.")
        if both := [name for name in merged if name in ignored]:
            raise InvalidInput(f"A class can't be both merged and ignored. Choose one for: {', '.join(both)}.")
        if len({name_key(name) for name, _ in merges}) < len(merges):
            raise InvalidInput("Two merges have the same name. Join them, or rename one.")
        class_map = cls(classes, dict(merges), ignored)
        if (merges or ignored) and len(class_map.labels) < 2:
            raise InvalidInput("Fewer than two classes would be left to choose from. Merge or ignore fewer.")
        return class_map

    @classmethod
    def stored(cls, summary: CalibrationSummary) -> "ClassMap":
        merged = {each.label: each.members for each in summary.classes if each.members}
        return cls(summary.model_classes or [each.label for each in summary.classes], merged, summary.ignored)

    def logits(self, of_model: Floats) -> Floats:
        """One for each of `columns`. A merged class gets its members' summed probability."""
        if self.columns == self.classes:
            return of_model
        logits = of_model[:, [members[0] for members in self._members]].astype(np.float64)
        for column in map(self.columns.index, self.merged):
            logits[:, column] = np.logaddexp.reduce(of_model[:, self._members[column]], axis=1, dtype=np.float64)
        return logits

    def true_columns(self, model_labels: Indices) -> Indices:
        return self._column_of[model_labels]

    def model_labels(self, uploaded: Indices, logits: Floats | None = None) -> Indices:
        """An image labelled with a merged name has no member, so it is filed under its likeliest, or else the first.

        Only the scope check, which goes by the model's classes, can tell which member that was.
        """
        labels = uploaded.copy()
        for index, name in enumerate(self.new_names, len(self.classes)):
            rows, members = uploaded == index, self._members[self.columns.index(name)]
            labels[rows] = members[0 if logits is None else logits[rows][:, members].argmax(axis=1)]
        return labels

    def index(self, name: str) -> int:
        """Where a class that an option names stands among the labels."""
        if find_name(name, self.labels) is None and (own := find_name(name, self.classes)) is not None:
            found, column = self.classes[own], self.columns[self._column_of[own]]
            state = "ignored" if found in self.ignored else f"merged into {column}"
            raise InvalidInput(
                f"{found} is {state}, so it has no guarantee of its own. Name one of: {', '.join(self.labels)}."
            )
        return class_index(name, self.labels)

    def coverage(self, asked: Sequence[str], defaults: Sequence[float]) -> tuple[float, ...]:
        for value in (value for value in asked if ":" in value):
            self.index(value.rpartition(":")[0])
        return coverage_by_class(asked, self.labels, defaults)


def _read_merge(value: str, classes: Sequence[str]) -> tuple[str, list[str]]:
    name, colon, listed = (part.strip() for part in value.partition(":"))
    if not colon or not name_key(name):
        raise InvalidInput(_HOW_TO_MERGE)
    if len(name) > _LONGEST_NAME or not name.isprintable():
        raise InvalidInput(f"A merged class's name must be at most {_LONGEST_NAME} printable characters.")
    if len(members := _read_members(listed, classes)) < 2:
        raise InvalidInput(f"A merge has fewer than two different classes. {_HOW_TO_MERGE}")
    if taken := [each for each in classes if name_key(each) == name_key(name) and each not in members]:
        raise InvalidInput(f"A merged class can't be called {taken[0]}, which is another class. Choose a new name.")
    # It may take a member's name, and then takes its spelling too.
    return name if (own := find_name(name, members)) is None else members[own], members


def _read_members(listed: str, classes: Sequence[str]) -> list[str]:
    """A class's name may itself hold commas, so the longest run of pieces that is a class wins."""
    pieces, most = [each for each in listed.split(",") if each.strip()], 1 + max(name.count(",") for name in classes)
    members, start = dict[str, None](), 0
    while start < len(pieces):
        ends = range(start + most, start + 1, -1)
        end = next((end for end in ends if find_name(",".join(pieces[start:end]), classes) is not None), start + 1)
        members[classes[class_index(",".join(pieces[start:end]).strip(), classes)]] = None
        start = end
    return list(members)
