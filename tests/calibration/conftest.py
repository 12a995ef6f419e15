from datetime import UTC, datetime

import numpy as np
import pytest

from coverset.calibration import thresholds
from coverset.calibration.data import CalibrationData, EngineOutputs
from coverset.schemas.calibrations import StoredCalibration
from coverset.schemas.options import CalibrationOptions


@pytest.fixture
def draw_data():
    """`means` has the mean logits of each class in a row. Each patient has one image."""

    def draw(counts, means, seed=0, **fields):
        random = np.random.default_rng(seed)
        labels = random.permutation(np.repeat(np.arange(len(counts)), counts))
        logits = (random.normal(size=(len(labels), len(counts))) + np.asarray(means)[labels]).astype(np.float32)
        outputs = {"any": EngineOutputs(logits, logits, logits)}
        return CalibrationData(
            "f", labels, np.arange(len(labels)), "s", random.random(len(labels)), [], outputs, **fields
        )

    return draw


@pytest.fixture
def store():
    """Calibrates, with classes named a, b, c and so on."""

    def store(data, classes=None, **options):
        classes = classes or list("abcdefgh")[: data.outputs["any"].images.shape[1]]
        summary = thresholds.summarise(data, "any", classes, CalibrationOptions(**options), "uploaded")
        state = {"id": "1", "model": "m", "fingerprint": "f", "key_id": None, "active": True, "activations": []}
        state |= {"kind": "calibration", "source": "uploaded", "created_at": datetime.now(UTC)}
        return StoredCalibration(**dict(summary), **state)

    return store
