"""Runs one image on each core, all from one copy of the weights."""

from collections.abc import Callable

import numpy as np
import onnxruntime

from coverset.cores import core_count
from coverset.images import Pixels
from coverset.inference.cpu.builder import OnnxModel
from coverset.inference.cpu.graph import Graph
from coverset.inference.cpu.vit import Vit
from coverset.inference.engine import Floats, Logits
from coverset.model.bundle import VIEWS
from coverset.model.plan import Plan

_ERRORS_ONLY = 3

# Takes one image through a graph, on its caller's thread.
Run = Callable[[Pixels], list[Floats]]


def run_in_onnx_runtime(model: OnnxModel) -> Run:
    session = open_session(model)
    return lambda pixels: session.run(None, {"pixels": pixels})


class OnnxEngine:
    # An image's tokens already fill the matrix kernels, so larger batches would gain little and add delay.
    batch_sizes, rounding = (1,), 0.0

    def __init__(
        self, vit: Vit, plan: Plan | None, views: int, runtime: Callable[[OnnxModel], Run] = run_in_onnx_runtime
    ) -> None:
        graph = Graph(vit, plan)
        self._run = runtime(graph.model(graph.outputs))
        self._views = VIEWS[:views]
        self.streams = core_count()

    def run(self, pixels: Pixels) -> tuple[Logits, Floats]:
        views = (np.flip(pixels[0].swapaxes(0, 1) if swap else pixels[0], axes) for swap, axes in self._views)
        outputs = [*map(self._run, views)]
        logits, embeddings = (
            (np.mean(each, axis=0) for each in zip(*outputs, strict=True)) if len(outputs) > 1 else outputs[0]
        )
        return logits, embeddings


def open_session(model: OnnxModel) -> onnxruntime.InferenceSession:
    """A session that runs on its caller's thread, and may have many callers at once."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _ERRORS_ONLY
    # The session copies these, so they need to live only until it is made.
    weights = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in model.weights.values()]
    if weights:
        options.add_external_initializers(list(model.weights), weights)
    # The fused form of an addition and a layer norm is not vectorised, and takes four times as long as the pair.
    return onnxruntime.InferenceSession(
        model.content, options, providers=["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
    )
