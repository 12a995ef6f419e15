import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import detail, wait_until
from tests.support.data import by_patient, png
from tests.support.gate import held_engine

MULTIPART = "multipart/form-data; boundary=x"
PART = b'--x\r\nContent-Disposition: form-data; name="%b"; filename="a"\r\n\r\n'


def answer_to_unfinished_request(client, path, length, body=b""):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {MULTIPART}\r\nContent-Length: {length}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30) as connection:
        connection.sendall(head.encode() + body)
        return int(connection.recv(100).split()[1])


@pytest.mark.parametrize(
    ("route", "field", "setting"),
    [
        ("predictions", b"image", "max_image_bytes"),
        ("predictions/batch", b"images", "max_batch_bytes"),
        ("calibrations", b"archive", "max_calibration_bytes"),
    ],
)
def test_each_route_refuses_a_body_past_its_limit(calibrated, serve, home, route, field, setting):
    client = serve(**{setting: 100_000})
    path, chunks = f"{client.model}/{route}", iter([PART % field, *[bytes(30_000)] * 4])

    assert answer_to_unfinished_request(client, path, 100_001) == 413
    assert setting.upper() in detail(client.post(path, content=chunks, headers={"content-type": MULTIPART}), 413)
    wait_until(lambda: not list((home / "store" / "uploads").iterdir()))


def test_an_image_with_too_many_pixels_is_refused(calibrated, serve):
    assert "COVERSET_MAX_PIXELS" in detail(serve(max_pixels=48 * 48 - 1).predict(), 413)


@pytest.mark.parametrize(("setting", "value"), [("max_files", 59), ("max_unpacked_bytes", 10_000), ("max_rows", 2)])
def test_an_archive_past_a_limit_is_refused_before_any_job(serve, setting, value):
    client, files = serve(**{setting: value}), by_patient()
    table = "file,label,patient\n" + "".join(f"{name},{name.split('/')[0]},1\n" for name in files)

    assert setting.upper() in detail(client.submit(files | {"labels.csv": table}), 413)
    assert client.get("/v1/jobs").json() == []


def test_a_form_with_too_many_files_is_refused(calibrated, serve):
    assert "COVERSET_MAX_FILES" in detail(serve(max_files=2).batch({name: png(1) for name in "abc"}), 413)


def test_a_stalled_upload_gives_up_its_place(calibrated, serve):
    client = serve(upload_pause_seconds=0.5, max_queued_images=1)

    assert answer_to_unfinished_request(client, f"{client.model}/predictions", 1000, PART % b"image") == 408
    assert client.predict().status_code == 200


def test_a_full_queue_sheds_load_and_the_other_routes_still_answer(calibrated, serve):
    client = serve(max_queued_images=2, max_queued_uploads=1)
    client.predict().raise_for_status()

    with ThreadPoolExecutor(3) as pool:
        with held_engine(client):
            admitted = [pool.submit(client.predict) for _ in range(2)] + [pool.submit(client.batch, {"a": png(1)})]
            wait_until(
                lambda: (client.service.admission.images.taken, client.service.admission.uploads.taken) == (2, 1)
            )
            for refused in (client.predict(), client.batch({"a": png(1)})):
                assert "busy" in detail(refused, 503)
                assert int(refused.headers["retry-after"]) > 0
            assert client.get("/health/live").status_code == client.get("/v1/models").status_code == 200
            assert 'coverset_queued{kind="images"} 2.0' in client.get("/metrics").text
        assert [future.result().status_code for future in admitted] == [200] * 3


def test_too_many_jobs_are_refused(serve):
    client = serve(max_queued_jobs=1)

    with held_engine(client):
        assert client.submit().status_code == 202
        assert "COVERSET_MAX_QUEUED_JOBS" in detail(client.submit(), 503)


def test_work_is_refused_when_the_disk_is_nearly_full(calibrated, serve):
    client = serve(min_free_disk=2**60)

    assert "COVERSET_MIN_FREE_DISK" in detail(client.submit(), 503)
    assert "COVERSET_MIN_FREE_DISK" in detail(client.predict(), 503)
    wait_until(lambda: "COVERSET_MIN_FREE_DISK" in detail(client.get("/health/ready"), 503))


def test_an_oversized_file_in_a_batch_is_refused_unread(calibrated, serve, monkeypatch):
    client = serve(max_image_bytes=20_000)
    monkeypatch.setattr("coverset.store.uploads.Upload._read", lambda *_: pytest.fail("it was read"))

    assert client.batch({"slide": bytes(20_001)}).json()["results"][0]["error"]["status"] == 413
