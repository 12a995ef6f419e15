"""timm's own model in fp32: the reference for the other engines, and the fallback for any architecture."""

import torch

from coverset.cores import core_count
from coverset.images import Pixels
from coverset.inference.engine import Floats, Logits
from coverset.model.bundle import Bundle
from coverset.model.network import load_network


class TorchEngine:
    def __init__(self, bundle: Bundle, device: str) -> None:
        self._device = device
        self._network = load_network(bundle).to(device)
        self.batch_sizes = (1, 8, 32) if device == "cuda" else (1, 2, 4)
        self.streams = 1 if device == "cuda" else core_count()
        # cuDNN would otherwise round convolutions to TF32.
        torch.backends.cudnn.allow_tf32 = False

    def run(self, pixels: Pixels) -> tuple[Logits, Floats]:
        # Threads within an operation scale badly at these sizes, and would make sums depend on the core count.
        torch.set_num_threads(1)
        with torch.inference_mode():
            logits, embeddings = self._network.infer(torch.from_numpy(pixels).to(self._device))
        return logits.cpu().numpy(), embeddings.cpu().numpy()
