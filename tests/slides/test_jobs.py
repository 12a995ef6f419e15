"""Slides' jobs when they are cancelled, interrupted, or their reader dies."""

import json
import sys

import psutil
import pytest

from coverset.service.settings import Settings
from coverset.store import jobs
from coverset.store.parts import PART_ROWS
from tests.support.client import detail, wait_until
from tests.support.data import by_patient
from tests.support.gate import held_engine
from tests.support.servers import in_process, in_thread
from tests.support.slides import analyse, known_tiles, long_slide, mosaic, pyramid, result, submit, tile_rows

# A server that stands still once it has saved two parts.
STALLING = """
import threading
from coverset.store.parts import Parts
save = Parts.save
Parts.save = lambda self, start, tiles: (save(self, start, tiles), start and threading.Event().wait())
from coverset.cli import main
main()
"""


def readers(parent=None):
    return [child for child in psutil.Process(parent).children() if "slides.child" in " ".join(child.cmdline())]


def kept(home):
    return [path for name in ("uploads", "slides") for path in (home / "store" / name).iterdir()]


def tiles_run(client, model="tiny"):
    return client.service.metrics.registry.get_sample_value("coverset_batch_size_sum", {"model": model})


@pytest.mark.slow
def test_a_killed_job_resumes_under_its_own_calibration(home):
    with in_process(home, command=(sys.executable, "-c", STALLING)) as client:
        client.calibrate()
        job = submit(client, long_slide()).json()
        wait_until((home / "store" / "uploads" / job["id"] / f"tiles-{PART_ROWS}.npy").exists)
        first = client.get(client.model).json()["calibration"]
        assert client.calibrate(by_patient(first=30), score="aps")["active"]
        [reader] = readers(client.process.pid)
        assert not [file for file in reader.open_files() if file.path.endswith("lock")]
    wait_until(lambda: not reader.is_running() or reader.status() == psutil.STATUS_ZOMBIE)

    with in_thread(Settings()) as client:
        resumed = tile_rows(client, client.finished(job))
        # The rest are control images.
        assert 0 <= tiles_run(client) - (len(resumed) - 2 * PART_ROWS) < 100
        client.post(f"{client.model}/calibrations/{first['id']}/activate")
        assert resumed == tile_rows(client, analyse(client, long_slide()))
        assert len(resumed) == 9 * 144


def test_a_worker_that_was_replaced_leaves_the_job_its_files(calibrated):
    calibrated.predict()
    with held_engine(calibrated) as reached:
        job = submit(calibrated, long_slide()).json()
        assert reached.wait(60)
        with calibrated.service.store.database.write() as connection:
            jobs.claim(connection, job["id"])

    assert len(tile_rows(calibrated, calibrated.finished(job))) == 9 * 144


def test_cancelling_leaves_nothing(calibrated, home):
    calibrated.predict()
    with held_engine(calibrated) as reached:
        submitted = [submit(calibrated, long_slide()).json() for _ in range(2)]
        assert reached.wait(60)
        for job in submitted:
            assert calibrated.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] == "cancelled"

    wait_until(lambda: not kept(home) and not readers())


@pytest.mark.parametrize(("harm", "message"), [("kill", "crashed"), ("suspend", "no answer")])
def test_a_dead_or_stuck_reader_fails_only_its_job(serve, home, harm, message):
    client = serve(slide_pause_seconds=2 if harm == "suspend" else 120)
    client.calibrate()
    client.predict()
    with held_engine(client) as reached:
        job = submit(client, long_slide()).json()
        assert reached.wait(60)
        getattr(readers()[0], harm)()

    assert message in client.finished(job)["error"]["detail"]
    assert client.predict().status_code == 200
    wait_until(lambda: not kept(home) and not readers())


def test_results_are_backed_up_and_can_be_deleted(run, calibrated, home):
    job = analyse(calibrated, pyramid(mosaic(known_tiles())), {"patient": "MRN-4711", "reference": "ACC-0815"})
    heat_map, store = result(calibrated, job, "heatmap.png").content, calibrated.service.store
    wait_until(lambda: kept(home) == [home / "store" / "slides" / job["id"]])
    run("backup", home / "backup")

    assert calibrated.delete(f"/v1/jobs/{job['id']}/results").status_code == 204
    assert "deleted" in detail(calibrated.get(f"/v1/jobs/{job['id']}/tiles.csv"), 404)
    assert (kept(home), calibrated.finished(job)) == ([], job)
    with store.database.read() as connection:
        row = jobs.find(connection, job["id"])
    assert row["patient_hash"] == store.keyed_hash("patient", "MRN-4711")
    assert "MRN-4711" not in str(row) and "ACC-0815" not in str(row)
    with in_thread(Settings(store=home / "backup")) as restored:
        assert result(restored, job, "heatmap.png").content == heat_map


@pytest.mark.slow
def test_the_command_goes_on_with_a_job_that_was_killed(home, run):
    with in_thread(Settings()) as client:
        client.calibrate()
    (slide := home / "case.tif").write_bytes(long_slide())
    arguments = ["predict", str(slide), "-m", "tiny", "--json", "-o", str(home)]
    with psutil.Popen([sys.executable, "-c", STALLING, *arguments]) as command:
        try:
            part = wait_until(lambda: next(home.glob(f"store/uploads/*/tiles-{PART_ROWS}.npy"), None))
        finally:
            command.kill()

    job = json.loads(run(*arguments)[1])

    assert (job["id"], job["result"]["tiles"], slide.exists()) == (part.parent.name, 9 * 144, True)


def test_a_predict_key_sees_only_its_own_slides(calibrated):
    slide = pyramid(mosaic(known_tiles()))
    other = analyse(calibrated, slide)
    calibrated.headers["Authorization"] = f"Bearer {calibrated.service.access.create('a', 'predict')[1]}"
    own = analyse(calibrated, slide)

    assert calibrated.get("/v1/jobs", params={"kind": "slide", "model": "tiny"}).json() == [own]
    for method, path in [("GET", ""), ("GET", "/thumbnail.png"), ("DELETE", "/results"), ("POST", "/cancel")]:
        assert detail(calibrated.request(method, f"/v1/jobs/{other['id']}{path}"), 404)


def test_a_change_that_is_there_from_the_first_slide_rings(calibrated):
    restained = (mosaic(known_tiles()) * (0.7, 1.0, 0.6)).astype("uint8")
    seen = []

    for patient in range(10):
        job = analyse(calibrated, pyramid(restained), {"patient": f"p{patient}"})
        seen.append(calibrated.get(f"{calibrated.model}/monitoring").json()["inputs"])

    assert [seen[0]["status"], seen[-1]["status"]] == ["not_yet_checked", "alarm"]
    assert not any(each["guarantee"]["guaranteed"] for each in job["result"]["classes"])


def test_a_slide_is_one_observation_and_goes_with_its_patient(calibrated, home):
    for _ in range(2):
        job = analyse(calibrated, pyramid(mosaic(known_tiles())), {"patient": "7"})
    assert calibrated.get(f"{calibrated.model}/monitoring").json()["inputs"]["observations"] == 1

    assert calibrated.delete("/v1/predictions", params={"patient": "7"}).json() == {
        "predictions": 0,
        "slides": 2,
        "cases": 0,
    }

    assert detail(calibrated.get(f"/v1/jobs/{job['id']}"), 404)
    wait_until(lambda: not kept(home))
