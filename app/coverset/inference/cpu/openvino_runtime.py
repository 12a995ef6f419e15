"""Runs the exact graph in bf16, which ONNX Runtime can't do on x86."""

import queue
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from coverset.cores import core_count
from coverset.images import Pixels
from coverset.inference.cpu.builder import OnnxModel
from coverset.inference.cpu.onnx_engine import Run
from coverset.inference.engine import Floats

# Importing OpenVINO's converter reports to its makers. This makes that import fail, which OpenVINO allows for.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

_SETTINGS = {"INFERENCE_PRECISION_HINT": "bf16", "ENABLE_CPU_PINNING": False}


def run_in_bf16(model: OnnxModel) -> Run:
    streams = dict.fromkeys(["NUM_STREAMS", "INFERENCE_NUM_THREADS"], core_count())
    with TemporaryDirectory() as folder:
        for name, content in {"model.onnx": model.content, **model.weights}.items():
            Path(folder, name).write_bytes(bytes(content))
        compiled = openvino.Core().compile_model(Path(folder, "model.onnx"), "CPU", _SETTINGS | streams)
    idle: queue.SimpleQueue[openvino.InferRequest] = queue.SimpleQueue()

    def run(pixels: Pixels) -> list[Floats]:
        try:
            request = idle.get_nowait()
        except queue.Empty:
            request = compiled.create_infer_request()
        outputs = [*request.infer([pixels]).to_tuple()]
        idle.put(request)
        return outputs

    # Two threads that both make the first call can deadlock in OpenVINO's bindings.
    run(np.zeros([*compiled.input().shape], np.uint8))
    return run
