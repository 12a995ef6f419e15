"""Spreads `serve` over the machine, since one Python process can read and answer only so many requests a second."""

import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing import resource_tracker
from multiprocessing.process import BaseProcess

import structlog

from coverset.catalog.folders import bundle_path, model_names
from coverset.cores import core_count, memory_bytes
from coverset.inference.gpu import has_cuda
from coverset.model.bundle import WEIGHTS_FILE
from coverset.service.settings import GIB, Settings
from coverset.service.team import Team

log = structlog.get_logger()

_MOST_PROCESSES = 32
# A process holds a model's file and, while it loads, a few copies in fp32.
_COPIES_OF_WEIGHTS = 8
_ROOM_FOR_LATER_MODELS = 4 * GIB
_CORES_FOR_A_GPU_PROCESS, _MOST_GPU_PROCESSES = 3, 8
_WATCH_SECONDS = 1


def process_count(settings: Settings) -> int:
    """One a core, as far as memory allows, since each loads the models. Only Linux deals connections out evenly."""
    if settings.processes or sys.platform != "linux":
        return settings.processes or 1
    folders = settings.model_folders
    paths = (bundle_path(folders, name) / WEIGHTS_FILE for name in model_names(folders))
    # Models on one base have weights of one size, and share them.
    each = GIB + _COPIES_OF_WEIGHTS * sum({path.stat().st_size for path in paths if path.exists()})
    if has_cuda():
        fitting = memory_bytes() // (each + _ROOM_FOR_LATER_MODELS)
        return max(1, min(core_count() // _CORES_FOR_A_GPU_PROCESS, fitting, _MOST_GPU_PROCESSES))
    roomy = max(2, memory_bytes() // _ROOM_FOR_LATER_MODELS)
    return max(1, min(core_count(), memory_bytes() // each, roomy, _MOST_PROCESSES))


class OtherProcesses:
    """Runs `work` with each number but 0, and again whenever one ends before it is stopped."""

    def __init__(self, team: Team, work: Callable[[int], None]) -> None:
        self._team, self._work = team, work
        self._stopping, self._changing = threading.Event(), threading.Lock()
        self._running = {number: self._start(number) for number in range(1, team.size)}
        threading.Thread(target=self._watch, name="processes", daemon=True).start()

    def stop(self) -> None:
        """They finish the requests that they have."""
        with self._changing:
            if not self._stopping.is_set():
                self._stopping.set()
                for process in self._running.values():
                    process.terminate()

    def close(self) -> None:
        self.stop()
        for process in self._running.values():
            process.join()

    def _start(self, number: int) -> BaseProcess:
        # A fork would inherit this process's threads' locks and its database connections.
        process = multiprocessing.get_context("spawn").Process(target=self._work, args=(number,))
        # It inherits the mask, and so leaves Ctrl-C to this process, which stops it in good order.
        resource_tracker.ensure_running()
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return process

    def _watch(self) -> None:
        while not self._stopping.wait(_WATCH_SECONDS):
            with self._changing:
                for number, process in self._running.items():
                    if process.exitcode is not None and not self._stopping.is_set():
                        log.error("a process ended, and is started again", process=number, exit_code=process.exitcode)
                        self._team.clear(number)
                        self._running[number] = self._start(number)
