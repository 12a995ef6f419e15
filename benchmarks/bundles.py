"""Makes the full-depth DeiT-Ti and DeiT-S bundles that the serving benchmarks use, at 224 px, on the blood cells.

Each also gets a twin in int8 without token merging. What already exists is kept.
"""

import argparse
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

from coverset.inference.cpu.planning import token_schedules
from coverset.inference.cpu.vit import read_vit
from coverset.model.bundle import CALIBRATION_FILE, TUNING_FILE, Bundle
from coverset.model.tuning import Tuning

FOLDER = Path("build/benchmarks/models")
RECIPES = {
    "deit-tiny": ["--epochs", "3"],
    "deit-small": ["--architecture", "small", "--epochs", "2", "--learning-rate", "3e-4"],
}


def coverset(*arguments: object) -> None:
    variables = {"COVERSET_MODELS": str(FOLDER), "COVERSET_STORE": str(FOLDER.with_name("store"))}
    subprocess.run([sys.executable, "-m", "coverset", *map(str, arguments)], env=os.environ | variables, check=True)


def unmerged(bundle: Bundle) -> Tuning:
    tuning = Tuning.of(bundle)
    assert tuning.plan is not None
    return replace(tuning, plan=replace(tuning.plan, tokens=next(token_schedules(read_vit(bundle)))))


def add_twin(path: Path, calibration: Path) -> None:
    """The twin is only timed, so a few images calibrate it."""
    twin, few = shutil.copytree(path, FOLDER / f"{path.name}-unmerged"), FOLDER.with_name("few.zip")
    (twin / TUNING_FILE).write_bytes(unmerged(Bundle.open(twin)).to_bytes(Bundle.open(twin)))
    with zipfile.ZipFile(calibration) as source, zipfile.ZipFile(few, "w") as target:
        for name in source.namelist()[::7]:
            target.writestr(name, source.read(name))
    coverset("calibrate", few, "--model", twin.name, "--unit", "image", "--reference")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RECIPES))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    training, calibration = (options.data / "blood-cells" / name for name in ("train.zip", "calibration.zip"))
    for name in options.names:
        if not (path := FOLDER / name).exists():
            coverset("train", training, "--name", name, "--patch-share", 0.2, "--validation-share", 0.1, *RECIPES[name])
        if not (path / TUNING_FILE).exists():
            coverset("tune", training, "--model", name, "--validation-share", 0.1)
        if not (path / CALIBRATION_FILE).exists():
            coverset("calibrate", calibration, "--model", name, "--unit", "image", "--reference")
        if not path.with_name(f"{name}-unmerged").exists():
            add_twin(path, calibration)


if __name__ == "__main__":
    main()
