"""The engines that this machine has for a bundle. torch is imported only if one of them needs it."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from coverset.inference.cpu.layouts import is_plain_vit
from coverset.inference.cpu.vit import read_vit
from coverset.inference.engine import Engine
from coverset.inference.gpu import gpu_device, has_cuda
from coverset.model.bundle import Bundle
from coverset.model.plan import Plan

Loaders = dict[str, Callable[[], Engine]]


def engine_loaders(bundle: Bundle, plan: Plan | None, *, bf16: bool = False) -> Loaders:
    """Fastest first. `bf16` says that the bundle's tuning allows it."""
    loaders: Loaders = {}
    if has_cuda():
        loaders |= {"cuda-fp16": partial(_cuda, bundle), "cuda-fp32": partial(_torch, bundle, gpu_device())}
    is_plain = is_plain_vit(bundle.config)
    if is_plain and plan:
        loaders["onnx-int8"] = partial(_onnx, bundle, plan)
    if bf16 and has_bf16():
        loaders |= (
            {"openvino-bf16": partial(_openvino, bundle)}
            if is_plain
            else {"torch-bf16": partial(_torch, bundle, "cpu", bf16=True)}
        )
    if is_plain:
        loaders["onnx-fp32"] = partial(_onnx, bundle, None)
    return loaders | {"torch-fp32": partial(_torch, bundle, "cpu")}


def is_exact(engine: str) -> bool:
    """Whether it computes the network in plain fp32, which any machine and any later version can reproduce."""
    return engine.endswith("-fp32")


@cache
def has_bf16() -> bool:
    """Emulated, bf16 is many times slower than fp32."""
    flags = Path("/proc/cpuinfo")
    return flags.exists() and "avx512_bf16" in flags.read_text()


def _onnx(bundle: Bundle, plan: Plan | None) -> Engine:
    from coverset.inference.cpu.onnx_engine import OnnxEngine

    return OnnxEngine(read_vit(bundle), plan, bundle.config.views)


def _openvino(bundle: Bundle) -> Engine:
    from coverset.inference.cpu.onnx_engine import OnnxEngine
    from coverset.inference.cpu.openvino_runtime import run_in_bf16

    return OnnxEngine(read_vit(bundle), None, bundle.config.views, run_in_bf16)


def _torch(bundle: Bundle, device: str, *, bf16: bool = False) -> Engine:
    from coverset.inference.torch_engine import TorchEngine

    return TorchEngine(bundle, device, bf16=bf16)


def _cuda(bundle: Bundle) -> Engine:
    from coverset.inference.cuda_engine import CudaEngine

    return CudaEngine(bundle, gpu_device())
