"""Ten times the service's capacity for a minute, then bursts and pauses, then single images beside bulk work."""

import argparse
import asyncio
import itertools
import random
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import httpx
import uvloop

from benchmarks import servers
from benchmarks.load import Tally, archived_images, form, post_for, session
from benchmarks.result_tables import publish
from benchmarks.servers import Server

MOST_IN_FLIGHT = 2000


async def flood(url: str, images: list[bytes], rate: float, seconds: float) -> Tally:
    """Post at a fixed rate, whether or not answers come."""
    tally, bodies, sent = Tally(seconds=seconds), itertools.cycle(map(form, images)), 0
    in_flight: set[asyncio.Task[None]] = set()
    async with session() as connections, asyncio.TaskGroup() as group:
        started = time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds:
            while sent < rate * elapsed and len(in_flight) < MOST_IN_FLIGHT:
                in_flight.add(task := group.create_task(tally.time(connections, url, next(bodies))))
                task.add_done_callback(in_flight.discard)
                sent += 1
            await asyncio.sleep(0.005)
    return tally


async def probe(url: str, seconds: float) -> Tally:
    tally, end = Tally(), time.perf_counter() + seconds
    while time.perf_counter() < end:
        # A new connection each time, as an orchestrator's probe makes.
        async with session() as connections:
            await tally.time(connections, url, None)
        await asyncio.sleep(0.1)
    return tally


def run_probe(url: str, seconds: float) -> Tally:
    return uvloop.run(probe(url, seconds))


def overload(server: Server, url: str, images: list[bytes], seconds: float) -> dict[str, object]:
    capacity = post_for(4, url, images, 16).rate
    with server.watching_memory(2) as memory, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        # In a process of its own, or it would measure the flood's delays as well as the server's.
        probing = pool.submit(run_probe, f"{server.address}/health/live", seconds)
        tally = uvloop.run(flood(url, images, 10 * capacity, seconds))
    live = probing.result()
    return {
        "capacity/s": round(capacity),
        "offered/s": round((len(tally.latencies) + tally.refusals.total()) / seconds),
        "answered/s": round(tally.rate),
        "refused": dict(tally.refusals),
        "/health/live p50, p99, worst ms": [live.milliseconds(share) for share in (50, 99, 100)],
        "MB at each quarter": [round(memory[(len(memory) - 1) * quarter // 4]) for quarter in range(5)],
    }


def bursts(url: str, images: list[bytes], count: int = 30) -> dict[str, object]:
    chance, answers, slowest = random.Random(0), 0, 0.0
    for _ in range(count):
        tally = post_for(0.05, url, images, chance.choice([2, 16, 64, 200]))
        answers, slowest = answers + len(tally.latencies), max(slowest, tally.milliseconds(100))
        time.sleep(chance.choice([0, 0.05, 0.5]))
    return {"bursts of up to 200 clients": count, "answers": answers, "slowest ms": slowest}


def beside_bulk_work(url: str, images: list[bytes], archive: Path) -> list[dict[str, object]]:
    def singles(work: str) -> dict[str, object]:
        tally = post_for(3, url, images, 1, pause=0.02)
        return {"beside": work, "p50 ms": tally.milliseconds(50), "p99 ms": tally.milliseconds(99)}

    rows, files = [singles("nothing")], {"archive": archive.read_bytes()}
    with httpx.Client(timeout=600, trust_env=False) as client, ThreadPoolExecutor(1) as pool:
        batch = pool.submit(client.post, f"{url}/batch", files=files)
        rows.append(singles("a batch"))
        batch.result().raise_for_status()
        client.post(url.replace("predictions", "calibrations"), files=files, data={"unit": "image"}).raise_for_status()
        rows.append(singles("a calibration"))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    images = archived_images(options.data / "blood-cells" / "test.zip")
    with servers.coverset(servers.ROOT / "models" / "blood-cells") as server:
        url = f"{server.address}/v1/models/blood-cells/predictions"
        tables = {
            "Overload": [overload(server, url, images, options.seconds)],
            "Bursts": [bursts(url, images)],
            "Single images": beside_bulk_work(url, images, options.data / "blood-cells" / "calibration.zip"),
        }
    publish("overload", tables)


if __name__ == "__main__":
    main()
