"""The drift alarms' false alarms by simulation, and their delay on real images whose stain changes."""

import argparse
import io
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.reference import MODELS, TestSet
from benchmarks.result_tables import publish
from coverset.conformal.drift import DriftTest, input_risk, outcome_risk
from coverset.images import map_ahead, prepare_decoded
from coverset.model.bundle import Bundle
from coverset.model.evidence import REFERENCE_FILE, Evidence
from coverset.model.pipeline import Pipeline
from coverset.service.judging import Judge, Observation

RUNS, PREDICTIONS, AUDITED, CLASSES, PATIENTS = 400, 10_000, 1000, 4, 50
# Shares by which the optical densities of red, green and blue grow.
STAINS = {
    "none": (0, 0, 0),
    "10% darker": (0.1, 0.1, 0.1),
    "10% more eosin": (0, 0.1, 0),
    "30% more eosin": (0, 0.3, 0),
}


def rings(test: DriftTest, stream: list[Observation]) -> int | None:
    for observation in stream:
        test.observe(*observation)
        if test.rang_after:
            break
    return test.rang_after


def calm_run(seed: int) -> tuple[bool, bool]:
    """A new calibration with equal classes, and then unchanged patients among whom one class is the commonest."""
    random, classes = np.random.default_rng(seed), np.arange(CLASSES)

    def draw(groups: np.ndarray) -> list[Observation]:
        return list(zip(groups.tolist(), random.normal(groups).round(2).tolist(), strict=True))

    def stream(count: int) -> list[Observation]:
        return draw(random.choice(classes, count, p=[0.7, 0.15, 0.1, 0.05]))

    calibration, audited = draw(classes.repeat(PATIENTS)), stream(AUDITED)
    by_inputs = rings(DriftTest(calibration, input_risk(), str(seed)), stream(PREDICTIONS))
    by_outcomes = [
        rings(DriftTest(calibration, outcome_risk(CLASSES), f"{seed}.{label}"), [o for o in audited if o[0] == label])
        for label in classes
    ]
    return bool(by_inputs), any(by_outcomes)


def false_alarms() -> dict[str, object]:
    with ProcessPoolExecutor() as pool:
        rang = np.array(list(pool.map(calm_run, range(RUNS))))
    shares = {"without labels": rang[:, 0], "on outcomes": rang[:, 1], "any": rang.any(axis=1)}
    return {"runs": RUNS, **{name: f"{each.mean():.1%}" for name, each in shares.items()}}


def delays(model: str, data: Path) -> Iterator[dict[str, object]]:
    """Over 200 orders of the test patients, with one random image of each."""
    pipeline, test = Pipeline(Bundle.open(Path("models", model))), TestSet.read(data / model / "test.zip")
    evidence = Evidence.from_bytes((pipeline.bundle.path / REFERENCE_FILE).read_bytes())
    engine, outputs = pipeline.match(evidence)
    judge, runner = Judge(evidence, outputs, pipeline.tuning.scope), pipeline.runner(engine)
    patients = np.unique(test.patients or range(len(test.images)), return_inverse=True)[1]
    for name, growth in STAINS.items():

        def observe(content: bytes, growth: tuple[float, ...] = growth) -> Observation:
            light = np.asarray(Image.open(io.BytesIO(content)).convert("RGB")) / 255
            image = Image.fromarray(np.rint(255 * light ** (1 + np.array(growth))).astype(np.uint8))
            [(logits, distances)] = runner.read([prepare_decoded(image, pipeline.bundle.config.preprocessing).pixels])
            return int(logits.argmax()), float(judge.strangeness(logits[None], distances[None])[0])

        observations, waits = list(map_ahead(observe, test.images, runner.groups_in_flight)), []
        for seed in range(200):
            order = np.random.default_rng(seed).permutation(len(patients))
            firsts = order[np.sort(np.unique(patients[order], return_index=True)[1])]
            drift = DriftTest(judge.input_observations(), input_risk(), str(seed))
            waits.append(rings(drift, [observations[row] for row in firsts]))
        rang = [wait for wait in waits if wait]
        row = {"model": model, "stain": name, "patients": len(firsts), "rang": f"{len(rang) / len(waits):.0%}"}
        yield row | {"median delay, in patients": int(np.median(rang)) if len(rang) > len(waits) / 2 else "-"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    data = parser.parse_args().data
    publish(
        "drift", {"False alarms": [false_alarms()], "Delay": [row for model in MODELS for row in delays(model, data)]}
    )


if __name__ == "__main__":
    main()
