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
from coverset.model.bundle import Bundle

TUNING = json.loads(os.environ.get("PEER", "{}"))
WORKERS: int = TUNING.get("workers", 1)
BATCH: int = TUNING.get("batch", 1)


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
        capabilities = torch.cpu.get_capabilities()
        # Where the processor lacks bf16, emulating it is many times slower than fp32.
        self._half = self._device == "cuda" or any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
        network = load_network(self._bundle).to(self._device)
        self._network = torch.compile(network, options={"freezing": True}) if TUNING.get("compile") else network

    def decode(self, content: bytes) -> Pixels:
        return np.asarray(Image.open(io.BytesIO(content)).convert("RGB").resize(self._size, Image.Resampling.BICUBIC))

    def predict(self, images: Sequence[Pixels]) -> list[list[float]]:
        import torch

        with torch.inference_mode(), torch.autocast(self._device, torch.bfloat16, enabled=self._half):
            return self._network(torch.from_numpy(np.stack(images)).to(self._device)).softmax(dim=1).tolist()


class OurEngine(PeerModel):
    """Coverset's fastest engine, with none of its serving."""

    def _load(self) -> None:
        from coverset.inference.engines import engine_loaders
        from coverset.model.tuning import Tuning

        self._engine = next(iter(engine_loaders(self._bundle, Tuning.of(self._bundle).plan).values()))()

    def predict(self, images: Sequence[Pixels]) -> list[list[float]]:
        return [self._engine.run(image[None])[0][0].tolist() for image in images]
