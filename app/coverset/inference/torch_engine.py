"""timm's own model. In fp32 it is the reference for the other engines, and the fallback for any architecture."""

from contextlib import nullcontext

import torch

from coverset.cores import core_count
from coverset.images import Pixels
from coverset.inference.engine import Floats, Logits
from coverset.inference.gpu import watching
from coverset.model.bundle import Bundle
from coverset.model.network import load_network


class TorchEngine:
    def __init__(self, bundle: Bundle, device: str, *, bf16: bool = False) -> None:
        self._device, self._on_gpu = device, device != "cpu"
        self._network = load_network(bundle).to(device)
        if bf16:
            self._network.narrow_to(torch.bfloat16)
        self.batch_sizes = (1, 8, 32) if self._on_gpu else (1, 2, 4)
        self.streams, self.rounding = (1, 1e-4) if self._on_gpu else (core_count(), 0.0)
        # cuDNN would otherwise round convolutions to TF32.
        torch.backends.cudnn.allow_tf32 = False

    def run(self, pixels: Pixels) -> tuple[Logits, Floats]:
        # Threads within an operation scale badly at these sizes, and would make sums depend on the core count.
        torch.set_num_threads(1)
        with torch.inference_mode(), watching(self._device) if self._on_gpu else nullcontext():
            logits, embeddings = self._network.infer(torch.from_numpy(pixels).to(self._device))
            return logits.cpu().numpy(), embeddings.cpu().numpy()
