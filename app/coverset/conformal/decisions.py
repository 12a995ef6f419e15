"""What a set amounts to. A label that is there only by force is no finding."""

from typing import Literal, get_args

import numpy as np

from coverset.conformal.arrays import Flags, Floats, Indices

# Sets alone never give `out_of_scope`: that is for callers who can tell that an image is unlike the calibration's.
Decision = Literal["empty", "undetermined", "single", "ambiguous", "out_of_scope"]
DECISIONS: tuple[Decision, ...] = get_args(Decision)


def likeliest_is_ignored(log_p: Floats, classes: int) -> Flags:
    """The columns after the first `classes` are ignored ones. One that ties for likeliest counts."""
    if log_p.shape[1] == classes:
        return np.zeros(len(log_p), dtype=bool)
    flags: Flags = log_p[:, classes:].max(axis=1) >= log_p[:, :classes].max(axis=1)
    return flags


def likeliest_to_add(admitted: Flags, log_p: Floats, *, allow_empty: bool, add_likeliest: bool = True) -> Flags:
    """Where the likeliest class joins a set that lacks it: any set with labels, and an empty one if none is allowed.

    Each class has its own bar, so a set can hold only an unlikely class. Alone, that would overrule the model.
    An ignored class never joins. The likeliest of the others stands in for it only to fill a set that may not be empty.
    """
    joins = add_likeliest & ~likeliest_is_ignored(log_p, admitted.shape[1])
    wanted, log_p = np.where(admitted.any(axis=1), joins, not allow_empty), log_p[:, : admitted.shape[1]]
    added = np.zeros(admitted.shape, dtype=bool)
    if wanted.any():
        has_likeliest = (admitted & (log_p == log_p.max(axis=1, keepdims=True))).any(axis=1)
        rows = np.flatnonzero(wanted & ~has_likeliest)
        added[rows, log_p[rows].argmax(axis=1)] = True
    return added


def decide(in_set: Flags, by_force: Flags, ignored_leads: Flags | bool = False) -> Indices:
    """Each row's index into DECISIONS.

    One finding beside a forced label is `ambiguous`, since nothing has ruled the forced label out. So is one
    finding where an ignored class is the likeliest.
    """
    sizes = in_set.sum(axis=1)
    has_finding = (in_set & ~by_force).any(axis=1)
    indices: Indices = np.where(has_finding, 2 + ((sizes > 1) | ignored_leads), sizes > 0)
    return indices
