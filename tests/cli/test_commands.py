import csv
import io
import json
import shutil
import subprocess
import sys

import pytest

from tests.support.client import without_id
from tests.support.data import by_image, by_patient, png, zipped


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture
def cells(home):
    return write(home / "cells", by_patient())


def test_help_and_the_statistics_load_no_torch():
    code = "import sys, coverset.conformal, coverset.cli as cli; cli.app(['--help'], standalone_mode=False); "
    result = subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], capture_output=True)

    assert result.returncode == 0, result.stderr
    assert b"calibrate" in result.stdout


def test_the_command_line_and_the_api_agree(run, cells, client, home):
    made = json.loads(run("calibrate", cells, "--model", "tiny", "--json", "--score", "aps")[1])
    (home / "new.png").write_bytes(png(600))

    code, printed, _ = run("predict", home / "new.png", "--model", "tiny", "--coverage", "0.9", "--json")

    answer = client.predict(png(600), coverage="0.9").json()
    assert (code, answer["calibration"]["id"]) == (0, made["id"])
    assert without_id(json.loads(printed)["results"][0]["prediction"]) == without_id(answer)
    assert client.calibrate(score="aps")["classes"] == made["classes"]


def test_predict_prints_a_table_and_fails_if_an_image_does(run, cells, home):
    assert "is active" in run("calibrate", cells, "-m", "tiny")[1]
    folder = write(home / "new", {"[red]a.png": png(1, 1), "b.png": b"bad"})

    code, printed, _ = run("predict", folder, "-m", "tiny")

    assert code == 1
    assert printed.splitlines()[1].split()[:3] == ["[red]a.png", "single", "lymphocyte"]
    assert "not an image" in printed.splitlines()[2]


def test_csv_keeps_file_names_as_text(run, cells, home):
    run("calibrate", cells, "-m", "tiny")
    (home / "new.zip").write_bytes(zipped({"=1+1.png": png(1, 1), 'a,"b".png': b""}))

    first, second = csv.DictReader(io.StringIO(run("predict", home / "new.zip", "-m", "tiny", "--csv")[1]))

    assert (first["filename"], first["prediction_set"], first["error"]) == ("'=1+1.png", "lymphocyte", "")
    assert float(first["prob_lymphocyte"]) > 0.5
    assert (second["filename"], "empty" in second["error"]) == ('a,"b".png', True)


def test_errors_are_a_message_and_faulty_rows_a_table(run, cells, home):
    assert "coverset calibrate" in run("predict", cells, "-m", "tiny")[2]
    assert "unit=image" in run("calibrate", write(home / "flat", by_image(2)), "-m", "tiny")[2]
    assert "confidence" in run("calibrate", cells, "-m", "tiny", "--confidence", "95")[2]

    code, _, errors = run("calibrate", write(cells, {"neutrophil/new/bad.png": b"bad"}), "-m", "tiny")

    assert code == 1
    assert "neutrophil/new/bad.png" in errors


def test_a_held_back_calibration_says_how_to_activate_it(run, cells):
    run("calibrate", cells, "-m", "tiny")
    command = run("calibrate", cells, "-m", "tiny", "--unit", "image")[1].splitlines()[-1].split("coverset ")[1]

    assert "is active" in run(*command.split())[1]


def test_a_reference_calibration_travels_with_its_bundle(run, cells, home, serve):
    assert run("calibrate", cells, "-m", "tiny", "--reference")[0] == 0
    client = serve(store=home / "another store", database_url=None)
    reference = client.predict().json()["calibration"]
    assert reference["source"] == "reference"

    assert client.calibrate(by_patient(21))["active"]
    assert client.post(f"{client.model}/calibrations/{reference['id']}/activate").json()["active"]
    assert client.predict().json()["calibration"] == reference


def test_a_backup_restores_calibrations_and_the_record(calibrated, run, home, serve):
    answer = calibrated.predict().json()

    assert run("backup", home / "backup")[0] == 0
    assert "not empty" in run("backup", home / "backup")[2]

    restored = serve(store=shutil.copytree(home / "backup", home / "restored"), database_url=None)
    assert restored.get(f"/v1/predictions/{answer['id']}").status_code == 200
    assert without_id(restored.predict().json()) == without_id(answer)


def test_activate_lists_calibrations_and_takes_the_start_of_an_id(run, cells):
    first, _ = (json.loads(run("calibrate", cells, "-m", "tiny", "--json")[1])["id"] for _ in range(2))

    assert first in run("activate", "-m", "tiny")[1]
    assert run("activate", "none", "-m", "tiny")[0] == 1
    assert f"{first} is active" in run("activate", first[:8], "-m", "tiny")[1]
