"""Measures the int8 engine's ranges, and lists the ways it could merge tokens."""

from collections.abc import Iterable

import numpy as np

from coverset.images import Pixels
from coverset.inference.cpu.graph import Graph
from coverset.inference.cpu.onnx_engine import open_session
from coverset.inference.cpu.vit import Vit
from coverset.model.plan import Range

# Each schedule merges after these twelfths of the depth, to these shares of the patches. For the same time, merging
# late and hard loses far less than merging early and gently.
_SCHEDULES = (
    {6: 1 / 4, 9: 1 / 8},
    {4: 1 / 2, 6: 1 / 4, 9: 1 / 12},
    {3: 1 / 2, 6: 1 / 6, 9: 1 / 12},
    {2: 1 / 2, 5: 1 / 6, 8: 1 / 12},
    {1: 1 / 2, 4: 1 / 5, 7: 1 / 12},
)
# With fewer, a merge costs about as much as it saves.
_FEWEST_TOKENS = 16


def measure_ranges(vit: Vit, images: Iterable[Pixels]) -> dict[str, Range]:
    graph = Graph(vit, None)
    session = open_session(graph.model(graph.layer_inputs))
    summaries = [
        [(values.mean(axis=(0, 1)), values.min(axis=(0, 1)), values.max(axis=(0, 1))) for values in layers]
        for layers in (session.run(None, {"pixels": image}) for image in images)
    ]
    ranges = {}
    for name, by_image in zip(graph.layer_inputs, zip(*summaries, strict=True), strict=True):
        means, lows, highs = np.array(by_image).swapaxes(0, 1)
        mean = means.mean(axis=0)
        ranges[name] = Range(mean, np.maximum(highs.max(axis=0) - mean, mean - lows.min(axis=0)))
    return ranges


def token_schedules(patches: int, depth: int) -> list[tuple[int, ...]]:
    """From no merging to the most."""

    def tokens(shares: dict[int, float], block: int) -> int:
        # In the first block the class token has yet to see the image, so its attention says little.
        share = min((share for start, share in shares.items() if block >= max(1, start * depth // 12)), default=1)
        return max(min(patches, _FEWEST_TOKENS), round(patches * share))

    schedules: list[dict[int, float]] = [{}, *(_SCHEDULES if patches > 3 * _FEWEST_TOKENS else ())]
    return list(dict.fromkeys(tuple(tokens(shares, block) for block in range(depth)) for shares in schedules))
