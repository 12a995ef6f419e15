"""Checks and times what a default start really serves on a GPU, over HTTP, beside the bare model and the peers.

It needs the `bench` extra, and no data. Without a GPU, `--rehearse` runs the same steps on the processor.
"""

import argparse
import io
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import torch
from scipy.special import softmax

from benchmarks import servers
from benchmarks.result_tables import publish
from benchmarks.serving import Row, compare
from coverset.images import draw, prepare
from coverset.inference.cuda_engine import half_network
from coverset.inference.engine_choice import Engines
from coverset.inference.gpu import gpu_problem, has_cuda
from coverset.model.bundle import Bundle
from coverset.model.network import load_network

_MOST_GAP = 0.02
_BATCHES_AT_ONCE = 8


def drawing(seed: int, side: int) -> bytes:
    draw(seed, seed, side).save(encoded := io.BytesIO(), "JPEG")
    return encoded.getvalue()


def bare_rate(bundle: Bundle, seconds: float = 3) -> float:
    """The best over batch sizes, with the pixels already on the device."""
    device, sizes = ("cuda", (64, 256, 1024)) if has_cuda() else ("cpu", (8,))
    network, inputs = (half_network if has_cuda() else load_network)(bundle).to(device), bundle.config.preprocessing
    rates = []
    for size in sizes:
        batch, rounds = torch.zeros((size, inputs.height, inputs.width, 3), dtype=torch.uint8, device=device), 0
        with torch.inference_mode():
            network(batch).cpu()
            started = time.perf_counter()
            while time.perf_counter() - started < seconds:
                network(batch).cpu()
                rounds += 1
        rates.append(rounds * size / (time.perf_counter() - started))
    return max(rates)


def served(bundle: Bundle, images: Sequence[bytes]) -> Row:
    exact = Engines(bundle).runner("torch-fp32").run([prepare(each, bundle.config.preprocessing) for each in images])
    with servers.coverset(bundle.path) as server:
        route = f"{server.address}/v1/models/{bundle.name}"

        def post(path: str, field: str, contents: Sequence[bytes]) -> httpx.Response:
            files = [(field, content) for content in contents]
            return httpx.post(route + path, files=files, timeout=300, trust_env=False).raise_for_status()

        model, many = httpx.get(route, trust_env=False).json(), [*images] * (32 if has_cuda() else 2)
        alone = [post("/predictions", "image", [each]).json() for each in images]
        with ThreadPoolExecutor(_BATCHES_AT_ONCE) as pool:
            started = time.perf_counter()
            batches = [*pool.map(lambda _: post("/predictions/batch", "images", many), range(_BATCHES_AT_ONCE))]
            rate = _BATCHES_AT_ONCE * len(many) / (time.perf_counter() - started)
    together = [result["prediction"] for result in batches[0].json()["results"][: len(images)]]
    chances = np.array([[[each["probability"] for each in row["classes"]] for row in way] for way in (alone, together)])
    to_fp32, by_batch = np.abs(chances - softmax(exact.logits, axis=1)).max(), np.abs(chances[0] - chances[1]).max()
    if has_cuda() and (model["engine"] != "cuda-fp16" or to_fp32 > _MOST_GAP):
        sys.exit(f"FAILED: {model['engine']} serves, {to_fp32:.4f} from fp32. {model['engine_note'] or ''}")
    return {
        "model": bundle.name,
        "engine": model["engine"],
        "probabilities' largest gap to fp32": round(float(to_fp32), 4),
        "between alone and in a batch": round(float(by_batch), 4),
        "images/s in batches": round(rate),
        "share of the bare model's": f"{rate / bare_rate(bundle):.0%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", type=Path, nargs="*", default=[servers.ROOT / "models" / "blood-cells"])
    parser.add_argument("--seconds", type=float, default=12)
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    if not has_cuda() and not options.rehearse:
        sys.exit(gpu_problem() or "This needs a CUDA GPU.")
    bundles, images = [*map(Bundle.open, options.bundles)], [drawing(seed, 224) for seed in range(64)]
    tables = {torch.cuda.get_device_name() if has_cuda() else "No GPU": [served(each, images) for each in bundles]}
    publish("gpu", tables | {each.name: compare(each.path, images, options.seconds) for each in bundles})


if __name__ == "__main__":
    main()
