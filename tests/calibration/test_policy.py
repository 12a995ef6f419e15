"""Decisions and activation from arrays alone, with no store and no engine."""

from datetime import UTC, datetime

import numpy as np

from coverset.calibration import activation, thresholds
from coverset.calibration.data import CalibrationData, EngineOutputs
from coverset.calibration.decisions import FittedCalibration
from coverset.inference.runner import ImageOutputs
from coverset.schemas.calibrations import StoredCalibration
from coverset.schemas.options import CalibrationOptions, PredictionOptions
from coverset.schemas.predictions import Alarm

LABELS = np.arange(80) % 2
LOGITS = (np.random.default_rng(0).normal(size=(80, 2)) + 4 * np.eye(2)[LABELS]).astype(np.float32)
DATA = CalibrationData(
    "f", LABELS, np.arange(80), "salt", np.zeros(80), [], {"any": EngineOutputs(LOGITS, LOGITS, LOGITS)}
)
NOW = datetime.now(UTC)


def stored(source="uploaded", **options):
    summary = thresholds.summarise(DATA, "any", ["benign", "tumour"], CalibrationOptions(**options), source)
    state = {"id": "1", "model": "m", "fingerprint": "f", "key_id": None, "active": True, "activations": []}
    return StoredCalibration(**dict(summary), **state, kind="calibration", source=source, created_at=NOW)


def test_a_lower_level_replaces_a_reference_calibration_but_not_the_labs_own():
    lower = stored(coverage=["0.8"])

    assert [activation.decide(lower, [], stored(source), None)[1] for source in ("reference", "uploaded")] == [
        True,
        False,
    ]


def test_an_alarm_leaves_the_set_and_voids_its_guarantee():
    fitted = FittedCalibration(stored(), DATA, "any", None)
    outputs = ImageOutputs(np.array([[0, 9]], np.float32), np.zeros((1, 1, 4)), np.zeros((1, 4)), [b"digest"])

    for alarms in ((), (Alarm.of(None, NOW),)):
        rule = fitted.rule(PredictionOptions(), alarms)
        [answer] = rule.predictions("m", rule.decide(outputs))
        assert (answer.prediction_set, answer.classes[1].guarantee.guaranteed) == (["tumour"], not alarms)
