"""Large arrays are worked through a block of rows at a time, which stays in cache and can use a few cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coverset.conformal.arrays import Floats, as_uniforms
from coverset.cores import core_count

CELLS_IN_BLOCK = 1 << 18
MOST_THREADS = 4

Item = TypeVar("Item", bound=np.generic)


def by_blocks(
    work: Callable[[slice, Floats | None], NDArray[Item]], logits: Floats, u: ArrayLike | None
) -> NDArray[Item]:
    """Join what `work` returns for each block of the logits' rows, given those rows and their part of `u`."""
    uniforms = None if u is None else as_uniforms(u, len(logits))
    step = max(1, CELLS_IN_BLOCK // logits.shape[1])
    if len(logits) <= step:
        return work(slice(None), uniforms)
    blocks = [slice(start, start + step) for start in range(0, len(logits), step)]
    with ThreadPoolExecutor(min(core_count(), MOST_THREADS)) as pool:
        parts = pool.map(lambda rows: work(rows, None if uniforms is None else uniforms[rows]), blocks)
        return np.concatenate(list(parts))
