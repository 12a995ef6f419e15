import os
import time

from coverset.service.access import OWNER
from coverset.service.settings import Settings
from coverset.store import jobs
from tests.support.client import detail, wait_until
from tests.support.data import by_patient
from tests.support.gate import held_engine
from tests.support.servers import in_thread


def test_running_and_queued_jobs_can_be_cancelled(client, home):
    with held_engine(client) as reached:
        jobs = [client.submit().json(), client.submit().json()]
        assert reached.wait(60)
        assert [client.get(f"/v1/jobs/{job['id']}").json()["status"] for job in jobs] == ["running", "queued"]
        assert [client.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] for job in jobs] == ["cancelled"] * 2

    later = client.calibrate()

    assert client.get(f"{client.model}/calibrations").json() == [later]
    wait_until(lambda: not list((home / "store" / "uploads").iterdir()))


def test_a_finished_job_cannot_be_cancelled(client):
    assert "succeeded" in detail(client.post(f"/v1/jobs/{client.run_job()['id']}/cancel"), 409)
    assert detail(client.post("/v1/jobs/none/cancel"), 404)


def test_a_start_deletes_old_fault_lists_and_abandoned_uploads(home):
    with in_thread(Settings()) as client:
        old, recent = (client.run_job(by_patient(2) | {"neutrophil/new/bad.png": b"bad"}) for _ in range(2))
    abandoned = home / "store" / "uploads" / "abandoned"
    abandoned.mkdir()
    (abandoned / "lock").touch()
    for path in (home / "store" / "faults" / old["id"], abandoned):
        os.utime(path, (0, time.time() - 25 * 3600))

    with in_thread(Settings()) as client:
        wait_until(lambda: not abandoned.exists())
        assert client.finished(old)["error"]["faults"] == []
        assert client.finished(recent)["error"]["faults"][0]["file"] == "neutrophil/new/bad.png"


def test_a_job_of_a_kind_that_is_not_marked_as_shared_is_hidden_from_other_keys(calibrated):
    with calibrated.service.store.database.write() as connection:
        whose = dict.fromkeys(["request_hash", "patient_hash", "reference_hash"]) | {"actor": OWNER.actor}
        jobs.add(connection, id="other", kind="a new kind", model="tiny", options={}, **whose)
        jobs.cancel(connection, "other")
    calibrated.headers["Authorization"] = f"Bearer {calibrated.service.access.create('a', 'predict')[1]}"

    assert [job["kind"] for job in calibrated.get("/v1/jobs").json()] == ["calibration"]
    assert calibrated.get("/v1/jobs/other").status_code == 404
