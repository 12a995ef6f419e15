"""Runs the application under uvicorn."""

import gc
import signal
import sys

import structlog
import uvicorn

from coverset.api.app import create_app
from coverset.api.loopback import is_loopback
from coverset.service.wiring import Service

log = structlog.get_logger()


def serve(service: Service, host: str, port: int) -> None:
    """Return after SIGTERM or SIGINT, once the requests in flight are answered."""
    if not is_loopback(host) and (path := service.access.create_first()):
        log.warning("this address needs a key, so an admin's was made: read it, then delete its file", file=str(path))
    # uvicorn raises the signal again when it has finished, which would end the process before its job is safe.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # The event loop gives up the GIL at every read and write, and by default may wait 5 ms to get it back.
    sys.setswitchinterval(0.001)
    service.start()
    app = create_app(service)
    # A full collection stops every thread, and would spend most of its time on the libraries' own objects.
    gc.freeze()
    uvicorn.run(
        app,
        host=host,
        port=port,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=75,
    )
