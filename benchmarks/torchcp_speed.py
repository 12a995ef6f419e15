"""Times calibrating 100,000 rows of 1,000 classes and predicting 1,000 more, against TorchCP in the same run.

TorchCP is not a dependency: `pip install wheel`, then `pip install --no-build-isolation torchcp`.
Run it on an idle machine, since other work slows TorchCP's threads many times over.
"""

import time
from importlib.metadata import version

import numpy as np
import torch
from torchcp.classification.predictor import ClassConditionalPredictor
from torchcp.classification.score import LAC

from benchmarks.result_tables import publish
from coverset.conformal import calibrate
from coverset.conformal.arrays import Flags, Floats, Indices

ROWS, NEW_ROWS, CLASSES, REPEATS = 100_000, 1000, 1000, 7


def with_coverset(logits: Floats, labels: Indices) -> Flags:
    return calibrate(logits[:ROWS], labels[:ROWS]).predict_sets(logits[ROWS:], 0.9)


def with_torchcp(logits: Floats, labels: Indices) -> Flags:
    predictor = ClassConditionalPredictor(LAC(), device="cpu")
    predictor.calculate_threshold(torch.from_numpy(logits[:ROWS]), torch.from_numpy(labels[:ROWS]), 0.1)
    return np.asarray(predictor.predict_with_logits(torch.from_numpy(logits[ROWS:])).bool())


def compare(logits: Floats, labels: Indices) -> dict[str, object]:
    differing = int((with_coverset(logits, labels) != with_torchcp(logits, labels)).sum())
    seconds = np.zeros((REPEATS, 2))
    for repeat in range(REPEATS):
        for column, run in enumerate((with_coverset, with_torchcp)):
            start = time.perf_counter()
            run(logits, labels)
            seconds[repeat, column] = time.perf_counter() - start
    ours, theirs = np.median(seconds, axis=0)
    return {
        "logits": str(logits.dtype),
        "Coverset": f"{ours:.3f} s",
        f"TorchCP {version('torchcp')}, {torch.get_num_threads()} threads": f"{theirs:.3f} s",
        "ratio": f"{ours / theirs:.2f}",
        "entries that differ, of a million": differing,
    }


def main() -> None:
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=ROWS + NEW_ROWS)
    logits = random.standard_normal((len(labels), CLASSES), dtype=np.float32)
    logits[np.arange(len(labels)), labels] += 4
    rows = [compare(logits, labels), compare(logits.astype(np.float64), labels)]
    publish("torchcp_speed", {f"Classwise lac at 90%, median of {REPEATS}": rows})


if __name__ == "__main__":
    main()
