"""Starts a server on loopback, watches its memory, and stops it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

ROOT = Path(__file__).parent.parent
_QUIET = {"BENTOML_DO_NOT_TRACK": "True", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@dataclass(frozen=True)
class Server:
    address: str
    process: psutil.Process
    seconds_to_ready: float

    def megabytes(self) -> float:
        """Of the process and its children, with shared pages counted once."""
        total = 0
        for process in [self.process, *self.process.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        return total / 1e6

    def cpu_seconds(self) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in [self.process, *self.process.children(recursive=True)])

    def pause(self) -> None:
        os.killpg(self.process.pid, signal.SIGSTOP)

    def resume(self) -> None:
        os.killpg(self.process.pid, signal.SIGCONT)

    @contextmanager
    def watching_memory(self, every: float = 1) -> Iterator[list[float]]:
        readings, done = [self.megabytes()], threading.Event()

        def watch() -> None:
            while not done.wait(every):
                readings.append(self.megabytes())

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield readings
        finally:
            done.set()
            watcher.join()


@contextmanager
def start(command: Sequence[str], probe: str, **variables: object) -> Iterator[Server]:
    """Run `python COMMAND --port PORT` until the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address, started = f"http://127.0.0.1:{port}", time.perf_counter()
    environment = os.environ | _QUIET | {name: str(value) for name, value in variables.items()}
    with tempfile.TemporaryFile() as log, tempfile.TemporaryDirectory() as scratch:
        # A killed server leaves its temporary files, but torch keeps its compiled kernels.
        environment = {"TORCHINDUCTOR_CACHE_DIR": str(ROOT / "build" / "kernels")} | environment | {"TMPDIR": scratch}
        arguments = [sys.executable, *command, "--port", str(port)]
        process = subprocess.Popen(arguments, cwd=ROOT, env=environment, stdout=log, stderr=log, process_group=0)
        try:
            with httpx.Client(trust_env=False) as client:
                while not _answers(client, address + probe):
                    if process.poll() is not None or time.perf_counter() - started > 600:
                        log.seek(0)
                        raise RuntimeError(f"The server did not start:\n{log.read().decode()[-3000:]}")
                    time.sleep(0.05)
            yield Server(address, psutil.Process(process.pid), time.perf_counter() - started)
        finally:
            with suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.send_signal(signal.SIGKILL)
            process.wait()


def _answers(client: httpx.Client, url: str) -> bool:
    try:
        return client.get(url).status_code == 200
    except httpx.TransportError:
        return False


@contextmanager
def coverset(bundle: Path, module: str = "coverset", **variables: object) -> Iterator[Server]:
    """Serve one bundle with default settings and a new store."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "models").mkdir()
        Path(home, "models", bundle.name).symlink_to(bundle.resolve())
        folders = {"COVERSET_STORE": f"{home}/store", "COVERSET_MODELS": f"{home}/models"}
        settings = {"COVERSET_REFERENCE_MODELS": "false", **folders, **variables}
        with start(["-m", module, "serve"], "/health/ready", **settings) as server:
            yield server
