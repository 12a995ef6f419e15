"""Plain fp32 in torch, which any machine and any later version can reproduce."""

import torch

from coverset.images import Pixels
from coverset.model.bundle import Bundle
from coverset.model.engine import Logits, core_count
from coverset.model.network import load_network


class TorchEngine:
    """Runs on CUDA when there is one, else one batch on each core."""

    def __init__(self, bundle: Bundle) -> None:
        on_gpu = torch.cuda.is_available()
        self._device = torch.device("cuda" if on_gpu else "cpu")
        self._network = load_network(bundle).to(self._device)
        self.batch_sizes = (1, 8, 32) if on_gpu else (1, 2, 4)
        self.streams = 1 if on_gpu else core_count()
        # cuDNN would otherwise round convolutions to TF32.
        torch.backends.cudnn.allow_tf32 = False

    def run(self, pixels: Pixels) -> Logits:
        # Threads within an operation scale badly at these sizes, and would make sums depend on the core count.
        torch.set_num_threads(1)
        with torch.inference_mode():
            logits: Logits = self._network(torch.from_numpy(pixels).to(self._device)).cpu().numpy()
        return logits
