"""What a set amounts to. A label that is there only by force is no finding."""

from typing import Literal, get_args

import numpy as np

from coverset.conformal.arrays import Flags, Floats, Indices

# Sets alone never give `out_of_scope`: that is for callers who can tell that an image is unlike the calibration's.
Decision = Literal["empty", "undetermined", "single", "ambiguous", "out_of_scope"]
DECISIONS: tuple[Decision, ...] = get_args(Decision)


def likeliest_to_add(admitted: Flags, log_p: Floats, *, allow_empty: bool, add_likeliest: bool = True) -> Flags:
    """Where the likeliest class joins a set that lacks it: any set with labels, and an empty one if none is allowed.

    Each class has its own bar, so a set can hold only an unlikely class. Alone, that would overrule the model.
    """
    wanted = np.where(admitted.any(axis=1), add_likeliest, not allow_empty)
    added = np.zeros(admitted.shape, dtype=bool)
    if wanted.any():
        has_likeliest = (admitted & (log_p == log_p.max(axis=1, keepdims=True))).any(axis=1)
        rows = np.flatnonzero(wanted & ~has_likeliest)
        added[rows, log_p[rows].argmax(axis=1)] = True
    return added


def decide(in_set: Flags, by_force: Flags) -> Indices:
    """Each row's index into DECISIONS.

    One finding beside a forced label is `ambiguous`, since nothing has ruled the forced label out.
    """
    sizes = in_set.sum(axis=1)
    has_finding = (in_set & ~by_force).any(axis=1)
    indices: Indices = np.where(has_finding, 2 + (sizes > 1), sizes > 0)
    return indices
