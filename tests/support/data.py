"""Drawn images, archives of them, and a tiny model that has learnt them."""

import io
import zipfile
from functools import cache

import numpy as np
from PIL import Image

from coverset.images import Limits, Preprocessing, draw, prepare
from coverset.model.bundle import ModelConfig
from coverset.model.training_hashes import TrainingHashes

CLASSES = ("neutrophil", "lymphocyte", "eosinophil")
TRAINING_SEEDS = range(900, 940)
CONFIG = ModelConfig(
    architecture="deit_tiny_patch16_224",
    classes=CLASSES,
    preprocessing=Preprocessing(32, 32),
    mean=(0.7, 0.7, 0.7),
    std=(0.2, 0.2, 0.2),
    model_args={"img_size": 32, "patch_size": 8, "embed_dim": 48, "depth": 2},
)


@cache
def png(seed, kind=0):
    draw(seed, kind, 144).crop((48, 48, 96, 96)).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def zipped(files):
    with zipfile.ZipFile(encoded := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return encoded.getvalue()


def by_patient(patients=20, first=0):
    return {
        f"{label}/patient-{seed}/cell-{seed}.png": png(seed, kind)
        for kind, label in enumerate(CLASSES)
        for seed in range(first, first + patients)
    }


def by_image(images=20):
    return {f"{label}/{seed}.png": png(seed, kind) for kind, label in enumerate(CLASSES) for seed in range(images)}


def train_tiny_bundle(path):
    import timm
    import torch

    from coverset.model.network import Network
    from coverset.model.saving import save_bundle

    torch.manual_seed(0)
    images = [prepare(png(seed, kind), CONFIG.preprocessing) for kind in range(3) for seed in TRAINING_SEEDS]
    pixels = torch.from_numpy(np.stack([image.pixels for image in images]))
    labels = torch.arange(3).repeat_interleave(len(TRAINING_SEEDS))
    network = Network(timm.create_model(CONFIG.architecture, num_classes=3, **CONFIG.model_args), CONFIG)
    optimiser = torch.optim.Adam(network.parameters())
    for step in range(150):
        optimiser.param_groups[0]["lr"] = 3e-3 * min((step + 1) / 20, 1 - step / 150)
        optimiser.zero_grad()
        rows = torch.randperm(len(labels))[:24]
        turned = pixels[rows].rot90(step, (1, 2))
        torch.nn.functional.cross_entropy(network(turned), labels[rows], label_smoothing=0.05).backward()
        optimiser.step()
    seen = TrainingHashes.of(
        [image.digest for image in images], ["trained-on"], np.stack([image.signature for image in images])
    )
    save_bundle(path, CONFIG, network.model.state_dict(), hashes=seen, card="A model for tests.\n", half=True)


def tune_tiny_bundle(path):
    from coverset.training.tuning import tune_on

    samples = {f"{label}/{seed}.png": png(seed, kind) for kind, label in enumerate(CLASSES) for seed in TRAINING_SEEDS}
    (archive := path.with_suffix(".zip")).write_bytes(zipped(samples))
    tune_on(path, archive, None, Limits(), lambda *progress: None)
    return path / "tuning.npz"


def altered(image, turn=None, scale=1, kind="PNG", **options):
    """A copy that was turned by one of Image.Transpose, resized, and saved in another format."""
    copy = Image.open(io.BytesIO(image)).convert("RGB")
    copy = copy if turn is None else copy.transpose(turn)
    copy.resize((round(copy.width * scale), round(copy.height * scale))).save(encoded := io.BytesIO(), kind, **options)
    return encoded.getvalue()


def changed(image, change):
    """A PNG with `change` applied to its pixels."""
    pixels = change(np.asarray(Image.open(io.BytesIO(image)), dtype=np.float64))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()
