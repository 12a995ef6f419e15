"""Images a second over HTTP against LitServe and BentoML, with the same weights, input size and images.

Each peer is tried in each of its tunings, and its best counts. Coverset runs with its defaults: it records every
answer. A bundle is a folder, which must hold a reference calibration. The servers take turns, the others being paused,
so that a machine whose speed drifts treats them alike.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks import servers
from benchmarks.load import Tally, archived_images, post_for
from benchmarks.peers.model import peer_precision
from benchmarks.result_tables import publish
from benchmarks.servers import Server
from coverset.cores import core_count
from coverset.inference.gpu import has_cuda

ROUNDS = 4
CLIENTS = 128 if has_cuda() else 8 * core_count()
WORKERS, BATCH = (4, 16) if has_cuda() else (core_count(), 4)
LITSERVE = ["-m", "benchmarks.peers.litserve_peer"], "/health"
BENTOML = ["-m", "bentoml", "serve", "benchmarks.peers.bentoml_peer:Classifier", "--host", "127.0.0.1"], "/readyz"
PEERS = {
    "LitServe, compiled": (LITSERVE, {"compile": True}),
    "LitServe, compiled and batched": (LITSERVE, {"compile": True, "batch": BATCH}),
    "BentoML, compiled": (BENTOML, {"compile": True}),
}
OUR_ENGINE = {"Coverset's engine in LitServe": (LITSERVE, {"our_engine": True})}

Row = dict[str, object]


class Contender(NamedTuple):
    server: Server
    url: str
    busy: Tally
    alone: Tally
    megabytes: float


def starts(bundle: Path) -> Iterator[tuple[str, AbstractContextManager[Server], str]]:
    yield "Coverset", servers.coverset(bundle), f"/v1/models/{bundle.name}/predictions"
    for name, (command, tuning) in (OUR_ENGINE | PEERS).items():
        described = json.dumps({"bundle": str(bundle), "workers": WORKERS, **tuning})
        yield name, servers.start(*command, PEER=described), "/predict"


def engine_of(server: Server, model: str) -> str:
    return httpx.get(f"{server.address}/v1/models/{model}", trust_env=False).json()["engine"]


def compare(bundle: Path, images: Sequence[bytes], seconds: float) -> list[Row]:
    with ExitStack() as running:
        contenders: dict[str, Contender] = {}
        for name, starting, path in starts(bundle):
            server = running.enter_context(starting)
            if name == "Coverset":
                engine = engine_of(server, bundle.name)
            post_for(2, server.address + path, images, CLIENTS)
            contenders[name] = Contender(server, server.address + path, Tally(), Tally(), server.megabytes())
            server.pause()
        for each in [*contenders.values()] * ROUNDS:
            each.server.resume()
            each.busy.add(post_for(seconds / ROUNDS, each.url, images, CLIENTS))
            each.alone.add(post_for(seconds / ROUNDS / 8, each.url, images, 1))
            each.server.pause()
    best = max(contenders[name].busy.rate for name in PEERS)
    return [
        {
            "server": name,
            "engine": f"torch, {peer_precision()}" if name in PEERS else engine,
            "images/s": round(each.busy.rate),
            "ratio to the best peer": round(each.busy.rate / best, 2),
            "p50 ms": each.busy.milliseconds(50),
            "p99 ms": each.busy.milliseconds(99),
            "one client's p50 ms": each.alone.milliseconds(50),
            "MB": round(each.megabytes),
            "ready after s": round(each.server.seconds_to_ready, 1),
        }
        for name, each in contenders.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--seconds", type=float, default=12)
    options = parser.parse_args()
    images = archived_images(options.data / "blood-cells" / "test.zip")
    publish("serving", {bundle.name: compare(bundle, images, options.seconds) for bundle in options.bundles})


if __name__ == "__main__":
    main()
