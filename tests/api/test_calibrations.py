import json

import pytest

from tests.support.client import detail, wait_until
from tests.support.data import CLASSES, TRAINING_SEEDS, by_image, by_patient, png, zipped


def guarantees(answer, field):
    return [each["guarantee"][field] for each in answer["classes"]]


def test_an_upload_becomes_the_active_calibration(client, home):
    response = client.submit(coverage=["0.9", "eosinophil:0.95"])
    job = client.finished(response.json())

    assert response.headers["location"] == f"/v1/jobs/{job['id']}"
    assert (job["status"], job["progress"]) == ("succeeded", 1)
    assert job["result"].items() >= {"active": True, "unit": "patient", "source": "uploaded", "images": 60}.items()
    assert client.get(client.model).json()["calibration"] == job["result"]
    assert guarantees(client.predict().json(), "coverage") == [0.9, 0.9, 0.95]
    assert [each["id"] for each in client.get("/v1/jobs").json()] == [job["id"]]
    wait_until(lambda: not list((home / "store" / "uploads").iterdir()))


def test_without_patient_ids_the_unit_must_be_chosen(client):
    assert "unit=image" in detail(client.submit(by_image()), 422)
    assert client.calibrate(by_image(), unit="image")["unit"] == "image"


def test_images_with_a_table_give_the_same_calibration_as_folders(client):
    folders = client.calibrate(score="aps")
    rows = [
        (f"{label[0]}{seed}.png", label.upper(), f"00{seed}", png(seed, kind))
        for seed in range(20)
        for kind, label in enumerate(CLASSES)
    ]
    table = "\ufeffFile;Diagnosis;Patient ID\r\n" + "".join(";".join(row[:3]) + "\r\n" for row in rows)
    files = [*(("images", (row[0], row[3])) for row in rows), ("labels", ("labels.csv", table.encode()))]

    job = client.finished(client.post(f"{client.model}/calibrations", files=files, data={"score": "aps"}).json())

    assert job["result"]["classes"] == folders["classes"]


def test_a_repeated_image_counts_once(client):
    calibration = client.calibrate(by_patient() | {"neutrophil/patient-0/copy.png": png(0)})

    assert (calibration["images"], calibration["duplicates"]) == (60, 1)


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("neutrophil/new/cut.png", png(700)[:150], "PNG"),
        ("neutrophil/new/seen.png", png(TRAINING_SEEDS[0]), "trained or validated on this image"),
        ("neutrophil/Trained-On/new.png", png(700), "trained or validated on this patient"),
        ("lymphocyte/patient-0/copy.png", png(0), "two labels"),
    ],
    ids=["unreadable", "training image", "training patient", "two labels"],
)
def test_a_faulty_row_fails_the_whole_calibration(calibrated, name, content, problem):
    job = calibrated.run_job(by_patient() | {name: content})

    assert (job["status"], job["result"]) == ("failed", None)
    assert problem in {fault["file"]: fault["problem"] for fault in job["error"]["faults"]}[name]
    assert calibrated.get(f"{calibrated.model}/calibrations").json() == [calibrated.calibration]


def test_an_unknown_label_is_refused_at_once(client):
    response = client.submit(by_patient() | {"basophil/patient-0/new.png": png(700)})

    assert "neutrophil" in detail(response, 422)
    assert [fault["file"] for fault in response.json()["faults"]] == ["basophil/patient-0/new.png"]


@pytest.mark.parametrize(
    "form", [{"method": "best"}, {"coverage": "95"}, {"confidence": "1"}, {"exclude_hardest": "1"}, {"unit": "slide"}]
)
def test_bad_options_are_refused_before_any_job(client, form):
    assert detail(client.submit(**form), 422)
    assert client.get("/v1/jobs").json() == []


def test_each_answer_says_which_classes_are_guaranteed(client):
    for form, guaranteed, approximate in [
        ({"method": "marginal", "score": "raps"}, 0, False),
        ({"method": "ccaps", "score": "aps"}, 3, False),
        ({"method": "ccaps", "score": "saps", "guaranteed_classes": ["Lymphocyte"]}, 1, False),
        ({"method": "ccaps", "score": "margin", "exclude_hardest": "1"}, 2, True),
    ]:
        client.calibrate(**form, activate="true")
        answer = client.predict().json()
        assert (sum(guarantees(answer, "guaranteed")), any(guarantees(answer, "approximate"))) == (
            guaranteed,
            approximate,
        )
        assert any("no guarantee" in note for note in answer["notes"]) == (guaranteed < 3)


@pytest.mark.parametrize("change", ["weights", "classes", "preprocessing"])
def test_a_calibration_is_refused_once_its_pipeline_changes(calibrated, home, change):
    bundle = home / "models" / "tiny"
    config, weights = json.loads((bundle / "config.json").read_text()), (bundle / "model.safetensors").read_bytes()
    if change == "weights":
        (bundle / "model.safetensors").write_bytes(weights[:-2] + bytes([weights[-2] ^ 1]) + weights[-1:])
    elif change == "classes":
        config["label_names"].reverse()
    else:
        config["pretrained_cfg"]["interpolation"] = "bilinear"
    (bundle / "config.json").write_text(json.dumps(config))

    assert "Calibrate again" in detail(calibrated.predict(), 409)
    assert detail(calibrated.post(f"{calibrated.model}/calibrations/{calibrated.calibration['id']}/activate"), 409)
    assert calibrated.calibrate(by_patient(5))["active"]


def test_an_imported_model_says_everywhere_that_overlap_was_not_checked(serve, run, home):
    (home / "models" / "tiny" / "seen.json").unlink()
    (home / "cases.zip").write_bytes(zipped(by_patient()))
    client = serve()

    assert any("imported" in note for note in client.calibrate()["notes"])
    assert any("imported" in note for note in client.predict().json()["notes"])
    assert "imported" in run("evaluate", home / "cases.zip", "-m", "tiny", "--splits", 2)[1]


def test_a_reference_calibration_keeps_its_caveats(serve, run, home):
    (home / "models" / "tiny" / "seen.json").unlink()
    (home / "cases.zip").write_bytes(zipped(by_patient()))

    run("calibrate", home / "cases.zip", "-m", "tiny", "--reference", "--unit", "image")

    answer = serve().predict().json()
    assert all(guarantees(answer, "approximate"))
    assert any("imported" in note for note in answer["notes"])


def test_the_report_and_the_result_expect_the_same_share_of_single_answers(calibrated):
    report = calibrated.get(f"{calibrated.model}/calibrations/{calibrated.calibration['id']}/report?format=json").json()

    assert report["results"][0]["single"] == pytest.approx(calibrated.calibration["expected_single"])
    assert report["results"][0]["single"] > 0.8


def test_the_report_is_a_page_or_json(calibrated):
    address = f"{calibrated.model}/calibrations/{calibrated.calibration['id']}/report"
    page = calibrated.get(address)

    assert page.headers["content-type"].startswith("text/html")
    assert "<svg" in page.text
    assert "lymphocyte" in calibrated.get(address, params={"format": "json"}).raise_for_status().text
    assert detail(calibrated.get(f"{calibrated.model}/calibrations/none/report"), 404)


def test_a_table_without_patients_takes_them_from_the_folders(client):
    files = by_patient()
    table = "file,label\n" + "".join(f"{name},{name.split('/')[0]}\n" for name in files)

    assert client.calibrate(files | {"labels.csv": table})["patients"] == 20


def test_calibrating_by_image_admits_it_when_patients_repeat(client):
    assert not any(guarantees(client.calibrate(by_image(), unit="image"), "approximate"))

    client.calibrate(unit="image", activate="true")

    answer = client.predict().json()
    assert all(guarantees(answer, "approximate"))
    assert "60 images come from 20 patients" in answer["notes"][0]
