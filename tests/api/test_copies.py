"""Flipped, turned, resized and recompressed copies, in a calibration's upload."""

import shutil

import numpy as np
import pytest
from PIL import Image

from coverset.images import open_labelled, prepare
from coverset.model.training_hashes import TrainingHashes
from tests.conftest import ROOT
from tests.support.data import CONFIG, TRAINING_SEEDS, altered, by_image, by_patient, changed, png

pytestmark = pytest.mark.sqlite
COPY = "This is a flipped, turned, resized or recompressed copy of an image that the model was {} on."
TRAINED = COPY.format("trained or validated")
MIRROR = Image.Transpose.FLIP_LEFT_RIGHT


def faults(job):
    assert job["status"] == "failed", job
    return {fault["file"]: fault["problem"] for fault in job["error"]["faults"]}


def turned(image):
    return {f"neutrophil/new/{turn.name}.png": altered(image, turn) for turn in Image.Transpose}


def test_copies_of_training_images_are_refused(client):
    first, second, third, fourth = (png(seed) for seed in TRAINING_SEEDS[:4])
    copies = turned(first) | {
        "neutrophil/new/recompressed.jpg": altered(second, kind="JPEG", quality=50),
        "neutrophil/new/larger.png": altered(third, scale=3),
        "neutrophil/new/everything.webp": altered(fourth, Image.Transpose.ROTATE_270, 1.5, "WEBP"),
    }

    assert faults(client.run_job(by_patient() | copies)) == dict.fromkeys(copies, TRAINED)


def test_copies_of_tuning_images_are_refused(home, tuned, client):
    (home / "models" / "tiny" / "seen.json").unlink()
    copies = {"neutrophil/new/copy.jpg": altered(png(TRAINING_SEEDS[0]), MIRROR, kind="JPEG")}

    assert faults(client.run_job(by_patient() | copies)) == dict.fromkeys(copies, COPY.format("tuned"))


@pytest.mark.parametrize(("removed", "problem"), [([], TRAINED), (["seen.json"], COPY.format("tuned"))])
def test_a_bundle_without_signatures_refuses_lossless_turns(serve, home, removed, problem):
    fixture = ROOT / "tests" / "fixtures" / "format-1"
    shutil.copytree(fixture / "models", home / "old", ignore=shutil.ignore_patterns(*removed))
    copies = turned((fixture / "seen.png").read_bytes())

    assert faults(serve(models=home / "old").run_job(by_patient(2) | copies)) == dict.fromkeys(copies, problem)


def test_a_blank_tile_is_refused_only_as_a_lossless_turn(home, client):
    blank, other = (changed(png(seed), lambda pixels: 240 + pixels / 128) for seed in (700, 701))
    prepared = prepare(blank, CONFIG.preprocessing)
    TrainingHashes.of([prepared.digest], None, np.stack([prepared.signature])).save(home / "models" / "tiny")
    files = by_patient() | turned(blank) | {"neutrophil/new/other.png": other}

    assert faults(client.run_job(files)) == dict.fromkeys(turned(blank), TRAINED)


def test_an_augmented_upload_counts_each_image_once(client):
    originals = by_image()
    mirrored = {f"{name}.mirrored.png": altered(image, MIRROR) for name, image in originals.items()}
    saved = {f"{name}.jpg": altered(image, Image.Transpose.ROTATE_90, kind="JPEG") for name, image in originals.items()}

    calibration = client.calibrate(originals | mirrored | saved, unit="image")

    assert (calibration["images"], calibration["duplicates"]) == (60, 120)


def test_mirrored_training_tiles_of_a_reference_model_are_refused(serve, shared_data):
    client = serve(reference_models=True)
    client.model = "/v1/models/breast-idc"
    with open_labelled(shared_data / "breast-idc" / "train.zip") as labelled:
        copies = {
            f"{labelled.classes[image.label]}/{image.patient}/{number}.png": altered(image.file.read(), MIRROR)
            for number, image in enumerate(labelled.images[::4])
        }

    assert faults(client.run_job(copies)) == dict.fromkeys(copies, TRAINED)
