"""The reference models with classwise LAC, against the first paper's recipe with CCAPS.

    python -m benchmarks.recipes [DATA]

Trains the paper's recipe on each `train.zip` unless the cache has it, which takes half an hour on one core.
Thresholds come from `calibration.zip`, and the figures from `test.zip`.
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.paper_models import outputs_on
from benchmarks.result_tables import publish
from coverset.conformal import Method, Score, calibrate
from coverset.conformal.metrics import class_coverage
from coverset.model.bundle import Bundle
from coverset.training.recipe import PRESETS
from coverset.training.trainer import train

ROOT = Path(__file__).parent.parent
CACHE = ROOT / "build" / "benchmarks"
BASELINE_INPUT_SIZES = {"blood-cells": 128, "breast-idc": 96}
COVERAGES = (0.9, 0.95)
RESPLITS = 200
RULES: dict[str, tuple[Method, Score]] = {"classwise LAC": ("classwise", "lac"), "CCAPS": ("ccaps", "aps")}

Outputs = dict[str, np.ndarray]


def baseline(data: Path, dataset: str) -> Bundle:
    """The paper's recipe on one fold. It holds nothing out, since the other two archives play that part."""
    path = CACHE / f"{dataset}-paper"
    if not path.exists():
        size = BASELINE_INPUT_SIZES[dataset]
        recipe = replace(PRESETS["paper"], input_size=size, folds=1, patience=3, held_out_share=0.0)
        train(data / dataset / "train.zip", path, recipe)
    return Bundle.open(path)


def measure(calibrating: Outputs, test: Outputs, rule: str, coverage: float) -> np.ndarray:
    """The set size, the shares of ambiguous and empty sets, then each class's coverage. Each patient counts once."""
    method, score = RULES[rule]
    calibration = calibrate(
        calibrating["logits"], calibrating["labels"], calibrating["patients"], method, score, seed=0
    )
    in_set = calibration.predict_sets(test["logits"], coverage)
    sizes = in_set.sum(axis=1)
    _, patient, images = np.unique(test["patients"], return_inverse=True, return_counts=True)
    means = np.average([sizes, sizes > 1, sizes == 0], axis=1, weights=1 / images[patient])
    return np.concatenate([means, class_coverage(in_set, test["labels"], test["patients"])])


def resplit(calibrating: Outputs, test: Outputs, seed: int) -> tuple[Outputs, Outputs]:
    """Pool the two archives and divide their patients afresh, in the same proportion."""
    pooled = {key: np.concatenate([calibrating[key], test[key]]) for key in ("logits", "labels")}
    pooled["patients"] = np.concatenate([np.char.add("c", calibrating["patients"]), np.char.add("t", test["patients"])])
    shuffled = np.random.default_rng(seed).permutation(np.unique(pooled["patients"]))
    tested = np.isin(pooled["patients"], shuffled[: len(np.unique(test["patients"]))])
    first, second = ({key: values[side] for key, values in pooled.items()} for side in (~tested, tested))
    return first, second


def rows_for(title: str, bundle: Bundle, folder: Path) -> dict[str, list[dict[str, object]]]:
    calibrating, test = (outputs_on(bundle, folder / f"{part}.zip") for part in ("calibration", "test"))
    model: dict[str, object] = {"data": folder.name, "model": title}
    accuracies = {
        name: f"{np.mean(outputs['logits'].argmax(axis=1) == outputs['labels']):.1%}"
        for name, outputs in {"test.zip": test, "calibration.zip": calibrating}.items()
    }
    tables = {"Accuracy": [{**model, "input size": bundle.config.preprocessing.height, **accuracies}]}
    divisions = {
        "Sets on test.zip": [(calibrating, test)],
        f"Sets over {RESPLITS} fresh splits": [resplit(calibrating, test, seed) for seed in range(RESPLITS)],
    }
    for (name, splits), coverage, rule in product(divisions.items(), COVERAGES, RULES):
        size, ambiguous, empty, *covered = np.nanmean([measure(a, b, rule, coverage) for a, b in splits], axis=0)
        shares = {"ambiguous": f"{ambiguous:.1%}", "empty": f"{empty:.1%}", "worst class": f"{min(covered):.1%}"}
        row = {**model, "asked": f"{coverage:.0%}", "method": rule, "set size": f"{size:.3f}", **shares}
        tables.setdefault(name, []).append(row)
    return tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    data = parser.parse_args().data
    tables: dict[str, list[dict[str, object]]] = {}
    for dataset in BASELINE_INPUT_SIZES:
        bundles = {"reference": Bundle.open(ROOT / "models" / dataset), "paper's recipe": baseline(data, dataset)}
        for title, bundle in bundles.items():
            for name, rows in rows_for(title, bundle, data / dataset).items():
                tables.setdefault(name, []).extend(rows)
    publish("recipes", tables)


if __name__ == "__main__":
    main()
