from concurrent.futures import ThreadPoolExecutor

import pytest

from coverset.errors import StoreUnavailable
from coverset.store import predictions
from tests.support.client import detail, wait_until
from tests.support.data import by_patient, png, zipped
from tests.support.gate import held_engine
from tests.support.sign_in import bearer
from tests.support.slides import mosaic, pyramid, state_scale

KEY = {"Idempotency-Key": "first try"}
FILES = {f"{seed}.png": png(500 + seed % 9, seed % 3) for seed in range(150)} | {"bad.png": b"bad"}


def recorded(client):
    return len(client.get("/v1/predictions", params={"limit": 1000}).json()["results"])


def test_a_retry_gets_the_first_answer_from_any_replica_and_another_request_is_refused(calibrated, serve):
    replica, whose = serve(), {"patient": "P-1"}
    for each in (calibrated, replica):
        each.headers.update(KEY)
    first = calibrated.predict(form=whose).json()

    assert replica.predict(form=whose).json() == first
    for other in (
        replica.predict(png(1), form=whose),
        replica.predict(form={"patient": "P-2"}),
        replica.predict(form=whose, coverage="0.9"),
        replica.batch({"cell.png": png(500)}, **whose),
        replica.submit(),
    ):
        assert ("came before" in detail(other, 422), other.json()["code"]) == (True, "KeyReused")
    assert recorded(replica) == 1
    assert "255" in detail(replica.post(f"{replica.model}/restore", headers={"Idempotency-Key": "k" * 256}), 422)


def test_each_caller_has_their_own_keys_and_a_refusal_uses_none_up(calibrated):
    ids = set()
    for name in ("one", "two"):
        calibrated.headers.update(KEY | bearer(calibrated.service.access.create(name, "predict")[1]))
        assert "not an image" in detail(calibrated.predict(b"bad"), 422)
        ids.add(calibrated.predict().json()["id"])

    assert len(ids) == 2


def test_a_batch_that_was_cut_short_goes_on_where_it_stopped(calibrated, serve, monkeypatch):
    calibrated.headers.update(KEY)
    add, calls = predictions.add, []

    def failing(connection, entries):
        calls.append(len(entries))
        if len(calls) == 2:
            raise StoreUnavailable("The database went away.")
        add(connection, entries)

    monkeypatch.setattr(predictions, "add", failing)
    assert (calibrated.batch(FILES).status_code, recorded(calibrated)) == (503, 64)
    (replica := serve()).headers.update(KEY)
    results = replica.batch(FILES).json()["results"]

    assert [each["filename"] for each in results] == [*FILES]
    assert (recorded(replica), "error" in results[-1], calls) == (150, True, [64, 64, 64, 22])
    assert calibrated.batch(FILES).json()["results"] == results


@pytest.mark.parametrize("many", [False, True])
def test_a_retry_that_overtakes_its_first_try_adds_nothing(calibrated, many):
    calibrated.get(calibrated.model).raise_for_status()
    calibrated.headers.update(KEY)
    places = calibrated.service.admission.uploads if many else calibrated.service.admission.images
    with ThreadPoolExecutor(3) as pool:
        with held_engine(calibrated):
            tries = [pool.submit(lambda: calibrated.batch(FILES) if many else calibrated.predict()) for _ in range(3)]
            wait_until(lambda: places.taken == 3)
        answers = [each.result().raise_for_status().json() for each in tries]

    assert answers[0] == answers[1] == answers[2]
    assert recorded(calibrated) == (150 if many else 1)


def test_every_kind_of_job_is_made_once(home, serve):
    state_scale(home)
    client, labelled = serve(), {"archive": zipped(by_patient())}
    for path, body in {
        f"{client.model}/calibrations": {"files": labelled},
        f"{client.model}/validations": {"files": {"archive": zipped(by_patient(3, 30))}},
        f"{client.model}/slides": {"files": {"slide": pyramid(mosaic({(0, 0): png(1)}))}},
        f"{client.model}/cases": {"files": {"images": png(1)}},
        "/v1/models": {"files": labelled, "data": {"name": "own"}},
    }.items():
        job = client.finished(client.post(path, headers={"Idempotency-Key": path}, **body).json())
        again = client.post(path, headers={"Idempotency-Key": path}, **body)

        assert (job["status"], again.status_code, again.json()) == ("succeeded", 202, job)
    assert len(client.get("/v1/jobs").json()) == 5
    wait_until(lambda: not list((home / "store" / "uploads").iterdir()))


def test_a_late_retry_undoes_no_rollback_or_retirement(calibrated):
    newer, route = calibrated.calibrate(by_patient(21)), f"{calibrated.model}/calibrations/{{}}/activate"
    for id, headers in [(calibrated.calibration["id"], KEY), (newer["id"], {}), (calibrated.calibration["id"], KEY)]:
        calibrated.post(route.format(id), headers=headers).raise_for_status()
    assert calibrated.get(calibrated.model).json()["calibration"]["id"] == newer["id"]

    for expected in ("ready", "retired"):
        calibrated.delete(calibrated.model)
        restored = calibrated.post(f"{calibrated.model}/restore", headers={"Idempotency-Key": "restore"})
        assert restored.json()["status"] == expected
