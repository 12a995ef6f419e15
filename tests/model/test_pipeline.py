from dataclasses import replace

import numpy as np
import pytest

from coverset.errors import NotCalibrated
from coverset.images import control_files
from coverset.model.bundle import Bundle
from coverset.model.evidence import EngineOutputs, Evidence, uniform
from coverset.model.pipeline import Pipeline


@pytest.fixture
def pipeline(tiny_bundle):
    return Pipeline(Bundle.open(tiny_bundle))


@pytest.fixture
def evidence(pipeline):
    controls = list(control_files().values())
    logits = pipeline.control_logits("torch-fp32", controls)
    outputs = {
        "elsewhere": EngineOutputs(logits * 2, logits + 5, logits),
        "torch-fp32": EngineOutputs(logits, logits, logits),
    }
    made = Evidence(pipeline.bundle.fingerprint, np.arange(9) % 3, None, "salt", np.zeros(9), controls, outputs)
    return Evidence.from_bytes(made.to_bytes())


def test_a_calibration_from_another_engine_falls_back_to_its_fp32_outputs(pipeline, evidence):
    assert pipeline.match(evidence)[1] is evidence.outputs["torch-fp32"]


def test_a_calibration_that_no_engine_reproduces_is_refused(pipeline, evidence):
    with pytest.raises(NotCalibrated, match="control images"):
        pipeline.match(replace(evidence, outputs={"elsewhere": evidence.outputs["elsewhere"]}))


def test_a_control_that_decodes_differently_is_refused(pipeline, evidence):
    for controls in (evidence.controls[::-1], [b"a format that is gone", *evidence.controls[1:]]):
        with pytest.raises(NotCalibrated, match="control images"):
            pipeline.match(replace(evidence, controls=controls))


def test_u_is_uniform_over_images():
    values = np.sort([uniform("salt", index.to_bytes(4)) for index in range(2000)])

    assert np.abs(values - np.linspace(0, 1, 2000)).max() < 0.04
