"""A bundle's network as one would serve it by hand: Pillow, torch, and whatever speeds torch up on this machine."""

import io
import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from coverset.cores import core_count
from coverset.images import Pixels
from coverset.inference.engines import has_bf16
from coverset.inference.gpu import has_cuda
from coverset.model.bundle import Bundle

TUNING = json.loads(os.environ.get("PEER", "{}"))
WORKERS: int = TUNING.get("workers", 1)
BATCH: int = TUNING.get("batch", 1)


def peer_precision() -> str:
    return "bf16" if has_cuda() or has_bf16() else "fp32"


class PeerModel:
    def __init__(self) -> None:
        self._bundle = Bundle.open(Path(TUNING["bundle"]))
        inputs = self._bundle.config.preprocessing
        self._size = inputs.width, inputs.height
        self._load()
        for size in range(1, BATCH + 1):
            self.predict([np.zeros((inputs.height, inputs.width, 3), np.uint8)] * size)

    def _load(self) -> None:
        import torch

        from coverset.model.network import load_network

        torch.set_num_threads(max(1, core_count() // WORKERS))
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        network, head = load_network(self._bundle).to(self._device), self._bundle.head
        weight, bias = (torch.from_numpy(each).to(self._device) for each in vars(head).values()) if head else (0, 0)

        def logits(pixels: torch.Tensor) -> torch.Tensor:
            return network.infer(pixels)[1].flatten(1) @ weight.T + bias if head else network(pixels)

        self._network = torch.compile(logits, options={"freezing": True}) if TUNING.get("compile") else logits

    def decode(self, content: bytes) -> Pixels:
        return np.asarray(Image.open(io.BytesIO(content)).convert("RGB").resize(self._size, Image.Resampling.BICUBIC))

    def predict(self, images: Sequence[Pixels]) -> list[list[float]]:
        import torch

        with torch.inference_mode(), torch.autocast(self._device, torch.bfloat16, enabled=peer_precision() == "bf16"):
            return self._network(torch.from_numpy(np.stack(images)).to(self._device)).softmax(dim=1).tolist()


class OurEngine(PeerModel):
    """Coverset's fastest engine, with none of its serving."""

    def _load(self) -> None:
        from coverset.inference.engines import engine_loaders
        from coverset.model.tuning import Tuning

        tuning = Tuning.of(self._bundle)
        self._engine = next(iter(engine_loaders(self._bundle, tuning.plan, bf16=tuning.bf16).values()))()

    def predict(self, images: Sequence[Pixels]) -> list[list[float]]:
        head, outputs = self._bundle.head, (self._engine.run(image[None]) for image in images)
        return [(head.logits(embeddings) if head else logits)[0].tolist() for logits, embeddings in outputs]
