"""Rebuilds the tables of both source papers, beside their published figures."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Literal

from benchmarks.paper_models import held_out_outputs
from benchmarks.result_tables import publish
from coverset.evaluation import Outputs, Result, evaluate, read_outputs

SPLITS = 200
COVERAGES = (0.9, 0.95, 0.99)
UNITS: tuple[Literal["image", "patient"], ...] = ("image", "patient")

# Narendra et al.: CovGap, marginal / classwise, at each coverage.
NARENDRA: dict[Literal["cric", "breakhis"], tuple[str, ...]] = {
    "cric": ("4.59 / 0.0", "2.44 / 0.0", "1.09 / 0.79"),
    "breakhis": ("4.44 / 0.0", "1.82 / 0.0", "1.30 / 0.66"),
}

# Derhacobian et al.: APS / CCAPS at 90%. The MNIST files have too few rows for the paper's 10,000.
DERHACOBIAN = (
    ("mnist-forest", 5000, ".90 / .96", ".79 / .90", "1.49 / 2.12"),
    ("mnist-mlp", 5000, ".90 / .92", ".87 / .89", "0.89 / 0.98"),
    ("cifar10-forest", 10000, ".90 / .93", ".85 / .90", "5.43 / 6.27"),
    ("cifar10-mlp", 10000, ".90 / .94", ".85 / .90", "4.94 / 6.68"),
    ("cifar10-mlp", 5000, ".91 / .93", ".86 / .90", "5.28 / 5.5"),
    ("cifar10-mlp", 2500, ".90 / .94", ".85 / .90", "4.26 / 5.00"),
    ("cifar10-mlp", 1000, ".90 / .92", ".80 / .89", "4.33 / 4.99"),
    ("cifar10-longtail-forest", 10000, ".90 / .99", ".29 / .90", "5.31 / 9.65"),
    ("cifar10-cnn", 5000, "-", "-", "-"),
)


def class_conditional_rows(data: Path, cache: Path) -> Iterator[dict[str, object]]:
    for dataset, unit in product(NARENDRA, UNITS):
        outputs = read_outputs(held_out_outputs(data, dataset, unit, cache))
        if unit == "image":
            outputs = replace(outputs, patients=None)
        for coverage, published in zip(COVERAGES, NARENDRA[dataset], strict=True):
            found = evaluate(
                outputs, methods=["marginal", "classwise"], coverages=[coverage], add_likeliest=False, splits=SPLITS
            )
            marginal, classwise = found.results
            forced = sum(each.always_included for each in classwise.classes)
            yield {
                "data": f"{dataset}, {found.patients:,} {unit}s, {found.accuracy:.0%} accurate",
                "asked": f"{coverage:.0%}",
                "published CovGap": published if unit == "image" else "-",
                "CovGap": f"{marginal.covgap.mean:.2f} / {classwise.covgap.mean:.2f}",
                "worst class": f"{marginal.worst_coverage:.1%} / {classwise.worst_coverage:.1%}",
                "set size": f"{marginal.set_size.mean:.2f} / {classwise.set_size.mean:.2f}",
                "classes in every set": f"{forced:.1f} of {len(outputs.classes)}",
            }


def _at_90(outputs: Outputs, size: int, setting: Literal["aps", "ccaps", "default"], gamma: int = 0) -> Result:
    return evaluate(
        outputs,
        methods=["marginal" if setting == "aps" else "ccaps" if setting == "ccaps" else "classwise"],
        scores=["lac" if setting == "default" else "aps"],
        coverages=[0.9],
        exclude_hardest=gamma,
        add_likeliest=False,
        calibration_share=size / len(outputs.labels),
        splits=SPLITS,
    ).results[0]


def ccaps_rows(data: Path) -> Iterator[dict[str, object]]:
    for name, size, coverage, worst, set_size in DERHACOBIAN:
        outputs = read_outputs(data / "scores" / f"{name}.npz")
        aps, ccaps, default = (_at_90(outputs, size, setting) for setting in ("aps", "ccaps", "default"))
        yield {
            "outputs": name,
            "calibration": f"{size:,}",
            "coverage": f"{aps.coverage.mean:.2f} / {ccaps.coverage.mean:.2f}",
            "(published)": coverage,
            "worst class": f"{aps.worst_coverage:.2f} / {ccaps.worst_coverage:.2f}",
            "(published worst)": worst,
            "set size": f"{aps.set_size.mean:.2f} / {ccaps.set_size.mean:.2f}",
            "(published size)": set_size,
            "classwise lac: worst, size": f"{default.worst_coverage:.2f}, {default.set_size.mean:.2f}",
        }


def gamma_rows(data: Path) -> Iterator[dict[str, object]]:
    files = {name: read_outputs(data / "scores" / f"{name}.npz") for name in ("cifar10-mlp", "cifar10-longtail-forest")}
    for gamma in range(10):
        row: dict[str, object] = {"gamma": gamma}
        for name, outputs in files.items():
            result = _at_90(outputs, 10000, "ccaps", gamma)
            row[f"{name}: coverage, worst, size"] = (
                f"{result.coverage.mean:.2f}, {result.worst_coverage:.2f}, {result.set_size.mean:.2f}"
            )
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--cache", type=Path, default=Path("build/benchmarks"), help="where the DeiT outputs are kept")
    options = parser.parse_args()
    tables = {
        "Narendra et al.: marginal / classwise, lac": list(class_conditional_rows(options.data, options.cache)),
        "Derhacobian et al.: APS / CCAPS at 90%": list(ccaps_rows(options.data)),
        "CCAPS at 90%, leaving out the gamma hardest classes": list(gamma_rows(options.data)),
    }
    publish("papers", tables)


if __name__ == "__main__":
    main()
