"""Makes the full-depth bundles that the serving benchmarks use, at 224 px, on the blood cells. What exists is kept."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from coverset.model.bundle import CALIBRATION_FILE

FOLDER = Path("build/benchmarks/models")
_BASE = "deit-small-backbone"
RECIPES = {
    "deit-tiny": "train --epochs 4 --validation-share 0.15",
    "deit-small": "train --architecture small --epochs 3 --learning-rate 3e-4 --validation-share 0.15",
    "deit-small-head-only": "train --architecture small --recipe head-only",
    "deit-small-adapted": f"adapt --base {_BASE} --unit image",
}


def coverset(*arguments: object) -> None:
    variables = {"COVERSET_MODELS": str(FOLDER), "COVERSET_STORE": str(FOLDER.with_name("store"))}
    subprocess.run([sys.executable, "-m", "coverset", *map(str, arguments)], env=os.environ | variables, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RECIPES))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    cells = options.data / "blood-cells"
    for name in options.names:
        if _BASE in RECIPES[name] and not (FOLDER / _BASE).exists():
            coverset("import", "deit_small_patch16_224.fb_in1k", "--backbone", "--name", _BASE)
        if not (FOLDER / name).exists():
            coverset(*RECIPES[name].split(), cells / "train.zip", "--name", name)
        if not (FOLDER / name / CALIBRATION_FILE).exists():
            coverset("calibrate", cells / "calibration.zip", "--model", name, "--unit", "image", "--reference")


if __name__ == "__main__":
    main()
