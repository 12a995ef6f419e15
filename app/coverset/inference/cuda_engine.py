"""Half precision on a GPU, replayed from CUDA graphs. timm's attention is the fused kind."""

import queue
import threading
from functools import cache
from typing import NamedTuple

import torch

from coverset.images import Pixels
from coverset.inference.engine import Floats, Logits
from coverset.inference.gpu import watching
from coverset.model.bundle import Bundle
from coverset.model.network import Network, load_network

_WARM_UP_RUNS = 3


class _Lane(NamedTuple):
    """A stream that all engines share. Graphs on one stream share cuBLAS's workspace, so they must take turns."""

    stream: torch.cuda.Stream
    turn: threading.Lock


@cache
def _lane(device: str, number: int) -> _Lane:
    """Made once, since torch deals its 32 streams out again and again."""
    return _Lane(torch.cuda.Stream(device), threading.Lock())


class CudaEngine:
    """Each stream has its own buffers, so one batch's transfers overlap another's compute."""

    batch_sizes = (1, 8, 32, 64)
    streams = 3
    # Each batch size has its own kernels. Demanding the same bits would pad a lone image to the largest.
    rounding = 0.05

    def __init__(self, bundle: Bundle, device: str = "cuda") -> None:
        self._device, self._network = device, half_network(bundle).to(device)
        inputs = bundle.config.preprocessing
        shapes = {size: (size, inputs.height, inputs.width, 3) for size in self.batch_sizes}
        self._idle: queue.SimpleQueue[dict[int, _Replay]] = queue.SimpleQueue()
        with torch.cuda.device(device), watching(device):
            for lane in (_lane(device, number) for number in range(self.streams)):
                self._idle.put({size: _Replay(self._network, shape, lane) for size, shape in shapes.items()})

    def run(self, pixels: Pixels) -> tuple[Logits, Floats]:
        replays = self._idle.get()
        try:
            with watching(self._device):
                return replays[len(pixels)].run(pixels)
        finally:
            self._idle.put(replays)


def half_network(bundle: Bundle) -> Network:
    return load_network(bundle).narrow_to(torch.float16)


class _Replay:
    """The network captured for one batch size on one stream."""

    def __init__(self, network: Network, shape: tuple[int, ...], lane: _Lane) -> None:
        self._lane = lane
        self._pinned = torch.zeros(shape, dtype=torch.uint8, pin_memory=True)
        self._pixels = self._pinned.cuda()
        self._graph = torch.cuda.CUDAGraph()
        with lane.turn:
            lane.stream.wait_stream(torch.cuda.current_stream())
            with torch.no_grad(), torch.cuda.stream(lane.stream):
                for _ in range(_WARM_UP_RUNS):
                    network.infer(self._pixels)
                # Other models may be serving on other threads meanwhile.
                with torch.cuda.graph(self._graph, stream=lane.stream, capture_error_mode="thread_local"):
                    self._outputs = network.infer(self._pixels)

    def run(self, pixels: Pixels) -> tuple[Logits, Floats]:
        self._pinned.numpy()[...] = pixels
        with self._lane.turn, torch.cuda.stream(self._lane.stream):
            self._pixels.copy_(self._pinned, non_blocking=True)
            self._graph.replay()
            logits, embeddings = (output.cpu().numpy() for output in self._outputs)
        return logits, embeddings
