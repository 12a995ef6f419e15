import numpy as np
import pytest

from coverset.evaluation import Outputs


@pytest.fixture(scope="module")
def outputs():
    """Three classes of 150, 40 and 6 patients. The model is poor at the second."""
    random = np.random.default_rng(0)
    patients = np.repeat(range(196), random.integers(1, 8, 196))
    labels = np.repeat(range(3), [150, 40, 6])[patients]
    logits = random.normal(size=(len(labels), 3)) + random.normal(size=(196, 3))[patients] + np.diag([4, 1, 3])[labels]
    return Outputs(logits, labels, [f"case-{id_}" for id_ in patients], ("benign", "[bold]<b>atypical", "rare"))
