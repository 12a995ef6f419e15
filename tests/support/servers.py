"""Real servers on loopback: on a thread, which is quick, or as a process, which can be killed."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import uvicorn

from coverset.api.app import create_app
from coverset.service.wiring import Service
from tests.support.client import Client, wait_until


@contextmanager
def in_thread(settings):
    with closing(Service(settings)) as service, socket.create_server(("127.0.0.1", 0)) as listener:
        service.start()
        server = uvicorn.Server(uvicorn.Config(create_app(service), log_config=None, proxy_headers=False, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        with Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
            client.service = service
            thread.start()
            try:
                wait_until(lambda: server.started)
                yield client
            finally:
                client.close()
                server.should_exit = True
                thread.join()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def in_process(folder, model="tiny", command=(sys.executable, "-m", "coverset"), **variables):
    """Serve with `folder` as the working directory, and keep the log in its `log` file."""
    port = free_port()
    with (folder / "log").open("ab") as log, Client(f"http://127.0.0.1:{port}", model) as client:
        arguments = [*command, "serve", "--port", str(port)]
        # Two processes on any machine, which is enough to show what they share.
        environment = os.environ | {"COVERSET_PROCESSES": "2"} | {name: str(value) for name, value in variables.items()}
        with subprocess.Popen(arguments, cwd=folder, env=environment, stdout=log, stderr=log) as process:
            client.process = process
            try:
                wait_until(lambda: process.poll() is not None or client.is_ready(), 600)
                assert process.poll() is None, (folder / "log").read_text()
                yield client
            finally:
                process.kill()
