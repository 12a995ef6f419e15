import numpy as np
import pytest

from coverset.calibration.data import uniform
from coverset.errors import NotCalibrated
from coverset.images import control_files
from coverset.inference.engine_choice import Engines
from coverset.model.bundle import Bundle

CONTROLS = list(control_files().values())


@pytest.fixture
def engines(tiny_bundle):
    return Engines(Bundle.open(tiny_bundle))


@pytest.fixture
def stored(engines):
    logits = engines.control_logits("torch-fp32", CONTROLS)
    return {"elsewhere": logits + 5, "torch-fp32": logits}


def test_a_calibration_from_another_engine_falls_back_to_its_fp32_outputs(engines, stored):
    assert engines.match(engines.bundle.fingerprint, CONTROLS, stored) == ("onnx-fp32", "torch-fp32")


def test_a_calibration_that_no_engine_reproduces_is_refused(engines, stored):
    with pytest.raises(NotCalibrated, match="control images"):
        engines.match(engines.bundle.fingerprint, CONTROLS, {"elsewhere": stored["elsewhere"]})


def test_a_control_that_decodes_differently_is_refused(engines, stored):
    for controls in (CONTROLS[::-1], [b"a format that is gone", *CONTROLS[1:]]):
        with pytest.raises(NotCalibrated, match="control images"):
            engines.match(engines.bundle.fingerprint, controls, stored)


def test_u_is_uniform_over_images():
    values = np.sort([uniform("salt", index.to_bytes(4)) for index in range(2000)])

    assert np.abs(values - np.linspace(0, 1, 2000)).max() < 0.04
