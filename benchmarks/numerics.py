"""What int8 and token merging cost on images that no choice was made on, and what the controls' tolerance admits.

It reads each bundle's reference calibration, and splits those images in half, by patient, again and again.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.bundles import unmerged
from benchmarks.result_tables import publish
from coverset.conformal import calibrate
from coverset.conformal.arrays import Flags
from coverset.conformal.metrics import class_coverage
from coverset.images import LabelledScan, map_ahead, open_labelled
from coverset.model.bundle import Bundle
from coverset.model.engine import Logits
from coverset.model.engines import engine_loaders
from coverset.model.evidence import REFERENCE_FILE, Evidence
from coverset.model.pipeline import TOLERANCE, Pipeline
from coverset.model.tuning import Tuning

SPLITS = 200


def halves(evidence: Evidence) -> Iterator[Flags]:
    patients = np.arange(len(evidence.labels)) if evidence.patients is None else evidence.patients
    for seed in range(SPLITS):
        yield np.random.default_rng(seed).permutation(patients.max() + 1)[patients] % 2 == 0


def held_out(evidence: Evidence, calibrated: Logits, served: Logits, coverage: float) -> tuple[float, np.ndarray]:
    """The mean set size and each class's coverage, with thresholds from one set of logits applied to another."""
    labels, patients, sizes, covered = evidence.labels, evidence.patients, [], []
    for half in halves(evidence):
        ids = [None if patients is None else patients[side] for side in (half, ~half)]
        sets = calibrate(calibrated[half], labels[half], ids[0]).predict_sets(served[~half], coverage)
        sizes.append(sets.sum(axis=1).mean())
        covered.append(class_coverage(sets, labels[~half], ids[1]))
    return float(np.mean(sizes)), np.mean(covered, axis=0)


def unmerged_logits(bundle: Bundle, archive: Path) -> Logits:
    """In the evidence's order, which is that of the images' hashes."""
    engine = engine_loaders(bundle, unmerged(bundle).plan)["onnx-int8"]()
    with open_labelled(archive) as labelled:
        images = sorted(
            (image for _, image in LabelledScan(labelled, bundle.config.preprocessing)), key=lambda i: i.digest
        )
    return np.concatenate(list(map_ahead(lambda image: engine.run(image.pixels[None])[0], images, engine.streams)))


def costs(bundle: Bundle, evidence: Evidence, archive: Path) -> Iterator[dict[str, object]]:
    exact, plan = evidence.outputs["onnx-fp32"].images, Tuning.of(bundle).plan
    assert plan is not None
    engines = {"fp32": exact, "int8": evidence.outputs["onnx-int8"].images}
    if plan.tokens != getattr(unmerged(bundle).plan, "tokens", None):
        merged = f"int8, merged to {', '.join(map(str, dict.fromkeys(plan.tokens)))} tokens"
        engines = {"fp32": exact, "int8": unmerged_logits(bundle, archive), merged: engines["int8"]}
    for name, logits in engines.items():
        accuracy = (logits.argmax(axis=1) == evidence.labels).mean()
        sizes = {f"set size at {c:.0%}": f"{held_out(evidence, logits, logits, c)[0]:.3f}" for c in (0.9, 0.95)}
        yield {"model": bundle.name, "engine": name, "accuracy": f"{accuracy:.2%}", **sizes}


def tolerance(bundle: Bundle, evidence: Evidence) -> dict[str, object]:
    """The worst that a mismatch of this size can do: every true class's logit falls by it, and all others rise."""
    fast, exact = evidence.outputs["onnx-int8"], evidence.outputs["onnx-fp32"]
    against = np.where(np.eye(fast.images.shape[1], dtype=bool)[evidence.labels], -1, 1).astype(np.float32)

    def points_lost(calibrated: Logits, served: Logits) -> str:
        losses = [
            held_out(evidence, served, served, c)[1] - held_out(evidence, calibrated, served, c)[1] for c in (0.9, 0.95)
        ]
        return f"{100 * np.max(losses):.2f}"

    torch = Pipeline(bundle).control_logits("torch-fp32", evidence.controls)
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
        evidence = Evidence.from_bytes((bundle.path / REFERENCE_FILE).read_bytes())
        data_set = "breast-idc" if "idc" in bundle.config.classes else "blood-cells"
        accuracy += costs(bundle, evidence, options.data / data_set / "calibration.zip")
        controls.append(tolerance(bundle, evidence))
    publish("numerics", {"Accuracy and set size": accuracy, "Tolerance": controls})


if __name__ == "__main__":
    main()
