import json
import random
from dataclasses import replace

import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

from coverset.training.recipe import PRESETS

COLOURS = {"carcinoma": (110, 50, 150), "normal": (235, 170, 200)}


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """Makes a small timm folder with random weights, to stand in for a download."""

    def make(architecture="deit_tiny_patch16_224", **model_args):
        if architecture.startswith("deit"):
            model_args = {"depth": 2, "embed_dim": 24, "img_size": 64, **model_args}
        folder = tmp_path_factory.mktemp("pretrained")
        torch.manual_seed(0)
        model = timm.create_model(architecture, **model_args)
        safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
        config = {"architecture": architecture, "model_args": model_args, "pretrained_cfg": model.pretrained_cfg}
        (folder / "config.json").write_text(json.dumps(config))
        return str(folder)

    return make


@pytest.fixture(scope="session")
def recipe(pretrained):
    source = pretrained()

    def make(preset="default", **changes):
        quick = {"architectures": (source,), "input_size": 32, "epochs": 3, "batch_size": 8, "learning_rate": 3e-3}
        return replace(PRESETS[preset], **quick | {"precision": "fp32"} | changes)

    return make


@pytest.fixture
def data(tmp_path):
    """Ten patients, each with one purple image of carcinoma and three pink ones of normal tissue."""
    chance = random.Random(0)
    for patient in range(10):
        for index, label in enumerate(["carcinoma", "normal", "normal", "normal"]):
            noise = Image.frombytes("RGB", (40, 40), chance.randbytes(40 * 40 * 3))
            path = tmp_path / "data" / label / f"patient-{patient}" / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.blend(Image.new("RGB", (40, 40), COLOURS[label]), noise, 0.2).save(path)
    return tmp_path / "data"
