"""A store and a bundle that format 1 wrote. Every later version must open them, so never write them again."""

import json
import shutil
from dataclasses import replace

import pytest

from coverset.calibration.data import CalibrationData
from tests.conftest import ROOT
from tests.support.data import by_patient

pytestmark = pytest.mark.sqlite
FIXTURE = ROOT / "tests" / "fixtures" / "format-1"


def holds(now, then):
    """Later versions may add fields, and may change nothing that was there."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_format_1_opens_whole(serve, home):
    old = shutil.copytree(FIXTURE, home / "old")
    recorded = json.loads((old / "expected.json").read_text())
    client = serve(store=old / "store", models=old / "models")
    assert client.get("/v1/models").status_code == 401
    client.headers["Authorization"] = f"Bearer {recorded['key']}"

    for path, answer in recorded["json"].items():
        assert holds(client.get(path).raise_for_status().json(), answer), path
    for path, text in recorded["text"].items():
        assert client.get(path).text == text
    answer = client.predict((old / "cell.png").read_bytes()).json()
    assert (answer["calibration"]["id"], answer["prediction_set"]) == (recorded["active"], ["lymphocyte"])
    assert answer["scope_p_value"] is not None
    assert client.get(f"{client.model}/monitoring").json()["classes"][1]["audited"]["patients"] == 1
    for calibration in client.get(f"{client.model}/calibrations").json():
        assert client.post(f"{client.model}/calibrations/{calibration['id']}/activate").json()["active"]
    refused = client.run_job(by_patient(2) | {"neutrophil/new/seen.png": (old / "seen.png").read_bytes()})
    assert "trained" in refused["error"]["detail"]


def test_a_reference_calibration_keeps_its_id_when_only_its_scope_check_changes(serve, home):
    old = shutil.copytree(FIXTURE, home / "old")
    recorded = json.loads((old / "expected.json").read_text())
    path = old / "models" / "tiny" / "calibration.npz"
    path.write_bytes(replace(CalibrationData.from_bytes(path.read_bytes()), scope_digest="another").to_bytes())

    client = serve(store=old / "store", models=old / "models")

    listed = client.get(f"{client.model}/calibrations", headers={"Authorization": f"Bearer {recorded['key']}"}).json()
    assert holds(listed, recorded["json"]["/v1/models/tiny/calibrations"])
