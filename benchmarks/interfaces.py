"""Each way in, at the usual size and at ten times that, beside the rate that decoding and the engines allow."""

import argparse
import io
import itertools
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from PIL import Image

from benchmarks import servers
from benchmarks.load import archived_images, post_for
from benchmarks.result_tables import publish
from benchmarks.servers import Server
from coverset.cores import core_count
from coverset.images import prepare
from coverset.inference.engine_choice import Engines
from coverset.inference.engines import engine_loaders
from coverset.model.bundle import Bundle
from coverset.model.tuning import Tuning

Row = dict[str, object]
# Sides of about three times the length hold ten times the pixels.
SINGLES = [("JPEG", 360), ("JPEG", 1140), ("PNG", 700), ("PNG", 2200), ("TIFF", 2000), ("TIFF", 6300)]


def encoded(image: Image.Image, kind: str) -> bytes:
    image.save(buffer := io.BytesIO(), kind, **({"compress_level": 3} if kind == "PNG" else {}))
    return buffer.getvalue()


def single_posts(server: Server, url: str, source: bytes) -> Iterator[Row]:
    for kind, side in SINGLES:
        images = [encoded(Image.open(io.BytesIO(source)).resize((side, side)), kind)]
        with server.watching_memory(0.5) as memory:
            busy = post_for(3, url, images, 16 if side < 3000 else 4)
        yield {
            "image": f"{side} px {kind}, {len(images[0]) / 1e6:.2f} MB",
            "images/s": round(busy.rate, 1),
            "p50 ms": busy.milliseconds(50),
            "p99 ms": busy.milliseconds(99),
            "one client's p50 ms": post_for(1, url, images, 1).milliseconds(50),
            "peak MB": round(max(memory)),
        }


def write_archive(path: Path, sources: list[bytes], classes: tuple[str, ...], count: int) -> list[bytes]:
    """Distinct images, made by marking a corner. The labels are arbitrary, since only speed is measured."""
    kind, samples = str(Image.open(io.BytesIO(sources[0])).format), []
    with zipfile.ZipFile(path, "w") as archive:
        for index, source in zip(range(count), itertools.cycle(sources), strict=False):
            image, copy = Image.open(io.BytesIO(source)), index // len(sources)
            image.paste((copy % 16 * 16, copy // 16 % 16 * 16, copy // 256 * 16), (0, 0, 8, 8))
            archive.writestr(f"{classes[index % len(classes)]}/p{index % 199}/{index}", content := encoded(image, kind))
            samples += [content] * (index < 300)
    return samples


def allowed_rate(bundle: Bundle, names: list[str], images: list[bytes]) -> float:
    """Decoding and the engines on every core, with nothing else."""
    engines = [engine_loaders(bundle, Tuning.of(bundle).plan)[name]() for name in names]

    def work(image: bytes) -> None:
        pixels = prepare(image, bundle.config.preprocessing).pixels[None].copy()
        for engine in engines:
            engine.run(pixels)

    with ThreadPoolExecutor(core_count()) as pool:
        list(pool.map(work, images[:20]))
        started = time.perf_counter()
        list(pool.map(work, images))
    return len(images) / (time.perf_counter() - started)


def upload(url: str, archive: Path, **form: object) -> httpx.Response:
    with archive.open("rb") as file:
        return httpx.post(url, files={"archive": file}, data=form, timeout=3600, trust_env=False).raise_for_status()


def calibrate(server: Server, model: str, archive: Path, **form: object) -> None:
    job = upload(f"{server.address}/v1/models/{model}/calibrations", archive, **form).json()
    with httpx.Client(trust_env=False) as client:
        while not job["finished_at"]:
            time.sleep(0.2)
            job = client.get(f"{server.address}/v1/jobs/{job['id']}").json()
    if job["status"] != "succeeded":
        raise RuntimeError(job["error"])


def bulk(path: Path, sources: list[bytes], counts: list[int], scratch: Path) -> Iterator[Row]:
    bundle, archive = Bundle.open(path), scratch / "images.zip"
    engines = Engines(bundle).for_calibration

    def command(verb: str) -> None:
        arguments = [sys.executable, "-m", "coverset", verb, str(archive), "--model", path.name, "--json"]
        variables = {"COVERSET_STORE": str(scratch / "store"), "COVERSET_MODELS": str(path.parent)}
        subprocess.run(arguments, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)

    for count in counts:
        samples = write_archive(archive, sources, bundle.config.classes, count)
        predicting, calibrating = (allowed_rate(bundle, names, samples) for names in (engines[:1], engines))
        with servers.coverset(path) as server:
            batch = f"{server.address}/v1/models/{path.name}/predictions/batch"
            ways: dict[str, tuple[Callable[[], object], float]] = {
                "batch": (lambda batch=batch: upload(batch, archive), predicting),
                "calibration": (lambda server=server: calibrate(server, path.name, archive), calibrating),
            }
            if count <= 5000:
                ways["`coverset predict`"] = (lambda: command("predict"), predicting)
                ways["`coverset calibrate`"] = (lambda: command("calibrate"), calibrating)
            for name, (work, allowed) in ways.items():
                with server.watching_memory() as memory:
                    started = time.perf_counter()
                    work()
                    rate = count / (time.perf_counter() - started)
                row = {"model": path.name, "way": name, "images": count, "images/s": round(rate)}
                row["share of the allowed rate"] = f"{rate / allowed:.0%}"
                row["MB before, peak"] = "" if "`" in name else f"{memory[0]:.0f}, {max(memory):.0f}"
                print(row, flush=True)
                yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--largest", type=int, default=50_000)
    options = parser.parse_args()
    blood, breast = (servers.ROOT / "models" / name for name in ("blood-cells", "breast-idc"))
    cells, patches = (archived_images(options.data / model.name / "test.zip") for model in (blood, breast))
    with servers.coverset(blood) as server:
        singles = list(single_posts(server, f"{server.address}/v1/models/{blood.name}/predictions", cells[0]))
    with tempfile.TemporaryDirectory() as scratch:
        many = [
            *bulk(blood, cells, [400, 4000], Path(scratch)),
            *bulk(breast, patches, [options.largest], Path(scratch)),
        ]
    publish("interfaces", {"Single posts to blood-cells": singles, "Many images": many})


if __name__ == "__main__":
    main()
