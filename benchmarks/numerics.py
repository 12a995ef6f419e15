"""What int8 and token merging cost on images that no choice was made on, and what the controls' tolerance admits.

It reads each bundle's reference calibration, and splits those images in half, by patient, again and again.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.bundles import unmerged
from benchmarks.result_tables import publish
from coverset.calibration.data import CalibrationData
from coverset.conformal import calibrate
from coverset.conformal.arrays import Flags
from coverset.conformal.metrics import class_coverage
from coverset.images import LabelledScan, open_labelled, parallel_map
from coverset.inference.engine import Logits
from coverset.inference.engine_choice import TOLERANCE, Engines
from coverset.inference.engines import engine_loaders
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


def unmerged_logits(bundle: Bundle, archive: Path) -> Logits:
    """In the data's order, which is that of the images' hashes."""
    engine = engine_loaders(bundle, unmerged(bundle).plan)["onnx-int8"]()
    with open_labelled(archive) as labelled:
        images = sorted(
            (image for _, image in LabelledScan(labelled, bundle.config.preprocessing)), key=lambda i: i.digest
        )
    return np.concatenate(list(parallel_map(lambda image: engine.run(image.pixels[None])[0], images, engine.streams)))


def costs(bundle: Bundle, data: CalibrationData, archive: Path) -> Iterator[dict[str, object]]:
    exact, plan = data.outputs["onnx-fp32"].images, Tuning.of(bundle).plan
    assert plan is not None
    engines = {"fp32": exact, "int8": data.outputs["onnx-int8"].images}
    if plan.tokens != getattr(unmerged(bundle).plan, "tokens", None):
        merged = f"int8, merged to {', '.join(map(str, dict.fromkeys(plan.tokens)))} tokens"
        engines = {"fp32": exact, "int8": unmerged_logits(bundle, archive), merged: engines["int8"]}
    for name, logits in engines.items():
        accuracy = (logits.argmax(axis=1) == data.labels).mean()
        sizes = {f"set size at {c:.0%}": f"{held_out(data, logits, logits, c)[0]:.3f}" for c in (0.9, 0.95)}
        yield {"model": bundle.name, "engine": name, "accuracy": f"{accuracy:.2%}", **sizes}


def tolerance(bundle: Bundle, data: CalibrationData) -> dict[str, object]:
    """The worst that a mismatch of this size can do: every true class's logit falls by it, and all others rise."""
    fast, exact = data.outputs["onnx-int8"], data.outputs["onnx-fp32"]
    against = np.where(np.eye(fast.images.shape[1], dtype=bool)[data.labels], -1, 1).astype(np.float32)

    def points_lost(calibrated: Logits, served: Logits) -> str:
        losses = [held_out(data, served, served, c)[1] - held_out(data, calibrated, served, c)[1] for c in (0.9, 0.95)]
        return f"{100 * np.max(losses):.2f}"

    torch = Engines(bundle).control_logits("torch-fp32", data.controls)
    return {
        "model": bundle.name,
        "controls: torch against ONNX fp32": f"{np.abs(torch - exact.controls).max():.0e}",
        "controls: int8 against fp32": f"{np.abs(fast.controls - exact.controls).max():.3f}",
        f"points lost at worst within {TOLERANCE}": points_lost(fast.images, fast.images + TOLERANCE * against),
        "points lost if fp32's thresholds served int8": points_lost(exact.images, fast.images),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options, accuracy, controls = parser.parse_args(), [], []
    for bundle in map(Bundle.open, options.bundles):
        data = CalibrationData.from_bytes((bundle.path / CALIBRATION_FILE).read_bytes())
        data_set = "breast-idc" if "idc" in bundle.config.classes else "blood-cells"
        accuracy += costs(bundle, data, options.data / data_set / "calibration.zip")
        controls.append(tolerance(bundle, data))
    publish("numerics", {"Accuracy and set size": accuracy, "Tolerance": controls})


if __name__ == "__main__":
    main()
