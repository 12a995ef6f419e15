"""Measures the int8 engine's ranges, and lists the ways it could merge tokens."""

from collections.abc import Iterable, Iterator

import numpy as np

from coverset.images import Pixels
from coverset.inference.cpu.graph import Graph
from coverset.inference.cpu.onnx_engine import open_session
from coverset.inference.cpu.vit import Vit
from coverset.model.plan import Range

# The share of the tokens that survives the first of three merges. Each later merge keeps its square root.
_SURVIVING_SHARES = (0.8, 0.65, 0.55, 0.45, 0.38, 0.32, 0.26, 0.2)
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


def token_schedules(vit: Vit) -> Iterator[tuple[int, ...]]:
    """From no merging to the most."""
    patches, depth = len(vit.positions), len(vit.blocks)
    merging_blocks = [depth // 12, depth // 3, 7 * depth // 12]
    yield (patches,) * depth
    for share in _SURVIVING_SHARES if patches > 3 * _FEWEST_TOKENS else ():
        powers = ((0, 1, 1.5, 2)[sum(block >= start for start in merging_blocks)] for block in range(depth))
        yield tuple(max(_FEWEST_TOKENS, round(patches * share**power)) for power in powers)
