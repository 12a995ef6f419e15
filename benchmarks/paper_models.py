"""DeiT's outputs on held-out CRIC and BreakHis images, from which the papers' tables are built."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import torch

from coverset.images import LabelledScan, open_files, read_labelled
from coverset.model.bundle import Bundle
from coverset.model.network import load_network
from coverset.training.recipe import PRESETS
from coverset.training.trainer import train

ARCHIVES = {"cric": "cric/cells.zip", "breakhis": "breakhis/subset.zip"}
INPUT_SIZES = {"cric": 128, "breakhis": 224}


def held_out_outputs(
    data: Path, dataset: Literal["cric", "breakhis"], split: Literal["image", "patient"], cache: Path
) -> Path:
    """Fit DeiT-Ti's head on 70% of a data set, and return an NPZ of its outputs on the other 30%.

    The loss is unweighted, as in the paper's recipe.
    """
    path = cache / f"{dataset}-by-{split}.npz"
    if not path.exists():
        recipe = replace(
            PRESETS["head-only"],
            input_size=INPUT_SIZES[dataset],
            held_out_share=0.3,
            by_patient=split == "patient",
            balance=False,
        )
        with TemporaryDirectory() as scratch:
            model, held_out = Path(scratch, "model"), Path(scratch, "held-out.zip")
            train(data / ARCHIVES[dataset], model, recipe, held_out=held_out)
            cache.mkdir(parents=True, exist_ok=True)
            np.savez(path, allow_pickle=False, **outputs_on(Bundle.open(model), held_out))
    return path


def outputs_on(bundle: Bundle, archive: Path) -> dict[str, np.ndarray]:
    """A model's `logits` for labelled images, with `labels`, `patients` and `classes`."""
    network = load_network(bundle)
    with open_files(archive) as files:
        labelled = read_labelled(files, classes=bundle.config.classes)
        images, prepared = zip(*LabelledScan(labelled, bundle.config.preprocessing), strict=True)
    with torch.inference_mode():
        batches = torch.from_numpy(np.stack([each.pixels for each in prepared])).split(16)
        logits = torch.cat([network(batch) for batch in batches])
    return {
        "logits": logits.numpy(),
        "labels": np.array([image.label for image in images]),
        "patients": np.array([image.patient or f"image-{index}" for index, image in enumerate(images)]),
        "classes": np.array(bundle.config.classes),
    }
