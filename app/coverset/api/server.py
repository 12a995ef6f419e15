"""Runs the application under uvicorn, in each of the service's processes."""

import gc
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import structlog
import uvicorn

from coverset.api.app import create_app
from coverset.api.loopback import is_loopback
from coverset.api.processes import OtherProcesses, process_count
from coverset.inference.gpu import PROCESS_VARIABLE
from coverset.service.settings import Settings
from coverset.service.team import Team
from coverset.service.wiring import Service, open_service

log = structlog.get_logger()

Listen = Callable[[], list[socket.socket]]


def serve(host: str, port: int) -> None:
    """Return after SIGTERM or SIGINT, once the requests in flight are answered."""
    _exit_cleanly_on_sigterm()
    size = process_count(Settings())
    # Sockets that share a port would share it with another service too, so first make sure that there is none.
    alone = _listen(host, port, shared=False)
    port = alone[0].getsockname()[1]
    if size > 1:
        for each in alone:
            each.close()
    listen = partial(_listen, host, port, shared=True)
    sockets = listen() if size > 1 else alone
    with (
        TemporaryDirectory(prefix="coverset-") as folder,
        open_service(team=Team(size, 0, Path(folder) if size > 1 else None)) as service,
    ):
        if not is_loopback(host) and (path := service.access.create_first()):
            log.warning(
                "this address needs a key, so an admin's was made: read it, then delete its file", file=str(path)
            )
        log.info("serving", address=f"http://{f'[{host}]' if ':' in host else host}:{port}", processes=size)
        with closing(OtherProcesses(service.team, partial(_serve_beside, listen, size, Path(folder)))) as others:
            service.start()
            _run(service, sockets, others.stop)


def _serve_beside(listen: Listen, size: int, folder: Path, number: int) -> None:
    """It takes no connection until its models are loaded, and ends at once if the first process is killed."""

    def follow_first() -> None:
        first = multiprocessing.parent_process()
        assert first is not None
        first.join()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    _exit_cleanly_on_sigterm()
    threading.Thread(target=follow_first, daemon=True).start()
    os.environ[PROCESS_VARIABLE] = str(number)
    with open_service(existing=True, team=Team(size, number, folder)) as service:
        service.start()
        service.models.warm.wait()
        _run(service, listen(), lambda: None)


def _exit_cleanly_on_sigterm() -> None:
    # uvicorn raises the signal again when it has finished, which would end the process before its job is safe.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def _listen(host: str, port: int, *, shared: bool) -> list[socket.socket]:
    found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    return [
        socket.create_server(address, family=family, backlog=2048, reuse_port=shared)
        for family, address in dict.fromkeys((each[0], each[4]) for each in found)
    ]


def _run(service: Service, sockets: list[socket.socket], on_stop: Callable[[], None]) -> None:
    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            on_stop()
            await super().shutdown(sockets)

    # The event loop gives up the GIL at every read and write, and by default may wait 5 ms to get it back.
    sys.setswitchinterval(0.001)
    config = uvicorn.Config(
        create_app(service),
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=75,
    )
    # A full collection stops every thread, and would spend most of its time on the libraries' own objects.
    gc.freeze()
    service.team.add("listening", 1)
    with suppress(KeyboardInterrupt):
        Server(config).run(sockets)
