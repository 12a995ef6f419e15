"""The shipped models, on the public data, over HTTP."""

import re
import shlex
import subprocess
import zipfile

import numpy as np
import pytest

from coverset.conformal.metrics import class_coverage, coverage_band
from coverset.images import open_labelled
from tests.conftest import ROOT
from tests.support.data import zipped

pytestmark = pytest.mark.sqlite


@pytest.fixture
def lab(serve):
    def lab(model):
        client = serve(reference_models=True)
        client.model = f"/v1/models/{model}"
        return client

    return lab


def test_the_readmes_first_request_gets_a_set(lab):
    [command] = re.findall(r"^curl .*synthetic-cell.*$", (ROOT / "README.md").read_text(), re.MULTILINE)
    command = command.replace("http://127.0.0.1:8000", str(lab("blood-cells").base_url))

    answer = subprocess.check_output([*shlex.split(command), "--fail"], cwd=ROOT, text=True)

    assert '"prediction_set":[' in answer
    assert '"source":"reference"' in answer


@pytest.mark.parametrize(("model", "accuracy"), [("blood-cells", 0.97), ("breast-idc", 0.8)])
def test_every_class_is_covered_within_its_sampling_band(lab, shared_data, model, accuracy):
    client, archive = lab(model), shared_data / model / "test.zip"
    results = client.post(f"{client.model}/predictions/batch", files={"archive": archive.read_bytes()}).json()[
        "results"
    ]
    answers = {result["filename"]: result["prediction"] for result in results}
    with open_labelled(archive, classes=client.get(client.model).json()["classes"]) as labelled:
        rows = [answers[image.file.name] for image in labelled.images]
        labels = np.array([image.label for image in labelled.images])
        patients = np.array([image.patient or image.file.name for image in labelled.images])
    in_set, chances = (
        np.array([[each[key] for each in row["classes"]] for row in rows]) for key in ("in_set", "probability")
    )

    assert (chances.argmax(axis=1) == labels).mean() >= accuracy
    assert np.mean([row["decision"] == "out_of_scope" for row in rows]) <= 0.02
    for label, covered in enumerate(class_coverage(in_set, labels, patients)):
        calibrated_on = rows[0]["classes"][label]["guarantee"]["patients"]
        low, high = coverage_band(calibrated_on, len(set(patients[labels == label])), 0.95)
        assert low <= covered <= high


def test_a_near_certain_basophil_is_not_called_something_else(lab, shared_data):
    with zipfile.ZipFile(shared_data / "blood-cells" / "test.zip") as archive:
        answer = lab("blood-cells").predict(archive.read("basophil/BA_844617.jpg")).json()

    assert (answer["likeliest"], answer["prediction_set"]) in [
        ("basophil", []),
        ("basophil", ["basophil", "immature_granulocyte"]),
    ]


@pytest.mark.slow
def test_the_public_calibration_archive_calibrates_by_patient(lab, shared_data):
    calibration = lab("breast-idc").calibrate((shared_data / "breast-idc" / "calibration.zip").read_bytes())

    assert calibration.items() >= {"active": True, "unit": "patient", "patients": 107, "source": "uploaded"}.items()


@pytest.mark.parametrize("model", ["blood-cells", "breast-idc"])
def test_the_training_archive_is_refused(lab, shared_data, model):
    with zipfile.ZipFile(shared_data / model / "train.zip") as archive:
        names = archive.namelist()
        files = {name: archive.read(name) for name in (names[::20] if model == "blood-cells" else names)}

    job = lab(model).run_job(zipped(files), unit="image")

    assert len(job["error"]["faults"]) == len(files) - ("labels.csv" in files)
    assert "trained or validated" in job["error"]["detail"]
