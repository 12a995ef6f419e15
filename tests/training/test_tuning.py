from dataclasses import replace

import pytest

from coverset.inference.engines import has_bf16
from coverset.training import tuner
from tests.support.data import tune_tiny_bundle


@pytest.mark.skipif(not has_bf16(), reason="this processor has no bf16")
@pytest.mark.parametrize(("failing", "engine"), [("int8", "openvino-bf16"), ("", "onnx-fp32")])
def test_a_model_that_fails_int8_gets_bf16_if_it_passes_that(home, serve, monkeypatch, failing, engine):
    compare = tuner._compare
    monkeypatch.setattr(
        tuner, "_compare", lambda name, *rest: replace(compare(name, *rest), at_risk=float(failing in name))
    )
    tune_tiny_bundle(home / "models" / "tiny")
    (client := serve()).calibrate()

    assert client.get(client.model).json()["engine"] == engine
    assert client.predict().json()["likeliest"] == "neutrophil"
