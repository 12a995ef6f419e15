import shutil
from unittest.mock import patch

import numpy as np
import pytest

from tests.support.client import detail, wait_until
from tests.support.data import png
from tests.support.gate import serving_engine


def test_a_failed_batch_is_an_error_and_the_service_recovers(calibrated):
    wait_until(calibrated.is_ready)

    with patch.object(serving_engine(calibrated), "run", side_effect=RuntimeError("out of memory")):
        assert "engine failed" in detail(calibrated.predict(), 500)
        assert not calibrated.is_ready()

    assert calibrated.is_ready()
    assert calibrated.predict().status_code == 200


def test_a_nan_output_is_an_error_and_never_an_empty_set(calibrated):
    engine = serving_engine(calibrated)
    run = engine.run
    calibrated.predict().raise_for_status()

    with patch.object(engine, "run", lambda pixels: [output * np.nan for output in run(pixels)]):
        assert "not a number" in detail(calibrated.predict(), 500)
        assert calibrated.batch({"a": png(1)}).json()["results"][0]["error"]["code"] == "ModelFailure"
        assert calibrated.run_job()["error"]["code"] == "ModelFailure"


@pytest.mark.sqlite
def test_a_lost_database_is_an_error_until_it_is_back(calibrated, home):
    database = home / "store" / "coverset.db"
    before = calibrated.predict().json()

    database.rename(home / "away")
    assert "missing" in detail(calibrated.predict(), 503)
    assert not calibrated.is_ready()
    assert calibrated.get("/health/live").status_code == 200
    (home / "away").rename(database)

    assert calibrated.predict().status_code == 200
    assert calibrated.get(f"/v1/predictions/{before['id']}").status_code == 200


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "calibration.npz", "tuning.npz"])
def test_a_damaged_bundle_is_reported_and_the_others_keep_serving(calibrated, home, file):
    broken = shutil.copytree(home / "models" / "tiny", home / "models" / "broken")
    (broken / file).write_bytes(b"{ cut short")

    models = calibrated.get("/v1/models").json()

    assert [(model["name"], model["status"]) for model in models] == [("broken", "damaged"), ("tiny", "ready")]
    assert "can't be loaded" in models[0]["problem"]
    assert "can't be loaded" in detail(calibrated.post("/v1/models/broken/predictions", files={"image": png(1)}), 503)
    assert calibrated.get("/health/ready").json()["damaged_models"] == 1
    assert calibrated.predict().status_code == 200


def test_a_failure_to_load_is_tried_again_after_a_while(client, home, monkeypatch):
    shutil.copytree(home / "models" / "tiny", home / "hidden")
    with patch("coverset.model.bundle.Bundle.open", side_effect=MemoryError):
        (home / "hidden").rename(home / "models" / "later")
        assert client.get("/v1/models/later").json()["status"] == "damaged"

    monkeypatch.setattr("coverset.model.loading.RETRY_SECONDS", 0)

    assert client.get("/v1/models/later").json()["status"] == "not_calibrated"
