"""What a case costs over HTTP, beside the same images or tiles answered one by one, on the same engine."""

import argparse
import tempfile
import time
from pathlib import Path

import httpx

from benchmarks import servers
from benchmarks.adapting import adapt, result_of
from benchmarks.generated_slide import generated_slide
from benchmarks.interfaces import calibrate, write_archive
from benchmarks.load import archived_images
from benchmarks.result_tables import publish

BASE = "breast-idc"
CACHE = servers.ROOT / "build" / "benchmarks"
# Sides in pixels, for about 2,000 and 20,000 tiles.
SLIDES = (24_576, 73_728)


def timed(server: servers.Server, route: str, field: str, path: Path) -> tuple[float, float, int]:
    """Seconds from the upload's start to the answer, the peak megabytes, and how many images were answered."""
    client = httpx.Client(base_url=server.address, trust_env=False, timeout=3600)
    with client, server.watching_memory() as memory, path.open("rb") as file:
        started, response = time.perf_counter(), client.post(f"/v1/models/{route}", files={field: file})
        result = result_of(client, response) if response.status_code == 202 else {}
        return time.perf_counter() - started, max(memory), result.get("images", 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    patches, rows = archived_images(parser.parse_args().data / BASE / "test.zip"), []
    with tempfile.TemporaryDirectory() as scratch, servers.coverset(servers.ROOT / "models" / BASE) as server:
        write_archive(archive := Path(scratch, "images.zip"), patches, ("idc", "non_idc"), 800)
        calibrate(server, BASE, archive, activate=True)
        model = adapt(server.address, archive.read_bytes(), base=BASE, level="case")["model"]
        write_archive(archive, patches, ("any",), 20_000)
        inputs = [("slides", "slide", "slides", generated_slide(side, CACHE)) for side in SLIDES]
        timed(server, f"{BASE}/slides", "slide", inputs[0][3])  # The first slide also pays for cold caches.
        for route, alone_field, field, path in [*inputs, ("predictions/batch", "archive", "archive", archive)]:
            alone, alone_memory, _ = timed(server, f"{BASE}/{route}", alone_field, path)
            (one_set, memory, images), counts = (timed(server, f"{each}/cases", field, path) for each in (model, BASE))
            rows.append({"sent as": alone_field, "images": images, "seconds alone": round(alone, 1)})
            rows[-1] |= {"one set": f"{one_set / alone:.2f}x", "counts": f"{counts[0] / alone:.2f}x"}
            rows[-1]["peak MB alone, for one set"] = f"{alone_memory:.0f}, {memory:.0f}"
    publish("case_speed", {"A case, beside its images alone": rows})


if __name__ == "__main__":
    main()
