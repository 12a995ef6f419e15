import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from coverset.calibration.data import CalibrationData, uniform
from coverset.errors import NotCalibrated
from coverset.images import control_files
from coverset.inference.controls import Controls
from coverset.inference.cpu.planning import token_schedules
from coverset.inference.engine_choice import Engines
from coverset.model.bundle import CALIBRATION_FILE, Bundle
from tests.conftest import ROOT
from tests.support.gpu import stand_in_gpu

CONTROLS = list(control_files().values())
INT8, FP32 = ("onnx-int8", "onnx-int8"), ("onnx-fp32", "onnx-fp32")


@pytest.fixture
def engines(tiny_bundle):
    return Engines(Bundle.open(tiny_bundle))


@pytest.fixture
def stored(engines):
    logits = engines.control_logits("torch-fp32", CONTROLS)
    return {"elsewhere": logits + 5, "torch-fp32": logits}


def reference(model):
    """Its calibration was made on a Zen 3, by a release that didn't name its plan."""
    bundle = Bundle.open(ROOT / "models" / model)
    data = CalibrationData.from_bytes((bundle.path / CALIBRATION_FILE).read_bytes())
    return Engines(bundle), data.controls, {name: each.controls for name, each in data.outputs.items()}


def match(engines, images, logits, plan=None):
    return engines.match(engines.bundle.fingerprint, images, Controls(logits, plan))


def noisy(logits, size):
    return logits + np.random.default_rng(0).uniform(-size, size, logits.shape)


def test_a_calibration_from_another_engine_falls_back_to_its_fp32_outputs(engines, stored):
    assert match(engines, CONTROLS, stored) == ("onnx-fp32", "torch-fp32")


def test_a_calibration_that_no_engine_reproduces_is_refused(engines, stored):
    with pytest.raises(NotCalibrated, match="control images"):
        match(engines, CONTROLS, {"elsewhere": stored["elsewhere"]})


def test_a_control_that_decodes_differently_is_refused(engines, stored):
    for controls in (CONTROLS[::-1], [b"a format that is gone", *CONTROLS[1:]]):
        with pytest.raises(NotCalibrated, match="control images"):
            match(engines, controls, stored)


@pytest.mark.parametrize("model", ["blood-cells", "breast-idc"])
def test_int8_stays_when_another_processor_rounded_differently(model):
    engines, images, logits = reference(model)

    assert match(engines, images, logits) == INT8
    assert match(engines, images, logits | {"onnx-int8": noisy(logits["onnx-int8"], 0.005)}) == INT8
    assert engines.note_on("onnx-int8") is None


@pytest.mark.parametrize("model", ["blood-cells", "breast-idc"])
def test_int8_never_serves_fp32s_thresholds(model):
    engines, images, logits = reference(model)
    exact = {"onnx-fp32": logits["onnx-fp32"]}

    assert match(engines, images, exact) == FP32
    assert match(engines, images, exact | {"onnx-int8": exact["onnx-fp32"]})[0] == "onnx-fp32"
    assert "Calibrate again" in engines.note_on("onnx-fp32")


def test_rounding_excuses_nothing_that_fp32_shows_to_have_changed():
    engines, images, logits = reference("blood-cells")

    with pytest.raises(NotCalibrated, match="control images"):
        match(engines, images, {name: noisy(each, 0.002) for name, each in logits.items()})


def test_another_plan_is_not_taken_for_rounding():
    engines, images, logits = reference("blood-cells")
    rounded, plan = logits | {"onnx-int8": noisy(logits["onnx-int8"], 0.1)}, engines.tuning.plan

    assert match(engines, images, rounded, engines.plan) == INT8
    assert match(engines, images, rounded, "another") == match(engines, images, rounded) == FP32
    assert match(engines, images, logits | {"onnx-int8": logits["onnx-int8"] + 0.5}, engines.plan) == FP32
    for tokens in [(108, 108, 80, 59, 59, 59), *token_schedules(196, 6)[:2]]:
        retuned = Engines(engines.bundle, tuning=replace(engines.tuning, plan=replace(plan, tokens=tokens)))
        assert match(retuned, images, logits) == FP32


def test_an_engine_that_only_checked_is_not_kept(tuned, home, monkeypatch):
    bundle = Bundle.open(home / "models" / "tiny")
    # Other tests' servers may still hold this network's engines.
    monkeypatch.setattr("coverset.inference.engine_choice._LOADED", started := weakref.WeakValueDictionary())
    logits = {name: Engines(bundle).control_logits(name, CONTROLS) for name in ("onnx-int8", "onnx-fp32")}

    assert (
        match(engines := Engines(bundle), CONTROLS, logits | {"onnx-int8": noisy(logits["onnx-int8"], 0.005)}) == INT8
    )
    gc.collect()
    assert [key[0] for key in started] == engines.names[:1]


def test_half_precision_serves_a_reference_calibration_unless_it_strays(monkeypatch):
    stand_in_gpu(monkeypatch)
    engines, images, logits = reference("breast-idc")

    assert match(engines, images, logits) == ("cuda-fp16", "onnx-fp32")
    strayed = engines.control_logits("cuda-fp16", images) + 0.05
    assert not Controls(logits).differs_by_rounding("cuda-fp16", "onnx-fp32", strayed)


def test_u_is_uniform_over_images():
    values = np.sort([uniform("salt", index.to_bytes(4)) for index in range(2000)])

    assert np.abs(values - np.linspace(0, 1, 2000)).max() < 0.04
