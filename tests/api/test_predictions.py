import io
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import detail, without_id
from tests.support.data import CLASSES, png, zipped


def test_an_answer_lists_every_class_with_its_guarantee(calibrated):
    answer = calibrated.predict(png(3, kind=1)).json()

    assert answer["prediction_set"] == ["lymphocyte"]
    assert answer["decision"] == "single"
    assert [each["label"] for each in answer["classes"]] == list(CLASSES)
    assert sum(each["probability"] for each in answer["classes"]) == pytest.approx(1)
    for each in answer["classes"]:
        assert each["in_set"] == (each["p_value"] > 0.05) == (each["probability"] >= each["threshold"] - 1e-12)
        assert each["guarantee"].items() >= {"coverage": 0.95, "patients": 20, "guaranteed": True}.items()
        assert 0.8 < each["guarantee"]["lower_bound"] < 0.95
    assert answer["calibration"].items() >= {"id": calibrated.calibration["id"], "unit": "patient"}.items()


def test_a_model_without_a_calibration_says_what_to_do(client):
    assert "/v1/models/tiny/calibrations" in detail(client.predict(), 409)
    assert client.get(client.model).json()["status"] == "not_calibrated"


def test_an_unknown_model_is_answered_with_the_known_ones(client):
    assert "tiny" in detail(client.get("/v1/models/..%5Cother"), 404)


def test_coverage_can_be_asked_for_each_class(calibrated):
    answer = calibrated.predict(png(3), coverage=[" Eosinophil:0.99", "0.9"]).json()

    assert [each["guarantee"]["coverage"] for each in answer["classes"]] == [0.9, 0.9, 0.99]
    assert answer["classes"][2]["guarantee"].items() >= {"always_included": True, "patients_needed": 79}.items()
    assert "eosinophil" in answer["prediction_set"]
    assert answer["decision"] != "single"
    assert any("79 more" in note for note in answer["notes"])


@pytest.mark.parametrize("coverage", ["95", "0,95", "nan", "1", "basophil:0.9", ["0.9", "0.8"]])
def test_a_coverage_that_is_not_clear_is_refused(calibrated, coverage):
    assert detail(calibrated.predict(coverage=coverage), 422)


def test_a_misspelt_or_misplaced_option_is_refused_rather_than_ignored(calibrated):
    assert "spelling" in detail(calibrated.predict(coverge="0.99"), 422)
    assert "image, patient, reference" in detail(calibrated.predict(form={"coverage": "0.99"}), 422)


def test_an_empty_set_stays_empty_unless_asked(calibrated):
    empty = calibrated.predict(coverage="0.01").json()
    filled = calibrated.predict(coverage="0.01", allow_empty=False).json()

    assert (empty["prediction_set"], empty["decision"]) == ([], "empty")
    assert (filled["prediction_set"], filled["decision"]) == (["neutrophil"], "undetermined")
    assert filled["classes"][0]["added"]
    assert (empty["likeliest"], empty["headline"]) == ("neutrophil", "No diagnosis fits")
    assert "The likeliest is neutrophil" in empty["meaning"]


def test_a_single_never_overrules_the_model(calibrated):
    answer = calibrated.predict(coverage=["neutrophil:0.01", "lymphocyte:0.99"]).json()

    assert answer["prediction_set"] == ["neutrophil", "lymphocyte"]
    assert [each["added"] for each in answer["classes"]] == [True, False, False]


def test_a_class_with_too_few_patients_cannot_be_ruled_out_and_the_answer_says_that_the_others_were(calibrated):
    answer = calibrated.predict(png(3, kind=2), coverage="eosinophil:0.99").json()

    assert (answer["decision"], answer["headline"]) == ("undetermined", "eosinophil can't be ruled out")
    assert "Every other diagnosis was ruled out" in answer["meaning"]
    assert "no finding" not in str(answer)


def test_confidence_can_be_asked_for_one_request(calibrated):
    answer = calibrated.predict(confidence=0.95).json()

    assert answer["calibration"]["confidence"] == 0.95
    assert [each["guarantee"]["patients_needed"] for each in answer["classes"]] == [39] * 3


def test_the_record_holds_the_answer(calibrated):
    answer = calibrated.predict().json()

    assert calibrated.get(f"/v1/predictions/{answer['id']}").json().items() >= answer.items()
    assert detail(calibrated.get("/v1/predictions/none"), 404)


def test_a_bad_file_harms_no_other_in_its_batch(calibrated):
    results = calibrated.batch({"a.png": png(1), "cut.png": png(2)[:200], "empty.png": b"", "<b>é.png": png(3, 2)})

    first, cut, empty, last = results.json()["results"]
    assert set(first) == {"filename", "prediction"}
    assert (cut["error"]["status"], set(cut)) == (422, {"filename", "error"})
    assert "empty" in empty["error"]["detail"]
    assert (last["filename"], last["prediction"]["prediction_set"]) == ("<b>é.png", ["eosinophil"])


def test_a_batch_can_be_a_zip_or_a_tar(calibrated):
    files = {"b/2.png": png(2), "../../a/1.png": png(1, 1), "__MACOSX/._1.png": b"x", "labels.csv": b"file,label"}
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))

    for content in (zipped(files), tar.getvalue()):
        results = calibrated.post(f"{calibrated.model}/predictions/batch", files={"archive": content}).json()["results"]
        assert [(each["filename"], each["prediction"]["prediction_set"]) for each in results] == [
            ("b/2.png", ["neutrophil"]),
            ("a/1.png", ["lymphocyte"]),
        ]


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_an_image_gets_the_same_answer_alone_in_a_batch_and_under_load(client, score):
    client.calibrate(score=score)
    images = {f"{seed}.png": png(seed, seed % 3) for seed in range(500, 524)}

    alone = [without_id(client.predict(image).json()) for image in images.values()]
    batched = [without_id(each["prediction"]) for each in client.batch(images).json()["results"]]
    with ThreadPoolExecutor(12) as pool:
        loaded = [without_id(response.json()) for response in pool.map(client.predict, images.values())]

    assert alone == batched == loaded


@pytest.mark.parametrize(
    "request_options",
    [
        {},
        {"content": png(1), "headers": {"content-type": "image/png"}},
        {"files": {"file": png(1)}},
        {"files": [("image", png(1)), ("image", png(2))]},
        {"files": {"patient": (None, "7")}},
        {
            "content": b"--x\r\nContent-Disposition: form-da",
            "headers": {"content-type": "multipart/form-data; boundary=x"},
        },
    ],
)
def test_a_malformed_request_gets_a_problem(calibrated, request_options):
    assert detail(calibrated.post(f"{calibrated.model}/predictions", **request_options), 422)
