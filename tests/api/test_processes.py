"""One `coverset serve` in several processes."""

import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest

from coverset.api import processes
from coverset.service.settings import GIB, Settings
from tests.support.client import Client, detail, wait_until
from tests.support.data import png
from tests.support.servers import in_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux deals connections out")

BODY = b'--x\r\nContent-Disposition: form-data; name="image"\r\n\r\n' + png(1) + b"\r\n--x--\r\n"
HEAD = (
    "POST /v1/models/tiny/predictions HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
    f"Content-Type: multipart/form-data; boundary=x\r\nContent-Length: {len(BODY)}\r\n\r\n"
).encode()


def listeners(client):
    """The first process, and then the others."""
    first, found = psutil.Process(client.process.pid), []
    for process in [first, *first.children()]:
        with suppress(psutil.Error):
            found += [process] * any(each.status == "LISTEN" for each in process.net_connections())
    return found


def connect(client, process, stack):
    """A client whose connection that process holds, and its socket."""

    def attempt():
        own = stack.enter_context(Client(client.base_url))
        held = own.get("/health/live").extensions["network_stream"].get_extra_info("socket")
        return held.getsockname() in [each.raddr for each in process.net_connections()] and (own, held)

    return wait_until(attempt)


def begin_upload(held):
    held.settimeout(60)
    held.sendall(HEAD)
    assert b"100 Continue" in held.recv(100)


def metric(client, name):
    return sum(map(float, re.findall(rf"^{name}.* (\S+)$", client.get("/metrics").text, re.MULTILINE)))


def test_limits_metrics_jobs_and_activations_are_shared(home, run):
    with in_process(home, COVERSET_PROCESSES=2, COVERSET_MAX_QUEUED_IMAGES=1) as client, ExitStack() as stack:
        (first, _), (second, _) = (connect(client, each, stack) for each in listeners(client))
        calibration = second.calibrate()
        answers = [each.predict().json() for each in (first, second, second)]

        assert {answer["calibration"]["id"] for answer in answers} == {calibration["id"]}
        assert [metric(each, "coverset_decisions_total") for each in (first, second)] == [3, 3]
        assert first.get(f"/v1/predictions/{answers[1]['id']}").status_code == 200

        begin_upload(held := connect(client, listeners(client)[1], stack)[1])
        assert "COVERSET_MAX_QUEUED_IMAGES" in detail(first.predict(), 503)
        assert metric(first, 'coverset_queued{kind="images"}') == 1
        held.sendall(BODY)
        assert b"200 OK" in held.recv(100)

        wait_until(lambda: metric(first, 'coverset_queued{kind="images"}') == 0)
        run("keys", "create", "--name", "scanner")
        assert [each.predict().status_code for each in (first, second)] == [401, 401]


@pytest.mark.slow
def test_a_process_that_dies_is_replaced_and_none_outlives_the_first(calibrated, home):
    with in_process(home, COVERSET_PROCESSES=2, COVERSET_MAX_QUEUED_IMAGES=1) as client, ExitStack() as stack:
        second, held = connect(client, doomed := listeners(client)[1], stack)
        second.predict().raise_for_status()
        begin_upload(held)
        doomed.kill()
        [replacement] = wait_until(lambda: [each for each in listeners(client)[1:] if each != doomed])
        third, _ = connect(client, replacement, stack)

        assert third.predict().status_code == 200
        assert metric(third, "coverset_decisions_total") == 2
        client.process.kill()
        wait_until(lambda: not replacement.is_running() or replacement.status() == "zombie")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_stopping_waits_for_every_process_and_the_port_is_never_shared_with_another_service(calibrated, home, number):
    with in_process(home, COVERSET_PROCESSES=2) as client, ExitStack() as stack:
        port = client.base_url.port
        again = subprocess.run([sys.executable, "-m", "coverset", "serve", "--port", str(port)], capture_output=True)
        assert (again.returncode, b"in use" in again.stderr) == (1, True)

        begin_upload(held := connect(client, listeners(client)[1], stack)[1])
        client.process.send_signal(number)
        wait_until(lambda: not listeners(client))
        held.sendall(BODY)

        assert b"200 OK" in held.recv(100)
        assert client.process.wait(60) == 0
    assert "Traceback" not in (home / "log").read_text()
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.parametrize(
    ("cores", "gigabytes", "gpu", "expected"),
    [
        (1, 64, False, 1),
        (16, 64, False, 16),
        (16, 4, False, 2),
        (16, 32, False, 8),
        (16, 1, False, 1),
        (200, 999, False, 32),
        (16, 64, True, 5),
    ],
)
def test_the_number_of_processes_follows_the_machine(home, monkeypatch, cores, gigabytes, gpu, expected):
    monkeypatch.setenv("COVERSET_CORES", str(cores))
    monkeypatch.setattr(processes, "memory_bytes", lambda: gigabytes * GIB)
    monkeypatch.setattr(processes, "has_cuda", lambda: gpu)

    assert processes.process_count(Settings()) == expected
    assert processes.process_count(Settings(processes=7)) == 7
