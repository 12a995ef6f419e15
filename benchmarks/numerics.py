"""What int8 and token merging cost on images that no choice was made on, and what the controls admit.

It reads each bundle's reference calibration, and splits those images in half, by patient, again and again.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.result_tables import publish
from coverset.calibration.data import CalibrationData
from coverset.catalog.folders import PACKAGED, model_names
from coverset.conformal import calibrate
from coverset.conformal.arrays import Flags
from coverset.conformal.metrics import class_coverage
from coverset.images import LabelledScan, open_labelled, prepare
from coverset.inference.controls import Controls
from coverset.inference.cuda_engine import half_network
from coverset.inference.engine import Logits
from coverset.inference.engine_choice import Engines
from coverset.inference.loop import infer
from coverset.model.bundle import CALIBRATION_FILE, Bundle
from coverset.model.tuning import Tuning

SPLITS = 200


def halves(data: CalibrationData) -> Iterator[Flags]:
    patients = np.arange(len(data.labels)) if data.patients is None else data.patients
    for seed in range(SPLITS):
        yield np.random.default_rng(seed).permutation(patients.max() + 1)[patients] % 2 == 0


def held_out(data: CalibrationData, calibrated: Logits, served: Logits, coverage: float) -> tuple[float, np.ndarray]:
    """The mean set size and each class's coverage, with thresholds from one set of logits applied to another."""
    labels, patients, sizes, covered = data.labels, data.patients, [], []
    for half in halves(data):
        ids = [None if patients is None else patients[side] for side in (half, ~half)]
        sets = calibrate(calibrated[half], labels[half], ids[0]).predict_sets(served[~half], coverage)
        sizes.append(sets.sum(axis=1).mean())
        covered.append(class_coverage(sets, labels[~half], ids[1]))
    return float(np.mean(sizes)), np.mean(covered, axis=0)


def cost(bundle: Bundle, data: CalibrationData) -> dict[str, object]:
    (name, fast), *_, (_, exact) = data.outputs.items()
    plan, both = Tuning.of(bundle).plan, (exact.images, fast.images)
    row: dict[str, object] = {"model": bundle.name, "engine": name}
    row["tokens"] = ", ".join(map(str, dict.fromkeys(plan.tokens))) if plan else "all"
    row["accuracy: fp32, fast"] = ", ".join(f"{(each.argmax(axis=1) == data.labels).mean():.2%}" for each in both)
    for coverage in (0.9, 0.95):
        before, after = (held_out(data, each, each, coverage)[0] for each in both)
        row[f"sets' growth at {coverage:.0%}"] = f"{after / before - 1:+.1%}"
    return row


def substitutes(bundle: Bundle, data: CalibrationData, archive: Path) -> Iterator[dict[str, object]]:
    """Each engine here, under thresholds that another made. fp16 runs on the processor, standing in for a GPU."""
    with open_labelled(archive) as labelled:
        scan = LabelledScan(labelled, bundle.config.preprocessing)
        images = sorted((image for _, image in scan), key=lambda image: image.digest)
    controls = [prepare(each, bundle.config.preprocessing) for each in data.controls]
    int8 = np.concatenate([each.logits for each in infer(Engines(bundle).runner("onnx-int8"), controls + images)])
    with torch.inference_mode():
        pixels = torch.from_numpy(np.stack([each.pixels for each in controls + images]))
        half = torch.cat([*map(half_network(bundle), pixels.split(32))]).numpy()
    stored = Controls({name: each.controls for name, each in data.outputs.items()}, data.plan)
    for engine, logits, name in [
        ("onnx-int8", int8, "onnx-int8"),
        ("cuda-fp16", half, "onnx-fp32"),
        ("onnx-int8", int8, "onnx-fp32"),
    ]:
        on_controls, served = np.split(logits, [len(controls)])
        theirs, is_candidate = data.outputs[name], stored.candidate(engine, Engines(bundle).plan) == name
        losses = [
            held_out(data, served, served, c)[1] - held_out(data, theirs.images, served, c)[1] for c in (0.9, 0.95)
        ]
        yield {
            "model": bundle.name,
            "serving": engine.partition("-")[2],
            "thresholds from": name.partition("-")[2],
            "controls' largest gap": f"{np.abs(on_controls - theirs.controls).max():.4f}",
            "admitted": "yes" if is_candidate and stored.differs_by_rounding(engine, name, on_controls) else "no",
            "most points of coverage lost": f"{100 * np.max(losses):.2f}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options, costs, controls = parser.parse_args(), [], []
    for bundle in map(Bundle.open, options.bundles):
        data = CalibrationData.from_bytes((bundle.path / CALIBRATION_FILE).read_bytes())
        costs.append(cost(bundle, data))
        # Their calibrations were made on another processor, and each has the name of its data.
        if bundle.name in model_names([PACKAGED]):
            controls += substitutes(bundle, data, options.data / bundle.name / "calibration.zip")
    publish("numerics", {"Accuracy and set size": costs} | ({"Controls": controls} if controls else {}))


if __name__ == "__main__":
    main()
