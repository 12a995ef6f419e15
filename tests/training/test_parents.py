import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from coverset.catalog.folders import PACKAGED
from coverset.errors import InvalidInput
from coverset.model.bundle import CONFIG_FILE, HEAD_FILE, Bundle
from coverset.model.head import Head
from coverset.model.importing import ImportOptions, import_bundle
from coverset.model.overlap import overlap_notes
from coverset.model.training_hashes import TrainingHashes
from coverset.training.trainer import train
from tests.support.data import by_patient, zipped
from tests.support.foundation import MEAN, STAND_INS


@pytest.fixture
def later(tmp_path):
    """Other images, of other patients and classes."""
    (tmp_path / "later.zip").write_bytes(zipped(by_patient(6, first=100)))
    return tmp_path / "later.zip"


@pytest.fixture
def continued(recipe):
    return lambda parent, **changes: recipe(architectures=(str(parent),), input_size=None, epochs=1, **changes)


def test_a_model_keeps_its_parents_network_and_refuses_its_data(run, home, data, later, recipe):
    train(data, home / "models/first", recipe(epochs=1, depth=1, input_size=48, tile_microns=90, colour="srgb"))
    code, printed, _ = run("train", later, "--name", "second", "--architecture", "first", "--epochs", 1)
    first, second = (Bundle.open(home / "models" / name).config for name in ("first", "second"))
    old, new = (TrainingHashes.load(home / "models" / name) for name in ("first", "second"))

    assert (code, "started from 'first'" in printed) == (0, True)
    assert (replace(second, classes=first.classes), len(second.classes)) == (first, 3)
    assert (new.salt, new.images > old.images, new.patients > old.patients) == (old.salt, True, True)
    assert {each.tobytes() for each in new.signatures} > {each.tobytes() for each in old.signatures}
    assert overlap_notes(home / "models/second", has_patients=True) == []
    for name, label in zip(("carcinoma", "normal"), second.classes, strict=False):
        (data / name).rename(data / label)
    assert "trained or validated on this image" in " ".join(run("calibrate", data, "--model", "second")[2].split())


def test_a_reference_model_is_a_parent_whose_patients_are_unknown(tmp_path, data, continued):
    result = train(data, tmp_path / "model", continued(PACKAGED / "breast-idc", validation_share=0))
    hashes, parent = TrainingHashes.load(tmp_path / "model"), Bundle.open(PACKAGED / "breast-idc").config

    assert replace(result.config, classes=parent.classes) == parent
    assert (hashes.has_patient("patient-0"), hashes.checks_patients) == (True, False)
    assert hashes.images > TrainingHashes.load(PACKAGED / "breast-idc").images
    assert "its patients can't be checked" in result.notes[-1]
    assert "calibration's patients was not checked" in overlap_notes(tmp_path / "model", has_patients=True)[0]


@pytest.mark.parametrize("name", ["uni", "virchow2", "h-optimus"])
def test_a_backbone_is_a_parent_whose_data_are_unknown(tmp_path, data, continued, name):
    stand_in = STAND_INS[name]
    folder = stand_in.publish(tmp_path / "timm", stand_in.create())
    base = import_bundle(str(folder), tmp_path / "base", ImportOptions(backbone=True, model_args=stand_in.typed))
    result = train(data, tmp_path / "model", continued(tmp_path / "base"))

    assert (replace(result.config, classes=()), base.mean) == (base, MEAN)
    assert "can't be checked" in result.notes[-1]
    assert "base was imported" in overlap_notes(tmp_path / "model", has_patients=True)[0]


def test_training_from_a_timm_folder_loses_no_tensor(tmp_path, data, continued):
    uni = STAND_INS["uni"]
    folder = uni.publish(tmp_path / "timm", model := uni.create(), classifier="head")
    train(data, tmp_path / "model", replace(continued(folder, learning_rate=1e-9), input_size=64))
    saved = safetensors.torch.load(Bundle.open(tmp_path / "model").weights)

    torch.testing.assert_close(saved["blocks.2.ls2.gamma"].float(), model.blocks[2].ls2.gamma.data, atol=1e-3, rtol=0)
    with pytest.raises(InvalidInput, match="--model-arg qk_norm=True"):
        train(data, tmp_path / "other", continued(uni.publish(tmp_path / "normed", uni.create(qk_norm=True))))


def test_an_adapted_parents_head_is_dropped(tmp_path, tiny_bundle, data, continued):
    path = shutil.copytree(tiny_bundle, tmp_path / "adapted")
    config = Bundle.open(path).config
    (path / HEAD_FILE).write_bytes(Head(np.ones((2, 96), np.float32), np.zeros(2, np.float32)).to_bytes())
    (path / CONFIG_FILE).write_text(
        json.dumps(replace(config, classes=("a", "b"), base_classes=config.classes).to_json())
    )
    train(data, tmp_path / "model", continued(path))
    bundle = Bundle.open(tmp_path / "model")

    assert (bundle.head, bundle.config.network_classes) == (None, ("carcinoma", "normal"))


def test_the_same_data_again_are_pointed_out_and_patients_can_be_left_behind(tmp_path, data, recipe, continued):
    train(data, tmp_path / "first", recipe(epochs=1))
    result = train(data, tmp_path / "second", continued(tmp_path / "first"), hash_patients=False)

    assert "has seen 8 of the validation" in result.notes[-1]
    assert TrainingHashes.load(tmp_path / "second").patients is None
