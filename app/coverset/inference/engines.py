"""The engines that this machine has for a bundle. torch is imported only if one of them needs it."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from coverset.inference.cpu.layouts import is_plain_vit
from coverset.inference.cpu.vit import read_vit
from coverset.inference.engine import Engine
from coverset.model.bundle import Bundle
from coverset.model.plan import Plan

Loaders = dict[str, Callable[[], Engine]]


def engine_loaders(bundle: Bundle, plan: Plan | None) -> Loaders:
    """Fastest first."""
    loaders: Loaders = {}
    if has_cuda():
        loaders |= {"cuda-fp16": partial(_cuda, bundle), "cuda-fp32": partial(_torch, bundle, "cuda")}
    if is_plain_vit(bundle.config):
        if plan:
            loaders["onnx-int8"] = partial(_onnx, bundle, plan)
        loaders["onnx-fp32"] = partial(_onnx, bundle, None)
    return loaders | {"torch-fp32": partial(_torch, bundle, "cpu")}


def is_exact(engine: str) -> bool:
    """Whether it computes the network in plain fp32, which any machine and any later version can reproduce."""
    return engine.endswith("-fp32")


@cache
def has_cuda() -> bool:
    # The driver's device on Linux, and under WSL.
    if not any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg")):
        return False
    import torch

    return torch.cuda.is_available()


def _onnx(bundle: Bundle, plan: Plan | None) -> Engine:
    from coverset.inference.cpu.onnx_engine import OnnxEngine

    return OnnxEngine(read_vit(bundle), plan, bundle.config.views)


def _torch(bundle: Bundle, device: str) -> Engine:
    from coverset.inference.torch_engine import TorchEngine

    return TorchEngine(bundle, device)


def _cuda(bundle: Bundle) -> Engine:
    from coverset.inference.cuda_engine import CudaEngine

    return CudaEngine(bundle)
