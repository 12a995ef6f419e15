"""Checks the GPU engine against fp32, and times it against the bare model. Needs only torch, timm and Pillow.

PYTHONPATH=app python -m benchmarks.gpu
"""

import argparse
import importlib.util
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks.result_tables import publish
from coverset.images import Pixels, draw, in_groups, prepare_decoded
from coverset.inference.cuda_engine import CudaEngine, half_network
from coverset.inference.runner import GROUP_SIZE, BatchedEngine
from coverset.inference.torch_engine import TorchEngine
from coverset.model.bundle import Bundle


def rate(work: Callable[[], object], images: int, seconds: float = 3) -> float:
    work()
    torch.cuda.synchronize()
    started, rounds = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        work()
        rounds += 1
    torch.cuda.synchronize()
    return rounds * images / (time.perf_counter() - started)


def bare_rate(bundle: Bundle, tile: Pixels) -> float:
    """The best over batch sizes, with the pixels already on the device."""
    network = half_network(bundle).cuda()
    batches = [torch.from_numpy(np.stack([tile] * size)).cuda() for size in (64, 256, 1024)]
    with torch.inference_mode():
        return max(rate(lambda batch=batch: network(batch), len(batch)) for batch in batches)


def measure(bundle: Bundle) -> dict[str, object]:
    inputs = bundle.config.preprocessing
    tiles = [prepare_decoded(draw(seed, seed), inputs).pixels for seed in range(64)]
    runner = BatchedEngine(CudaEngine(bundle), inputs)
    alone = np.concatenate([runner.run([tile])[0] for tile in tiles])
    gap = float(np.abs(alone - TorchEngine(bundle, "cpu").run(np.stack(tiles))[0]).max())
    with ThreadPoolExecutor(runner.groups_in_flight) as pool:
        together = np.concatenate([logits for logits, _ in pool.map(runner.run, in_groups(tiles * 8, GROUP_SIZE))])
        if not np.array_equal(together, np.tile(alone, (8, 1))) or gap > 0.1:
            sys.exit(f"FAILED: answers depend on the batch, or differ from fp32 by {gap:.3f}.")
        served = rate(lambda: list(pool.map(runner.run, in_groups(tiles * 32, GROUP_SIZE))), 32 * len(tiles))
    bare = bare_rate(bundle, tiles[0])
    return {
        "model": bundle.name,
        "largest gap to fp32": round(gap, 4),
        "tiles/s": round(served),
        "bare model": round(bare),
        "share": f"{served / bare:.0%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", type=Path, nargs="*", default=[Path("models/blood-cells")])
    bundles = parser.parse_args().bundles
    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA GPU.")
    publish("gpu", {torch.cuda.get_device_name(): [measure(Bundle.open(path)) for path in bundles]})
    if importlib.util.find_spec("litserve"):
        subprocess.run([sys.executable, "-m", "benchmarks.serving", *map(str, bundles)], check=True)


if __name__ == "__main__":
    main()
