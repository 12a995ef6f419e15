"""Images a second over HTTP against LitServe and BentoML, with the same weights, input size and images.

Each peer is tried in each of its tunings, and its best counts. Coverset runs with its defaults: it records every
answer. A bundle is a folder, which must hold a reference calibration.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks import servers
from benchmarks.load import archived_images, post_for
from benchmarks.result_tables import publish
from benchmarks.servers import Server
from coverset.cores import core_count
from coverset.inference.engines import has_cuda

CLIENTS = 64 if has_cuda() else 16
WORKERS = 4 if has_cuda() else core_count()
TUNINGS = [{"workers": WORKERS, "batch": 1, "compile": True}, {"workers": WORKERS, "batch": 16 if has_cuda() else 4}]
PEERS = {
    "LitServe": (["-m", "benchmarks.peers.litserve_peer"], "/health"),
    "BentoML": (
        ["-m", "bentoml", "serve", "benchmarks.peers.bentoml_peer:Classifier", "--host", "127.0.0.1"],
        "/readyz",
    ),
}

Contender = tuple[str, AbstractContextManager[Server], str]


def contenders(bundle: Path) -> Iterator[Contender]:
    def peer(name: str, tuning: dict[str, int]) -> AbstractContextManager[Server]:
        return servers.start(*PEERS[name], PEER=json.dumps({"bundle": str(bundle), **tuning}))

    yield "Coverset", servers.coverset(bundle), f"/v1/models/{bundle.name}/predictions"
    if (unmerged := bundle.with_name(f"{bundle.name}-unmerged")).exists():
        yield "Coverset, no merging", servers.coverset(unmerged), f"/v1/models/{unmerged.name}/predictions"
    yield "Coverset's engine in LitServe", peer("LitServe", {"workers": WORKERS, "our_engine": True}), "/predict"
    for name in PEERS:
        for tuning in TUNINGS:
            yield f"{name}, {'compiled' if 'compile' in tuning else 'batched'}", peer(name, tuning), "/predict"


def measure(contender: Contender, images: Sequence[bytes], seconds: float) -> dict[str, object]:
    name, starting, path = contender
    with starting as server:
        url = server.address + path
        post_for(2, url, images, CLIENTS)
        with server.watching_memory(seconds / 2) as memory:
            busy = post_for(seconds, url, images, CLIENTS)
        alone = post_for(seconds / 4, url, images, 1)
    row = {
        "server": name,
        "images/s": round(busy.rate, 1),
        "p50 ms": busy.milliseconds(50),
        "p99 ms": busy.milliseconds(99),
        "one client's p50 ms": alone.milliseconds(50),
        "peak MB": round(max(memory)),
        "ready after s": round(server.seconds_to_ready, 1),
    }
    print(row, flush=True)
    return row


def compare(bundle: Path, images: Sequence[bytes], seconds: float) -> list[dict[str, object]]:
    rows = [measure(contender, images, seconds) for contender in contenders(bundle)]
    best = max(float(str(row["images/s"])) for row in rows if str(row["server"]).startswith(tuple(PEERS)))
    return [row | {"ratio to the best peer": round(float(str(row["images/s"])) / best, 2)} for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    images = archived_images(options.data / "blood-cells" / "test.zip")
    publish("serving", {bundle.name: compare(bundle, images, options.seconds) for bundle in options.bundles})


if __name__ == "__main__":
    main()
