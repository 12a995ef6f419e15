import shutil

import pytest
from PIL import Image

from coverset.images import LabelledImage, Limits, open_labelled, prepare
from coverset.model.bundle import Bundle
from coverset.model.importing import ImportOptions, import_bundle
from coverset.model.overlap import OverlapCheck
from coverset.model.training_hashes import TrainingHashes
from coverset.model.tuning import Tuning
from coverset.training import tuner
from coverset.training.trainer import train
from tests.images.encoding import file
from tests.support.data import TRAINING_SEEDS, altered, png, tune_tiny_bundle

TURN = Image.Transpose.ROTATE_90


def problems(model, files):
    bundle = Bundle.open(model)
    sizing = bundle.config.preprocessing
    check = OverlapCheck(TrainingHashes.load(model), Tuning.of(bundle).hashes, sizing, Limits())
    return [check.problem(LabelledImage(file("image", data), 0), prepare(data, sizing)) for data in files]


def test_copies_in_training_data_count_once_and_stay_refused_after_an_import(data, tmp_path, recipe):
    for path in list(data.rglob("*.png")):
        path.with_suffix(".webp").write_bytes(altered(path.read_bytes(), TURN, 2, "WEBP", quality=95))

    outcome = train(data, tmp_path / "model", recipe("head-only"))
    import_bundle(str(tmp_path / "model"), tmp_path / "imported", ImportOptions())

    assert "Repeated images were counted once: 40 left out." in outcome.notes
    for model in ("model", "imported"):
        found = problems(tmp_path / model, [path.read_bytes() for path in data.rglob("*.*")])
        assert sorted("copy of an image" in problem for problem in found) == [False] * 40 + [True] * 40


def test_held_out_images_are_no_copies_of_training_images(data, tmp_path, recipe):
    for path in list(data.rglob("*.png")):
        path.with_suffix(".bmp").write_bytes(altered(path.read_bytes(), TURN, kind="BMP"))
    by_image = recipe("head-only", by_patient=False, held_out_share=0.3)

    train(data, tmp_path / "model", by_image, held_out=tmp_path / "held-out.zip")

    with open_labelled(tmp_path / "held-out.zip") as spare:
        assert problems(tmp_path / "model", [image.file.read() for image in spare.images]) == [None] * 12


@pytest.mark.parametrize("turn", [None, TURN])
def test_tuning_records_even_the_samples_that_it_does_not_measure(tiny_bundle, tmp_path, monkeypatch, turn):
    monkeypatch.setattr(tuner, "MOST_SAMPLES", 40)
    model = shutil.copytree(tiny_bundle, tmp_path / "model", ignore=shutil.ignore_patterns("seen.*", "signatures.*"))
    tune_tiny_bundle(model)

    samples = [png(seed, kind) for seed in TRAINING_SEEDS for kind in range(3)]
    [problem] = set(problems(model, [altered(sample, turn, 2) if turn else sample for sample in samples]))

    assert problem.endswith("an image that the model was tuned on." if turn else "was tuned on this image.")
