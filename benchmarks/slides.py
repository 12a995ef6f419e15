"""A generated slide over HTTP: memory, rate, single predictions meanwhile, and WSInfer on a smaller one."""

import argparse
import io
import os
import time
import zipfile
from collections import deque
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks import servers
from benchmarks.generated_slide import generated_slide
from benchmarks.result_tables import publish
from benchmarks.slides_wsinfer import run_wsinfer
from coverset.catalog.folders import bundle_path
from coverset.images import Limits, draw
from coverset.images.slides import pixels
from coverset.images.slides.grid import require_scale
from coverset.images.slides.reader import open_reader
from coverset.images.slides.survey import read_tiles, survey_slide
from coverset.inference.engine_choice import Engines
from coverset.inference.loop import infer
from coverset.model.bundle import Bundle
from coverset.service.settings import Settings

CACHE = servers.ROOT / "build" / "benchmarks"
_ENGINE_TILES = 3000
_MOST_SECONDS = 1800


@dataclass(frozen=True)
class Run:
    """`seconds` run from the job's acceptance to its end, so they hold the tissue search and the pictures."""

    tiles: int
    seconds: float
    milliseconds: list[float]


def drawing(seed: int) -> bytes:
    draw(seed, seed, 64).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def predict(client: httpx.Client, model: str, image: bytes) -> float:
    started = time.perf_counter()
    client.post(f"/v1/models/{model}/predictions", files={"image": image}).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def finished(client: httpx.Client, job: dict[str, Any]) -> dict[str, Any] | None:
    latest: dict[str, Any] = client.get(f"/v1/jobs/{job['id']}").raise_for_status().json()
    if latest["error"]:
        raise RuntimeError(latest["error"]["detail"])
    return latest if latest["finished_at"] else None


def calibrate_if_needed(client: httpx.Client, bundle: Bundle) -> None:
    """Thresholds don't affect speed, so drawings will do."""
    if client.get(f"/v1/models/{bundle.name}").json()["status"] == "ready":
        return
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        for seed, label in enumerate(bundle.config.classes * 20):
            files.writestr(f"{label}/{seed}.png", drawing(seed))
    route = f"/v1/models/{bundle.name}/calibrations"
    job = client.post(route, files={"archive": archive.getvalue()}, data={"unit": "image"}).raise_for_status().json()
    while not finished(client, job):
        time.sleep(0.2)


def analyse(client: httpx.Client, model: str, slide: Path, *, with_images: bool = False) -> Run:
    """Post the slide and wait. `with_images` also posts one image twice a second meanwhile."""
    with slide.open("rb") as file:
        job = client.post(f"/v1/models/{model}/slides", files={"slide": file}).raise_for_status().json()
    image, milliseconds, deadline = drawing(0), [], time.monotonic() + _MOST_SECONDS
    while not (ended := finished(client, job)):
        if time.monotonic() > deadline:
            raise TimeoutError("The slide's job did not end.")
        if with_images:
            milliseconds.append(predict(client, model, image))
        time.sleep(0.5)
    for name in ("tiles.csv", "tiles.geojson", "heatmap.png"):
        client.get(f"/v1/jobs/{job['id']}/{name}").raise_for_status()
    duration = datetime.fromisoformat(ended["finished_at"]) - datetime.fromisoformat(ended["created_at"])
    return Run(ended["result"]["tiles"], duration.total_seconds(), milliseconds)


def rates_apart(bundle: Bundle, engine: str, slide: Path) -> tuple[float, float]:
    """Tiles a second from reading alone, with its tissue search, and from the engine alone, each on every core."""
    config, limits = bundle.config, Limits()
    source, microns = pixels.Source(slide, config.preprocessing.colour, limits), require_scale(config.tile_microns)
    with open_reader(limits.slide_pause_seconds) as reader:
        reader.call(pixels.measure, source)
        started = time.perf_counter()
        survey = survey_slide(reader, source, None, microns, config.preprocessing, lambda done, total: None)
        tiles = read_tiles(reader, source, survey.grid, survey.positions, config.preprocessing)
        sample = list(islice(tiles, _ENGINE_TILES))
        deque(tiles, maxlen=0)
        reading = len(survey.positions) / (time.perf_counter() - started)
    runner = Engines(bundle).runner(engine)
    started = time.perf_counter()
    deque(infer(runner, sample), maxlen=0)
    return reading, len(sample) / (time.perf_counter() - started)


def latencies(when: str, milliseconds: list[float]) -> dict[str, object]:
    median, slow, slowest = np.percentile(milliseconds, [50, 95, 100]).round(1).tolist()
    return {"when": when, "requests": len(milliseconds), "median ms": median, "95% ms": slow, "slowest ms": slowest}


def throughput(tool: str, size: int, tiles: int, seconds: float) -> dict[str, Any]:
    return {
        "tool": tool,
        "px": size,
        "tiles": tiles,
        "seconds": round(seconds, 1),
        "tiles/s": round(tiles / seconds, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="breast-idc")
    parser.add_argument("--size", type=int, default=50_000, help="The slide's side in pixels.")
    parser.add_argument("--peer-size", type=int, default=35_000, help="The same, for the comparison with WSInfer.")
    options = parser.parse_args()
    bundle = Bundle.open(bundle_path(Settings().model_folders, options.model))
    require_scale(bundle.config.tile_microns)
    peer_size = min(options.size, options.peer_size)
    slide, smaller = generated_slide(options.size, CACHE), generated_slide(peer_size, CACHE)

    with (
        servers.coverset(bundle.path) as server,
        httpx.Client(base_url=server.address, timeout=300, trust_env=False) as client,
    ):
        calibrate_if_needed(client, bundle)
        engine = client.get(f"/v1/models/{bundle.name}").json()["engine"]
        idle = [predict(client, bundle.name, drawing(seed)) for seed in range(40)][10:]
        with server.watching_memory(0.5) as megabytes:
            shared = analyse(client, bundle.name, slide, with_images=True)
        large, small = (analyse(client, bundle.name, path) for path in (slide, smaller))
    reading, running = rates_apart(bundle, engine, slide)
    # On a CPU the two share the cores, so their times add. On a GPU they overlap.
    allowed = min(reading, running) if "cuda" in engine else 1 / (1 / reading + 1 / running)
    ours = throughput("Coverset", peer_size, small.tiles, small.seconds)
    peers = [
        throughput(f"WSInfer, {workers} loader workers", peer_size, *run_wsinfer(bundle, smaller, workers))
        for workers in (0, os.cpu_count() or 1)
    ]

    whole = throughput(f"{bundle.name} on {engine}", options.size, large.tiles, large.seconds) | {
        "reading alone": round(reading),
        "engine alone": round(running),
        "both allow": round(allowed),
        "share of that": f"{large.tiles / large.seconds / allowed:.0%}",
        "MB above idle": round(max(megabytes) - megabytes[0]),
    }
    compared = [row | {"Coverset's ratio": round(ours["tiles/s"] / row["tiles/s"], 1)} for row in (ours, *peers)]
    single = [latencies("idle", idle), latencies("during the slide", shared.milliseconds)]
    publish("slides", {"slide": [whole], "single predictions": single, "against WSInfer": compared})


if __name__ == "__main__":
    main()
