import json

import pytest

from tests.support.client import wait_until, without_id
from tests.support.data import CLASSES, by_image, by_patient, changed, png, zipped

pytestmark = pytest.mark.usefixtures("tuned")


def restained(seed):
    return changed(png(seed, seed % 3), lambda pixels: pixels * (0.7, 1.0, 0.6))


def monitoring(client):
    return client.get(f"{client.model}/monitoring").raise_for_status().json()


def review(client, image, label, patient, audited):
    id = client.predict(image, form={"patient": patient}).json()["id"]
    client.put(f"/v1/predictions/{id}/outcome", json={"label": label, "audited": audited}).raise_for_status()
    return id


def test_a_new_stain_rings_the_alarm_everywhere_until_a_new_calibration(calibrated, serve):
    for seed in range(500, 530):
        calibrated.predict(png(seed, seed % 3), form={"patient": seed})
    assert monitoring(calibrated)["alarms"] == []

    for seed in range(530, 575):
        calibrated.predict(restained(seed), form={"patient": seed})

    wait_until(lambda: 'coverset_alarms{kind="inputs",model="tiny"} 1.0' in calibrated.get("/metrics").text)
    seen, answer = monitoring(calibrated), calibrated.predict().json()
    assert (seen["inputs"]["alarm"], seen["inputs"]["observations"]) == (True, 75)
    assert answer["alarms"] == seen["alarms"]
    assert answer["alarms"][0]["message"] in answer["notes"]
    assert not any(each["guarantee"]["guaranteed"] for each in answer["classes"])
    assert not calibrated.get(calibrated.model).json()["calibration"]["classes"][0]["guarantee"]["guaranteed"]
    assert monitoring(serve())["inputs"] == seen["inputs"]
    calibrated.calibrate(by_patient(21))
    assert calibrated.predict().json()["alarms"] == monitoring(calibrated)["alarms"] == []


def test_one_odd_patient_counts_once_and_unknown_patients_not_at_all(calibrated):
    for seed in range(500, 530):
        calibrated.predict(restained(seed), form={"patient": "one"})
    calibrated.batch({str(seed): restained(seed) for seed in range(500, 530)})

    seen = monitoring(calibrated)

    assert (seen["alarms"], seen["inputs"]["observations"]) == ([], 1)
    assert (seen["predictions"], seen["unidentified"]) == (60, 30)
    assert sum(seen["days"][-1]["decisions"].values()) > 0


def test_observed_coverage_counts_each_patient_once(calibrated):
    for seed in range(3):
        review(calibrated, png(seed), "neutrophil", "many images", audited=False)
    review(calibrated, png(0, kind=1), "neutrophil", "one miss", audited=True)

    seen = monitoring(calibrated)
    reviewed, audited = seen["classes"][0]["reviewed"], seen["classes"][0]["audited"]

    assert (reviewed["patients"], reviewed["images"], reviewed["coverage"]) == (2, 4, 0.5)
    assert reviewed["low"] < 0.1 < 0.9 < reviewed["high"]
    assert (audited["patients"], audited["coverage"]) == (1, 0)
    assert seen["classes"][1]["reviewed"] == {"patients": 0, "images": 0, "coverage": None, "low": 0, "high": 1}
    assert any("not a random sample" in note for note in seen["notes"])


def test_only_audited_misses_ring_a_classs_alarm_and_corrections_withdraw_it(calibrated):
    for seed in range(20):
        review(calibrated, png(seed, kind=1), "neutrophil", f"sent {seed}", audited=False)
    assert not monitoring(calibrated)["classes"][0]["drift"]["alarm"]

    misses = [review(calibrated, png(seed, kind=seed % 3 or 1), "neutrophil", seed, audited=True) for seed in range(30)]

    assert "neutrophil" in [alarm["label"] for alarm in calibrated.predict().json()["alarms"]]
    for id in misses:
        calibrated.put(f"/v1/predictions/{id}/outcome", json={"label": None, "audited": True})
    assert not monitoring(calibrated)["classes"][0]["drift"]["alarm"]


def test_a_failed_audit_is_a_warning_before_it_is_an_alarm(calibrated):
    assert monitoring(calibrated)["status"] == "not_yet_checked"

    for seed in range(30):
        review(calibrated, png(seed % 20, kind=seed % 5 == 0), "neutrophil", f"audited {seed}", audited=True)

    seen = monitoring(calibrated)
    assert (seen["status"], seen["alarms"]) == ("warning", [])
    assert [each["drift"]["status"] for each in seen["classes"]] == ["warning", "not_yet_checked", "not_yet_checked"]
    assert "80.0%" in seen["warnings"][0]


def test_misses_that_last_ring_though_they_have_joined_the_ranks(calibrated):
    for seed in range(120):
        review(calibrated, png(seed % 20, kind=seed % 10 in (2, 5, 9)), "neutrophil", seed + 1, audited=True)

    assert [alarm["label"] for alarm in monitoring(calibrated)["alarms"]] == ["neutrophil"]


def test_no_change_is_found_only_once_every_class_has_been_audited(calibrated):
    for seed in range(30):
        assert monitoring(calibrated)["status"] == "not_yet_checked" or seed > 6
        review(calibrated, png(seed // 3, seed % 3), CLASSES[seed % 3], f"audited {seed}", audited=True)

    assert monitoring(calibrated)["status"] == "no_change_found"


def test_images_without_an_id_are_no_patients_under_a_calibration_by_image(client):
    client.calibrate(by_image(), unit="image")

    for seed in range(500, 530):
        review(client, restained(seed), "neutrophil", "", audited=True)

    seen = monitoring(client)
    assert (seen["alarms"], seen["unidentified"], seen["classes"][0]["audited"]["patients"]) == ([], 30, 1)
    assert seen["status"] == "warning"


def test_audits_of_random_images_are_weighed_by_patient(calibrated):
    for patient in range(24):
        is_large = patient < 4
        images = {str(n): png(n, kind=not is_large) for n in range(20 if is_large else 1)}
        first = calibrated.batch(images, patient=f"p{patient}").json()["results"][0]["prediction"]
        if patient < 5:
            calibrated.put(f"/v1/predictions/{first['id']}/outcome", json={"label": "neutrophil", "audited": True})

    assert monitoring(calibrated)["classes"][0]["audited"]["coverage"] == pytest.approx(4 / 24)


def test_diagnoses_that_the_model_lacks_are_shown_with_what_they_were_called(calibrated):
    for seed in range(3):
        review(calibrated, png(seed, kind=1), None, f"blasts {seed}", audited=seed > 0)

    seen = monitoring(calibrated)
    assert seen["other_diagnoses"] == {"reviewed": 3, "audited": 2, "single": {"lymphocyte": 3}}
    assert (seen["status"], "3 as lymphocyte" in seen["warnings"][0]) == ("warning", True)


def test_the_command_alone_rings_the_alarm(run, home):
    (home / "cases.zip").write_bytes(zipped(by_patient(40)))
    run("calibrate", home / "cases.zip", "-m", "tiny")

    def predict(seed):
        (home / "cell.png").write_bytes(restained(seed))
        return run("predict", home / "cell.png", "-m", "tiny", "--patient", seed, "--json")

    assert any("Alarm" in predict(seed)[2] for seed in range(500, 520))
    assert json.loads(predict(520)[1])["results"][0]["prediction"]["alarms"]


def test_a_tuned_model_serves_in_int8_with_the_same_answer_in_a_batch(calibrated):
    alone = calibrated.predict().json()

    assert calibrated.get(calibrated.model).json()["engine"] == "onnx-int8"
    assert without_id(calibrated.batch({"a": png(500)}).json()["results"][0]["prediction"]) == without_id(alone)


def test_without_its_tuning_a_calibration_serves_from_its_fp32_outputs(calibrated, home):
    before = calibrated.predict().json()

    (home / "models" / "tiny" / "tuning.npz").unlink()

    after = calibrated.predict().json()
    assert calibrated.get(calibrated.model).json()["engine"] == "onnx-fp32"
    assert after["calibration"] == before["calibration"]
    assert [each["threshold"] for each in after["classes"]] != [each["threshold"] for each in before["classes"]]


def test_images_that_tuned_the_model_are_refused_for_calibration(client, home):
    (home / "models" / "tiny" / "seen.json").unlink()

    job = client.run_job(by_patient() | {"neutrophil/new/sample.png": png(900)})

    assert [fault["problem"] for fault in job["error"]["faults"]] == ["The model was tuned on this image."]


def test_cases_without_a_patient_count_together_as_one(calibrated):
    for seed in range(5):
        review(calibrated, png(seed), "neutrophil", "", audited=True)

    assert monitoring(calibrated)["classes"][0]["audited"].items() >= {"patients": 1, "images": 5}.items()


def test_a_patients_batch_is_observed_through_the_same_image_in_any_order(calibrated):
    images = {str(seed): png(seed) for seed in range(500, 506)}

    calibrated.batch(images, patient="forwards")
    calibrated.batch(dict(reversed(images.items())), patient="backwards")

    with calibrated.service.store.database.read() as connection:
        first, second = connection.exec_driver_sql("SELECT likeliest, strangeness FROM observations").all()
    assert first == second
