"""A light load generator, bounded in time. It shares the cores with the server."""

import asyncio
import itertools
import time
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import numpy as np
import uvloop

HEADERS = {"Content-Type": "multipart/form-data; boundary=coverset-benchmark"}


def form(image: bytes) -> bytes:
    head = b'--coverset-benchmark\r\nContent-Disposition: form-data; name="image"; filename="image.jpg"\r\n'
    return head + b"Content-Type: application/octet-stream\r\n\r\n" + image + b"\r\n--coverset-benchmark--\r\n"


def archived_images(path: Path) -> list[bytes]:
    with zipfile.ZipFile(path) as archive:
        return [archive.read(name) for name in archive.namelist() if not name.endswith((".csv", "/"))]


@dataclass
class Tally:
    latencies: list[float] = field(default_factory=list)
    refusals: Counter[int] = field(default_factory=Counter)
    seconds: float = 0

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def add(self, other: "Tally") -> None:
        self.latencies += other.latencies
        self.seconds += other.seconds

    def milliseconds(self, percentile: float) -> float:
        return round(1000 * float(np.percentile(self.latencies, percentile)), 1)

    async def time(self, session: aiohttp.ClientSession, url: str, body: bytes | None) -> None:
        started = time.perf_counter()
        async with session.request("POST" if body else "GET", url, data=body, headers=HEADERS) as response:
            await response.read()
        if response.status == 200:
            self.latencies.append(time.perf_counter() - started)
        else:
            self.refusals[response.status] += 1


def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(300))


def post_for(seconds: float, url: str, images: Sequence[bytes], clients: int, pause: float = 0) -> Tally:
    """Each client posts its next image `pause` seconds after its last is answered. Any refusal is an error."""
    tally, bodies = Tally(), itertools.cycle([form(image) for image in images])

    async def client(connections: aiohttp.ClientSession, end: float) -> None:
        while time.perf_counter() < end:
            await tally.time(connections, url, next(bodies))
            await asyncio.sleep(pause)

    async def run() -> None:
        async with session() as connections:
            started = time.perf_counter()
            await asyncio.gather(*(client(connections, started + seconds) for _ in range(clients)))
            tally.seconds = time.perf_counter() - started

    uvloop.run(run())
    if tally.refusals:
        raise RuntimeError(f"The server refused requests: {dict(tally.refusals)}")
    return tally
