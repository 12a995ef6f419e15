"""The alarms' false alarms and power by simulation, and their delay on real images whose stain changes."""

import argparse
import io
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.special import logit, ndtri

from benchmarks.reference import MODELS, Row, TestSet
from benchmarks.result_tables import publish
from coverset.calibration.data import CalibrationData
from coverset.calibration.scope_check import ScopeCheck
from coverset.conformal import calibrate
from coverset.conformal.drift import AuditTest, ImageDriftTest, allowed_miss_rate
from coverset.images import prepare_decoded
from coverset.inference.engine_choice import Engines
from coverset.inference.loop import infer
from coverset.model.bundle import CALIBRATION_FILE, Bundle

RUNS, PREDICTIONS, AUDITED, PREVALENCE = 400, 10_000, 1000, np.array([0.7, 0.15, 0.1, 0.05])
# Shares by which the optical densities of red, green and blue grow.
STAINS = {
    "none": (0, 0, 0),
    "10% darker": (0.1, 0.1, 0.1),
    "10% more eosin": (0, 0.1, 0),
    "30% more eosin": (0, 0.3, 0),
}


def images_ring(test: ImageDriftTest, stream: Iterable[float]) -> int | None:
    for strangeness in stream:
        test.observe(strangeness)
        if test.rang_after:
            break
    return test.rang_after


def audits_ring(
    seed: int, patients: int, classes: int, audits: int, fall: tuple[float, bool] | None = None
) -> int | None:
    """One class at 95%. `fall` is its true coverage, and whether the patients who are still covered are unchanged."""
    random = np.random.default_rng(seed)
    known = random.normal(size=patients)
    promise = calibrate(np.column_stack([known, 0 * known]), np.zeros(patients, int)).rule(0.95).guarantees[0]
    threshold, new = logit(promise.threshold), random.normal(size=4 * audits)
    if fall and fall[1]:
        new = np.where(random.random(audits) < fall[0], new[new >= threshold][:audits], threshold - 1)
    elif fall:
        new += threshold + ndtri(fall[0])
    test = AuditTest(known.tolist(), classes, str(seed))
    allowed = allowed_miss_rate(0.95, promise.lower_bound, patients, guaranteed=True)
    for chance in new[:audits].tolist():
        test.observe(chance, chance < threshold, allowed)
        if test.rang_after:
            break
    return test.rang_after


def calm_run(seed: int, patients: int) -> tuple[bool, bool]:
    """A calibration with equal classes, and then unchanged patients among whom the strangest class is commonest."""
    random, classes = np.random.default_rng(seed), len(PREVALENCE)
    labels, later = np.arange(classes).repeat(patients), random.choice(classes, PREDICTIONS, p=PREVALENCE)
    by_images = images_ring(ImageDriftTest(random.normal(-labels), labels, None), random.normal(-later).tolist())
    audits = enumerate((AUDITED * PREVALENCE).astype(int))
    return bool(by_images), any(
        audits_ring(classes * seed + label, patients, classes, count) for label, count in audits
    )


def false_alarms(pool: ProcessPoolExecutor) -> Iterator[Row]:
    for patients in (19, 100):
        rang = np.array(list(pool.map(partial(calm_run, patients=patients), range(RUNS))))
        shares = {"on images": rang[:, 0], "on audits": rang[:, 1], "any": rang.any(axis=1)}
        yield {
            "calibration patients a class": patients,
            **{name: f"{each.mean():.1%}" for name, each in shares.items()},
        }


def power(pool: ProcessPoolExecutor) -> Iterator[Row]:
    for patients, coverage, classes in [(100, 0.8, 2), (100, 0.8, 8), (19, 0.71, 2)]:
        row: Row = {"calibration patients": patients, "true coverage": f"{coverage:.0%}", "classes": classes}
        for name, only_misses in {"all patients grow harder": False, "only the missed differ": True}.items():
            run = partial(audits_ring, patients=patients, classes=classes, audits=200, fall=(coverage, only_misses))
            row[name] = f"{np.mean([bool(wait) for wait in pool.map(run, range(5 * RUNS), chunksize=50)]):.1%}"
        yield row


def delays(model: str, data: Path) -> Iterator[Row]:
    """Over 200 orders of the test patients, with one random image of each."""
    engines, test = Engines(Bundle.open(Path("models", model))), TestSet.read(data / model / "test.zip")
    stored = CalibrationData.from_bytes((engines.bundle.path / CALIBRATION_FILE).read_bytes())
    check, runner = ScopeCheck(stored, stored.outputs["onnx-fp32"], None), engines.runner("onnx-fp32")
    patients = np.unique(test.patients or range(len(test.images)), return_inverse=True)[1]
    for name, growth in STAINS.items():
        lights = (np.asarray(Image.open(io.BytesIO(content)).convert("RGB")) / 255 for content in test.images)
        stained = (Image.fromarray(np.rint(255 * light ** (1 + np.array(growth))).astype(np.uint8)) for light in lights)
        observations, waits = [], []
        for outputs in infer(
            runner, (prepare_decoded(image, engines.bundle.config.preprocessing) for image in stained)
        ):
            observations += check.strangeness(
                outputs.logits, check.distances(outputs.embeddings, outputs.appearances)
            ).tolist()
        for seed in range(200):
            order = np.random.default_rng(seed).permutation(len(patients))
            firsts = order[np.sort(np.unique(patients[order], return_index=True)[1])]
            waits.append(images_ring(check.image_drift_test(), [observations[row] for row in firsts]))
        rang = [wait for wait in waits if wait]
        row = {"model": model, "stain": name, "patients": len(firsts), "rang": f"{len(rang) / len(waits):.0%}"}
        yield row | {"median delay, in patients": int(np.median(rang)) if len(rang) > len(waits) / 2 else "-"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    data = parser.parse_args().data
    with ProcessPoolExecutor() as pool:
        simulated = {"False alarms": [*false_alarms(pool)], "Rang within 200 audits": [*power(pool)]}
    publish("drift", simulated | {"Delay": [row for model in MODELS for row in delays(model, data)]})


if __name__ == "__main__":
    main()
