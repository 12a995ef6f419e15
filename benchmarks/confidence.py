"""Checks `confidence`: CovGap on blood-cells against its beta-binomial band, and simulated patients."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.special import logit, ndtr

from benchmarks.result_tables import publish
from coverset.conformal import calibrate, metrics
from coverset.conformal.arrays import Floats, Indices
from coverset.service.evaluation import score_path

SPLITS = 10_000
RUNS = 4000
CALIBRATION_SHARE = 150 / 210


def gap_band(sizes: list[tuple[int, int]], coverage: float, confidence: float | None) -> Floats:
    """Where the mean CovGap of a correct method falls 99% of the time, by drawing from each class's beta-binomial."""
    random, gaps = np.random.default_rng(0), np.zeros(2000)
    for calibrating, testing in sizes:
        chances = metrics.covered_distribution(calibrating, testing, coverage, confidence)
        shortfalls = 100 * np.maximum(coverage - np.arange(testing + 1) / testing, 0)
        gaps += random.multinomial(SPLITS, chances / chances.sum(), len(gaps)) @ shortfalls / SPLITS
    return np.quantile(gaps / len(sizes), [0.005, 0.995])


def gap_rows(logits: Floats, labels: Indices) -> Iterator[dict[str, object]]:
    """Every split takes the same number from each class, so that the band is exact."""
    members = [np.flatnonzero(labels == label) for label in range(logits.shape[1])]
    counts = [round(CALIBRATION_SHARE * len(rows)) for rows in members]
    sizes = [(count, len(rows) - count) for rows, count in zip(members, counts, strict=True)]
    for coverage in (0.9, 0.95):
        plain = 0.0
        for confidence in (None, 0.95):
            random, measured = np.random.default_rng(0), []
            for _ in range(SPLITS):
                used = np.zeros(len(labels), dtype=bool)
                for rows, count in zip(members, counts, strict=True):
                    used[random.permutation(rows)[:count]] = True
                in_set = calibrate(logits[used], labels[used]).predict_sets(logits[~used], coverage, confidence)
                gap = metrics.coverage_gap(metrics.class_coverage(in_set, labels[~used]), coverage)
                measured.append((gap, in_set.sum(axis=1).mean()))
            gap, size = np.mean(measured, axis=0)
            plain = gap if confidence is None else plain
            low, high = gap_band(sizes, coverage, confidence)
            yield {
                "asked": f"{coverage:.0%}",
                "confidence": confidence or "none",
                "CovGap": f"{gap:.3f}",
                "99% band": f"{low:.3f} to {high:.3f}",
                "in the band": "yes" if low <= gap <= high else "NO",
                "share of plain CovGap": f"{gap / plain:.2f}",
                "set size": f"{size:.2f}",
            }


def simulate(patients: int, most_images: int, correlation: float, by_patient: bool, confidence: float | None) -> Floats:
    """Each run's true coverage at 90% and its stated lower bound. Any one image's logit is standard normal."""
    random, found = np.random.default_rng(0), []
    for _ in range(RUNS):
        ids = np.repeat(range(patients), random.integers(1, most_images + 1, patients))
        shared, own = random.normal(size=patients)[ids], random.normal(size=len(ids))
        z = correlation**0.5 * shared + (1 - correlation) ** 0.5 * own
        calibration = calibrate(np.column_stack([z, 0 * z]), 0 * ids, ids if by_patient else None)
        guarantee = calibration.rule(0.9, confidence).guarantees[0]
        found.append((ndtr(-logit(guarantee.threshold or 0)), guarantee.lower_bound))
    return np.array(found).T


def simulation_rows() -> Iterator[dict[str, object]]:
    for patients, most_images, correlation, by_patient, confidence in (
        (100, 1, 0.0, False, None),
        (100, 1, 0.0, False, 0.95),
        (15, 40, 0.8, False, None),
        (15, 40, 0.8, True, None),
        (100, 40, 0.8, False, 0.95),
        (100, 40, 0.8, True, 0.95),
        (100, 40, 1.0, True, 0.95),
    ):
        coverage, bound = simulate(patients, most_images, correlation, by_patient, confidence)
        yield {
            "patients": patients,
            "images each": f"1 to {most_images}, correlation {correlation}" if most_images > 1 else 1,
            "calibrated by": "patient" if by_patient else "image",
            "confidence": confidence or "none",
            "mean coverage": f"{coverage.mean():.1%}",
            "runs that reach 90%": f"{(coverage >= 0.9).mean():.1%}",
            "runs that reach their lower bound": f"{(coverage >= bound).mean():.1%}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--model", default="blood-cells")
    options = parser.parse_args()
    parts = [
        score_path(options.model, options.data / "blood-cells" / f"{name}.zip", None, "image", lambda done, total: None)
        for name in ("calibration", "test")
    ]
    logits, labels = np.concatenate([part.logits for part in parts]), np.concatenate([part.labels for part in parts])
    tables = {
        f"CovGap on blood-cells, {SPLITS:,} splits": list(gap_rows(logits, labels)),
        f"Simulated patients at 90%, {RUNS:,} runs": list(simulation_rows()),
    }
    publish("confidence", tables)


if __name__ == "__main__":
    main()
