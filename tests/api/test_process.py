"""What only a real process can show: signals, restarts, logs, a full disk and sockets."""

import json
import re
import signal
import socket
import sys

import psutil
import pytest

from coverset.service.settings import Settings
from tests.support.client import detail, wait_until, without_id
from tests.support.data import by_patient, png
from tests.support.servers import in_process, in_thread

# Records every attempt that Python code makes to reach or look up another host.
AUDITED = """
import sys
def audit(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.gethostbyname", "socket.getaddrinfo"):
        if "127.0.0.1" not in arguments:
            print("OUTBOUND", event, arguments, flush=True)
sys.addaudithook(audit)
"""


# A server whose jobs stand still, once begun, while a file named "hold" is in its folder.
GATED = """
import pathlib, time
from coverset.jobs.attempt import Attempt
report = Attempt.report
def held(self, done, total):
    while pathlib.Path("hold").exists():
        time.sleep(0.02)
    report(self, done, total)
Attempt.report = held
from coverset.cli import main
main()
"""


@pytest.mark.slow
def test_after_a_kill_the_old_calibration_is_whole_and_the_job_goes_on(home):
    with in_process(home, command=(sys.executable, "-c", GATED)) as client:
        old = client.calibrate()
        answer = client.predict().json()
        (home / "hold").touch()
        job = client.submit(by_patient(21), activate="false").json()
        wait_until(lambda: client.get(f"/v1/jobs/{job['id']}").json()["status"] == "running")
        client.process.kill()

    with in_thread(Settings()) as client:
        assert client.get(client.model).json()["calibration"] == old
        assert without_id(client.predict().json()) == without_id(answer)
        assert client.get(f"/v1/predictions/{answer['id']}").status_code == 200
        assert client.finished(job)["result"]["patients"] == 21
        assert len(client.get(f"{client.model}/calibrations").json()) == 2


@pytest.mark.slow
def test_sigterm_finishes_the_work_in_flight(calibrated, home):
    body = b'--x\r\nContent-Disposition: form-data; name="image"\r\n\r\n' + png(1) + b"\r\n--x--\r\n"
    head = "POST /v1/models/tiny/predictions HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
    head += f"Content-Type: multipart/form-data; boundary=x\r\nContent-Length: {len(body)}\r\n\r\n"
    calibrated.service.worker.stop(0)

    (home / "hold").touch()

    with (
        in_process(home, command=(sys.executable, "-c", GATED)) as client,
        socket.create_connection(("127.0.0.1", client.base_url.port), 60) as upload,
    ):
        upload.sendall(head.encode())
        assert b"100 Continue" in upload.recv(100)
        job = client.submit().json()
        wait_until(lambda: client.get(f"/v1/jobs/{job['id']}").json()["status"] != "queued")
        client.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not client.is_ready())
        upload.sendall(body)

        assert b"200 OK" in upload.recv(100)
        (home / "hold").unlink()
        assert client.process.wait(60) == 0
    assert calibrated.get(f"/v1/jobs/{job['id']}").json()["status"] == "succeeded"


@pytest.mark.sqlite
def test_nothing_private_is_kept_logged_or_sent(home):
    secrets = ["Jane-Doe", "MRN-4711", "ACC-0815"]
    (home / "sitecustomize.py").write_text(AUDITED)
    with in_process(home, PYTHONPATH=home, COVERSET_LOG_LEVEL="debug") as client:
        token = _admin_key()
        client.headers["Authorization"] = f"Bearer {token}"
        client.calibrate(
            {
                name.replace("patient-", "MRN-4711-").replace("cell", "Jane-Doe"): image
                for name, image in by_patient().items()
            }
        )
        answered = client.predict(name="Jane-Doe.png", form={"patient": "MRN-4711", "reference": "ACC-0815"})
        refused = [
            client.predict(b"Jane-Doe"),
            client.predict(coverage="Jane-Doe:0.9", confidence="MRN-4711"),
            client.predict(form={"patient": "MRN-4711" * 99}),
            client.predict(form={"Jane-Doe": "1"}, **{"ACC-0815": "1"}),
            client.get("/v1/models/Jane-Doe", headers={"X-Request-ID": "ACC-0815"}),
            client.get("/MRN-4711"),
        ]
        client.batch({"Jane-Doe.png": png(1), "MRN-4711.png": b"bad"})
        client.run_job(by_patient(2) | {"neutrophil/MRN-4711/Jane-Doe.png": b"bad"})
        metrics, page = client.get("/metrics").text, client.get("/docs").text
        assets = re.findall(r'(?:src|href)="([^"]+)"', page)
        assert [client.get(asset).status_code for asset in assets if asset.startswith("/")] == [200] * 3
        servers = [first := psutil.Process(client.process.pid), *first.children()]
        peers = {each.raddr.ip for server in servers for each in server.net_connections() if each.raddr}
        wait_until(lambda: not list((home / "store" / "uploads").iterdir()))

    log = (home / "log").read_text()
    kept = b"".join(path.read_bytes() for path in (home / "store").glob("*.db*"))
    shown = log + metrics + "".join(response.text for response in refused)
    assert all(400 <= response.status_code < 500 for response in refused)
    assert not [secret for secret in [*secrets, token] if secret in shown or secret.encode() in kept]
    assert png(500)[100:140] not in kept
    assert (peers, "OUTBOUND" in log, "//" in "".join(assets)) == ({"127.0.0.1"}, False, False)
    lines = [json.loads(line) for line in log.splitlines()]
    assert [line["operation"] for line in lines if line.get("request_id") == answered.headers["x-request-id"]] == [
        "predict"
    ]
    for name in ("request_seconds", "batch_size", "set_size"):
        assert re.search(rf"coverset_{name}_count{{.*}} [1-9]", metrics)
    assert re.search(r"coverset_decisions_total{.*} [1-9]", metrics)


def _admin_key():
    from coverset.service.wiring import open_service

    with open_service() as service:
        return service.access.create("test", "admin")[1]


@pytest.mark.skipif(sys.platform != "linux", reason="another process's limits can be set only on Linux")
@pytest.mark.sqlite
@pytest.mark.slow
def test_a_disk_that_refuses_writes_is_an_error_until_it_takes_them(calibrated, home):
    unlimited = psutil.RLIM_INFINITY
    with in_process(home, COVERSET_PROCESSES=1) as client:
        server = psutil.Process(client.process.pid)
        server.rlimit(psutil.RLIMIT_FSIZE, (1000, unlimited))
        assert "nothing was recorded" in detail(client.predict(), 503)
        assert "disk" in detail(client.submit(), 503)

        server.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
        assert client.predict().status_code == 200
        assert client.calibrate()["active"]
