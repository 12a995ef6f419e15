import json

import numpy as np
import pytest
from PIL import Image

from coverset.calibration.class_map import ClassMap
from coverset.schemas.calibrations import ClassThreshold, Guarantee
from coverset.schemas.validations import ValidationOptions
from coverset.validation.criteria import judge
from coverset.validation.measures import Answers
from tests.support.cases import adapt, ask, cells, in_folders, labelled
from tests.support.client import detail
from tests.support.data import CLASSES, altered, by_image, by_patient, changed, png, zipped
from tests.support.sign_in import bearer

NEW = by_patient(25, first=300)


def submit(client, files=NEW, **form):
    return client.post(f"{client.model}/validations", files={"archive": zipped(files)}, data=form)


def validate(client, files=NEW, **form):
    response = submit(client, files, **form)
    assert response.status_code == 202, response.text
    return client.finished(response.json())


def test_it_measures_what_the_service_answers_and_changes_nothing(tuned, client):
    calibration = client.calibrate(by_patient(60, 100), coverage="0.9", confidence="0.9")
    assert client.get(client.model).json()["validation"] is None
    job = validate(client)
    result = job["result"]

    assert client.get("/v1/predictions").json()["results"] == []
    answers = [client.predict(image).json() for image in NEW.values()]
    held = [name.partition("/")[0] in answer["prediction_set"] for name, answer in zip(NEW, answers, strict=True)]
    found = [(each["label"], each["coverage"], each["patients"]) for each in result["classes"]]
    assert found == [(label, pytest.approx(np.mean(held[25 * n :][:25])), 25) for n, label in enumerate(CLASSES)]
    assert result["decisions"]["single"] == pytest.approx(np.mean([each["decision"] == "single" for each in answers]))
    assert {each["file"] for each in result["misses"]} == {name for name, ok in zip(NEW, held, strict=True) if not ok}
    assert (result["passed"], sum(sum(row["counts"]) for row in result["confusion"])) == (True, 75)
    model = client.get(client.model).json()
    assert (model["calibration"], model["validation"]["job_id"]) == (calibration, job["id"])
    client.calibrate(activate="true")
    assert client.get(client.model).json()["validation"] is None


def test_a_failure_is_kept_and_its_report_names_no_file(calibrated, home):
    swapped = {
        name.replace("neutrophil/", "x/").replace("lymphocyte/", "neutrophil/"): each for name, each in NEW.items()
    }
    files = {name.replace("x/", "lymphocyte/"): each for name, each in swapped.items()}
    job = validate(calibrated, files, min_single="0.5", max_wrong_single="0.1")
    calibrated.delete("/v1/predictions", params={"before": "2999-01-01"})
    response = calibrated.get(f"/v1/jobs/{job['id']}/report.html")

    unmet = [(each["label"], each["requirement"][:5]) for each in job["result"]["criteria"] if not each["met"]]
    assert unmet[:4] == [(label, what) for label in CLASSES[:2] for what in ("Cover", "Wrong")]
    assert (job["result"]["misses"][0]["decision"], job["result"]["missed"] >= 50) == ("single", True)
    assert calibrated.get(calibrated.model).json()["validation"]["passed"] is False
    assert ("not passed" in response.text, "<script" in response.text, "patient-30" in response.text) == (
        True,
        False,
        False,
    )
    assert detail(calibrated.delete(f"/v1/jobs/{job['id']}/results"), 409)
    assert "validated 1 time(s) before, and passed 0" in validate(calibrated)["result"]["notes"][0]
    calibrated.headers.update(bearer(calibrated.service.access.create("scanner", "predict")[1]))
    assert "patient-30" not in "".join(calibrated.get(f"/v1/jobs{rest}").text for rest in ("", f"/{job['id']}"))


def test_what_the_calibration_or_the_model_has_seen_is_refused(calibrated):
    seen = {
        "neutrophil/new-1/same.png": (png(3), "The calibration was made on this image."),
        "neutrophil/new-2/turned.png": (
            altered(png(4), Image.Transpose.ROTATE_90),
            "This is one of the calibration's images",
        ),
        "neutrophil/PATIENT-5/other.png": (png(700), "The calibration was made on this patient."),
        "neutrophil/new-3/trained.png": (png(900), "The model was trained or validated on this image."),
        "neutrophil/trained-on/other.png": (png(701), "The model was trained or validated on this patient."),
    }
    files = NEW | {name: image for name, (image, _) in seen.items()}

    faults = {each["file"]: each["problem"] for each in validate(calibrated, files)["error"]["faults"]}
    assert {name: problem.startswith(seen[name][1]) for name, problem in faults.items()} == dict.fromkeys(seen, True)
    calibrated.delete("/v1/predictions", params={"patient": "patient-5"})
    assert len(validate(calibrated, files)["error"]["faults"]) == 4


def test_bad_requests_are_refused_at_once_and_too_few_patients_cannot_pass(client):
    assert "no calibration" in detail(submit(client), 409)
    client.calibrate()
    assert "no patient ids" in detail(submit(client, by_image(2)), 422)
    for prevalence in (["0.5"], ["neutrophil:2"], ["neutrophil:0.7", "lymphocyte:0.7"], ["basophil:0.1"]):
        assert detail(submit(client, prevalence=prevalence), 422)

    job = validate(client, {name: image for name, image in by_patient(5, 30).items() if "eosin" not in name})
    assert job["notes"][-1] == "It can't pass: eosinophil has 0 patient(s), and needs 19."
    assert (job["result"]["passed"], job["result"]["classes"][2]["coverage"]) == (False, None)


def test_images_that_are_out_of_scope_cannot_pass(client):
    client.calibrate(coverage="0.99", activate="true")
    result = validate(
        client, {name: changed(image, lambda pixels: 255 - pixels) for name, image in NEW.items()}, min_patients=9
    )["result"]

    assert [each["requirement"] for each in result["criteria"] if not each["met"]] == ["Out of scope at most 20%"]


def test_merged_and_ignored_classes(client):
    client.calibrate(merge="<b>granular:neutrophil,eosinophil")
    job = validate(client)
    assert [(each["label"], each["images"]) for each in job["result"]["classes"]] == [
        ("<b>granular", 50),
        ("lymphocyte", 25),
    ]
    assert "<b>" not in client.get(f"/v1/jobs/{job['id']}/report.html").text

    client.calibrate(ignore="eosinophil", activate="true")
    result = validate(client, prevalence="eosinophil:0.5")["result"]
    assert ([each["prevalence"] for each in result["classes"]], result["ignored"]) == ([0.25, 0.25], ["eosinophil"])


def test_cases_and_the_command(client, run, home):
    adapt(client)
    (home / "new.zip").write_bytes(zipped(in_folders(8, first=60) | {"sick/small/0.png": png(1, 2)}))
    code, printed, _ = run("validate", home / "new.zip", "--model", "cases", "--json", "-o", home / "report.html")
    result = json.loads(printed)

    singles = sum(ask(client, cells(*each))["result"]["decision"] == "single" for each in labelled(8, 60))
    assert (code, result["images"], result["decisions"]["single"]) == (1, 9, pytest.approx(singles / 9))
    assert "9 cases of 9 patients" in (home / "report.html").read_text()
    assert "trained or validated" in validate(client, in_folders(4))["error"]["detail"]


def two_classes(truth, called, patients=None, prevalence=None):
    in_set, truth = np.eye(2, dtype=bool)[called], np.array(truth)
    patients = np.arange(len(truth)) if patients is None else np.array(patients)
    answers = Answers(ClassMap(["a", "b"]), truth, patients, in_set, ["single"] * len(truth))
    fields = dict.fromkeys(Guarantee.model_fields, 0) | {"coverage": 0.9}
    thresholds = [ClassThreshold(label=label, threshold=0, guarantee=Guarantee(**fields)) for label in "ab"]
    return [*answers.classes(thresholds, answers.prevalence(prevalence or {}))]


def test_the_predictive_value_follows_the_prevalence_and_rates_count_patients():
    first, _ = two_classes([0] * 10 + [1] * 10, [0] * 8 + [1] * 11 + [0], prevalence={0: 0.01})
    assert first.predictive_value == pytest.approx(0.01 * 0.8 / (0.01 * 0.8 + 0.99 * 0.1))
    assert (first.sensitivity.value, first.specificity.value) == pytest.approx((0.8, 0.9))
    assert 0 < first.predictive_value_low < first.predictive_value

    first, _ = two_classes([0] * 10, [0] * 9 + [1], patients=[0] * 9 + [1], prevalence={0: 0.5})
    assert (first.coverage, first.patients, first.predictive_value) == (0.5, 2, None)


@pytest.mark.parametrize(("coverage", "least", "most"), [(0.9, 0.95, 1), (0.7, 0, 0.05)])
def test_a_calibration_at_its_level_seldom_fails_and_one_far_under_seldom_passes(coverage, least, most):
    random, truth, passes = np.random.default_rng(0), np.arange(120) % 2, []
    for _ in range(200):
        classes = two_classes(truth, np.where(random.random(120) < coverage, truth, 1 - truth))
        passes.append(
            all(each.met for each in judge(classes, {"single": 1, "out_of_scope": 0}, ValidationOptions(), "patient"))
        )

    assert least <= np.mean(passes) <= most
