"""Whether this machine has a GPU that torch can use. torch is imported only where there is a driver."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

# The driver's device on Linux, and under WSL.
DRIVER_DEVICES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))
# Which of the service's processes this is. They take the GPUs in turn.
PROCESS_VARIABLE = "COVERSET_PROCESS_NUMBER"

# After some errors CUDA refuses all work until the process ends.
lost = threading.Event()


def has_cuda() -> bool:
    return _has_driver() and gpu_problem() is None


@cache
def gpu_problem() -> str | None:
    """Why a GPU that is there can't be used."""
    if not _has_driver():
        return None
    import torch

    opening = "This machine has a GPU, but the processor is serving."
    if torch.version.cuda is None:
        return f"{opening} This build of torch has no CUDA. Install one that has, or use the CUDA image."
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            # With a card that is too old, only running something shows it.
            _try(gpu_device())
        except torch.OutOfMemoryError:
            pass  # That may pass, and the engines report it when they load.
        except Exception as error:
            said = " ".join(" ".join(map(str, [*(each.message for each in warned), error])).split())[:600]
            return f"{opening} It needs a driver and a card for CUDA {torch.version.cuda}. torch said: {said}"
    return None


def gpu_device() -> str:
    import torch

    return f"cuda:{int(os.environ.get(PROCESS_VARIABLE, 0)) % max(1, torch.cuda.device_count())}"


@contextmanager
def watching(device: str) -> Iterator[None]:
    """After an error, find out whether the GPU is lost."""
    import torch

    try:
        yield
    except Exception:
        try:
            _try(device)
        except torch.OutOfMemoryError:
            pass
        except Exception:
            lost.set()
        raise


def _try(device: str) -> None:
    import torch

    torch.ones(1, device=device).add(1).item()


def _has_driver() -> bool:
    return any(device.exists() for device in DRIVER_DEVICES)
