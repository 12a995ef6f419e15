"""Images that are unlike the calibration's, alone and in runs."""

import zipfile

import numpy as np
import pytest

from tests.support.data import by_patient, changed, png, zipped

BLANK = changed(png(1), lambda pixels: pixels * 0 + 245)
NOISE = changed(png(1), lambda pixels: np.random.default_rng(0).integers(0, 256, pixels.shape))


def guaranteed(answer):
    return [each["guarantee"]["guaranteed"] for each in answer["classes"]]


def answers(client, images, **form):
    results = client.batch({str(n): image for n, image in enumerate(images)}, **form).json()["results"]
    return [each["prediction"] for each in results]


def cells(archive, step=1):
    with zipfile.ZipFile(archive) as files:
        return [files.read(name) for name in files.namelist() if not name.endswith(("/", ".csv"))][::step]


@pytest.mark.parametrize("image", [BLANK, NOISE], ids=["blank", "noise"])
def test_an_image_unlike_the_calibrations_keeps_its_set_and_loses_its_guarantee(calibrated, image):
    odd = calibrated.predict(image, coverage="0.99").json()

    assert odd["decision"] == "out_of_scope"
    assert odd["prediction_set"] == ["neutrophil", "lymphocyte", "eosinophil"]
    assert odd["scope_p_value"] == 1 / 21
    assert "unlike" in odd["notes"][0]
    assert guaranteed(odd) == [False] * 3
    assert calibrated.get(f"/v1/predictions/{odd['id']}").json().items() >= odd.items()


def test_the_labs_own_images_are_seldom_flagged(tuned, calibrated):
    found = answers(calibrated, [png(seed, seed % 3) for seed in range(500, 620)])

    assert sum(each["decision"] == "out_of_scope" for each in found) <= 4


@pytest.mark.parametrize("patients", [0, 2])
def test_a_class_with_few_or_no_patients_makes_nothing_look_typical(tuned, client, patients):
    files = by_patient()
    client.calibrate({name: files[name] for name in list(files)[: 40 + patients]})

    assert client.predict(NOISE).json()["scope_p_value"] < 0.05


def test_a_stray_image_in_the_calibration_lets_no_others_pass(tuned, client):
    client.calibrate(by_patient() | {"neutrophil/patient-0/blank.png": changed(BLANK, lambda pixels: pixels - 3)})

    assert client.predict(BLANK).json()["decision"] == "out_of_scope"


@pytest.mark.sqlite
def test_calibrating_on_another_labs_cells_does_not_blind_the_check(serve, shared_data):
    client = serve(reference_models=True)
    client.model = "/v1/models/blood-cells"
    client.calibrate((shared_data / "other-labs" / "bccd.zip").read_bytes(), unit="image", activate="true")

    tissue = cells(shared_data / "breakhis" / "subset.zip", 20) + cells(shared_data / "cric" / "cells.zip", 200)

    assert {each["decision"] for each in answers(client, tissue)} == {"out_of_scope"}


@pytest.mark.sqlite
@pytest.mark.parametrize("singly", [True, False])
def test_another_labs_cells_get_no_wrong_single_and_its_own_get_theirs_back(serve, shared_data, singly):
    client = serve(reference_models=True)
    client.model = "/v1/models/blood-cells"

    def post(images):
        return [client.predict(image).json() for image in images] if singly else answers(client, images)

    foreign = post(cells(shared_data / "lymphocytosis" / "cases.zip", 100))
    own = post(cells(shared_data / "blood-cells" / "test.zip", 5))

    assert (
        np.mean([each["decision"] == "single" and each["prediction_set"] != ["lymphocyte"] for each in foreign]) < 0.05
    )
    assert np.mean([each["decision"] == "single" for each in own]) > 0.88


def test_a_run_of_strangers_is_remembered_by_every_process_for_that_key_alone(run, home, serve):
    (home / "reference.zip").write_bytes(zipped(by_patient(40)))
    run("calibrate", home / "reference.zip", "-m", "tiny", "--reference")
    (home / "noise.png").write_bytes(NOISE)
    client, usual = serve(), [png(seed, seed % 3) for seed in range(500, 512)]
    alone = client.predict(usual[0]).json()

    for _ in range(5):
        run("predict", home / "noise.png", "-m", "tiny")

    after = [client.predict(image).json() for image in usual]
    assert (alone["decision"], after[0]["decision"]) == ("single", "out_of_scope")
    assert (after[0]["prediction_set"], guaranteed(after[0])) == (alone["prediction_set"], [False] * 3)
    assert "just before" in after[0]["notes"][0]
    assert guaranteed(after[-1]) == [True] * 3
    answers(client, [NOISE] * 5)
    client.headers["Authorization"] = f"Bearer {client.service.access.create('other', 'predict')[1]}"
    assert client.predict(usual[0]).json()["decision"] == "single"


@pytest.mark.sqlite
def test_under_a_labs_own_calibration_a_batch_is_still_judged_as_a_whole(serve, shared_data):
    client = serve(reference_models=True)
    client.model = "/v1/models/blood-cells"
    with zipfile.ZipFile(shared_data / "blood-cells" / "calibration.zip") as archive:
        client.calibrate({name: archive.read(name) for name in archive.namelist()[::3]}, unit="image")

    foreign = answers(client, cells(shared_data / "lymphocytosis" / "cases.zip", 100))

    assert np.mean([each["decision"] == "single" for each in foreign]) < 0.05
    assert client.predict(cells(shared_data / "blood-cells" / "test.zip")[0]).json()["decision"] == "single"
