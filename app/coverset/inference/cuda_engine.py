"""Half precision on a GPU, replayed from CUDA graphs. timm's attention is the fused kind."""

import queue

import torch

from coverset.images import Pixels
from coverset.inference.engine import Floats, Logits
from coverset.model.bundle import Bundle
from coverset.model.network import Network, load_network

_WARM_UP_RUNS = 3


class CudaEngine:
    """Each stream has its own buffers, so one batch's transfers overlap another's compute."""

    batch_sizes = (1, 8, 32, 64)
    streams = 3

    def __init__(self, bundle: Bundle) -> None:
        self._network = half_network(bundle).cuda()
        inputs = bundle.config.preprocessing
        self._idle: queue.SimpleQueue[dict[int, _Replay]] = queue.SimpleQueue()
        for _ in range(self.streams):
            stream = torch.cuda.Stream()
            shapes = {size: (size, inputs.height, inputs.width, 3) for size in self.batch_sizes}
            self._idle.put({size: _Replay(self._network, shape, stream) for size, shape in shapes.items()})

    def run(self, pixels: Pixels) -> tuple[Logits, Floats]:
        replays = self._idle.get()
        try:
            return replays[len(pixels)].run(pixels)
        finally:
            self._idle.put(replays)


def half_network(bundle: Bundle) -> Network:
    """The pixels are still normalised in fp32."""
    network = load_network(bundle)
    network.model.half()
    return network


class _Replay:
    """The network captured for one batch size on one stream."""

    def __init__(self, network: Network, shape: tuple[int, ...], stream: torch.cuda.Stream) -> None:
        self._stream = stream
        self._pinned = torch.zeros(shape, dtype=torch.uint8, pin_memory=True)
        self._pixels = self._pinned.cuda()
        self._graph = torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.no_grad(), torch.cuda.stream(stream):
            for _ in range(_WARM_UP_RUNS):
                network.infer(self._pixels)
            # Other models may be serving on other threads meanwhile.
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._outputs = network.infer(self._pixels)

    def run(self, pixels: Pixels) -> tuple[Logits, Floats]:
        self._pinned.numpy()[...] = pixels
        with torch.cuda.stream(self._stream):
            self._pixels.copy_(self._pinned, non_blocking=True)
            self._graph.replay()
            logits, embeddings = (output.cpu().numpy() for output in self._outputs)
        return logits, embeddings
