"""What a set amounts to. A label that is there only by force is no finding."""

from typing import Literal, get_args

import numpy as np

from coverset.conformal.arrays import Flags, Indices

# Sets alone never give `out_of_scope`: that is for callers who can tell that an image is unlike the calibration's.
Decision = Literal["empty", "undetermined", "single", "ambiguous", "out_of_scope"]
DECISIONS: tuple[Decision, ...] = get_args(Decision)


def decide(in_set: Flags, by_force: Flags) -> Indices:
    """Each row's index into DECISIONS.

    One finding beside a forced label is `ambiguous`, since nothing has ruled the forced label out.
    """
    sizes = in_set.sum(axis=1)
    has_finding = (in_set & ~by_force).any(axis=1)
    indices: Indices = np.where(has_finding, 2 + (sizes > 1), sizes > 0)
    return indices
