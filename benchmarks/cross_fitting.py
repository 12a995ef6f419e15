"""Whether a cross-fitted calibration keeps its level, on simulated patients whose images are alike.

The heads, their choices and the thresholds are the product's own. Coverage is that of the textbook sets, without the
likeliest class that the service adds.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np

from benchmarks.result_tables import publish
from coverset.conformal import calibrate
from coverset.conformal.metrics import class_coverage
from coverset.training.head_fitting import fit_head

WIDTH, NEW_PATIENTS, LEVELS = 48, 300, (0.9, 0.95)
PATIENTS = (10, 19, 40, 200)
# The classes, how far apart they lie, the most images a patient has, and the patient's share of the variance.
WORLDS = {
    "no signal": (2, 0.0, 8, 0.5),
    "weak, one image each": (2, 1.0, 1, 0.0),
    "weak": (3, 1.5, 8, 0.5),
    "weak, images nearly identical": (2, 1.5, 8, 0.95),
    "strong": (3, 4.0, 8, 0.5),
}


def run(seed: int, world: str, patients: int) -> np.ndarray:
    """Each level's coverage of each class. Two kinds of embedding compete, of which one is noisier."""
    (classes, distance, most_images, alike), random = WORLDS[world], np.random.default_rng(seed)
    mixing = random.normal(size=(WIDTH, WIDTH)) * np.geomspace(1, 0.1, WIDTH)

    def draw(count: int) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        owners = random.permutation(
            np.arange(classes * count).repeat(random.integers(1, most_images + 1, classes * count))
        )
        own, shared = random.normal(size=(len(owners), WIDTH)), random.normal(size=(classes * count, WIDTH))
        images = (
            distance * np.eye(classes, WIDTH)[owners % classes] + alike**0.5 * shared[owners] + (1 - alike) ** 0.5 * own
        )
        views = (images[:, None] + noise * random.normal(size=(len(owners), 2, WIDTH)) for noise in (0.2, 0.5))
        return [(each @ mixing).astype(np.float32) for each in views], owners % classes, owners

    (known, labels, owners), (new, new_labels, new_owners) = draw(patients), draw(NEW_PATIENTS)
    fitted = fit_head([each.__getitem__ for each in known], labels, owners, classes)
    calibration, logits = calibrate(fitted.logits[:, 0], labels, owners), fitted.head.logits(new[fitted.choice][:, 0])
    return np.array(
        [class_coverage(calibration.predict_sets(logits, level), new_labels, new_owners) for level in LEVELS]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs, rows = parser.parse_args().runs, []
    with ProcessPoolExecutor() as pool:
        for world, patients in product(WORLDS, PATIENTS):
            # The classes are alike, so their mean is each one's coverage, with less noise.
            covered = np.array(
                [*pool.map(partial(run, world=world, patients=patients), range(runs), chunksize=10)]
            ).mean(axis=2)
            found = zip(LEVELS, 100 * covered.mean(axis=0), 100 * covered.std(axis=0) / runs**0.5, strict=True)
            rows.append({"classes": world, "patients a class": patients})
            rows[-1] |= {f"at {level:.0%}": f"{mean:.1f} ± {error:.1f}" for level, mean, error in found}
    publish("cross_fitting", {f"Mean coverage and its standard error, over {runs} runs": rows})


if __name__ == "__main__":
    main()
