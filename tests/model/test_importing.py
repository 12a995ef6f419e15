import argparse
import json
import os
from fractions import Fraction

import pytest
import safetensors.torch
import timm
import torch

from coverset.errors import InvalidInput
from coverset.model.bundle import Bundle
from coverset.model.importing import ImportOptions, import_bundle
from coverset.model.network import load_network
from coverset.model.training_hashes import TrainingHashes

CLASSES = ("normal", "benign", "carcinoma")
DEIT = "deit_tiny_patch16_224"
SMALL = {"depth": 1, "embed_dim": 24}
MEAN, STD = (0.7, 0.5, 0.6), (0.2, 0.3, 0.1)


def create(architecture=DEIT, **model_args):
    torch.manual_seed(0)
    return timm.create_model(architecture, num_classes=3, **model_args).eval()


@pytest.fixture(scope="module")
def deit():
    return create(img_size=32, **SMALL)


def import_file(tmp_path, contents, **options):
    torch.save(contents, tmp_path / "checkpoint.pth")
    defaults = {"classes": CLASSES, "architecture": DEIT, "model_args": SMALL, "input_size": (32, 32)}
    return import_bundle(str(tmp_path / "checkpoint.pth"), tmp_path / "model", ImportOptions(**defaults | options))


def timm_folder(path, model, **config):
    path.mkdir()
    safetensors.torch.save_file(model.state_dict(), path / "model.safetensors")
    inputs = {"input_size": [3, 32, 32], "fixed_input_size": True, "mean": MEAN, "std": STD}
    config = {"architecture": DEIT, "num_classes": 3, "model_args": {"img_size": 32, **SMALL}, **config}
    (path / "config.json").write_text(json.dumps({**config, "pretrained_cfg": inputs}))
    return str(path)


def assert_same_logits(bundle_path, model, size=(32, 32), mean=None, std=None):
    pixels = torch.randint(256, (3, *size, 3), dtype=torch.uint8)
    mean, std = torch.tensor(mean or model.pretrained_cfg["mean"]), torch.tensor(std or model.pretrained_cfg["std"])
    with torch.inference_mode():
        expected = model(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))
        torch.testing.assert_close(load_network(Bundle.open(bundle_path))(pixels), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("architecture", "model_args", "sized"),
    [
        (DEIT, SMALL, True),
        ("deit_tiny_distilled_patch16_224", SMALL, True),
        (DEIT, {**SMALL, "global_pool": "avg"}, True),
        ("swin_tiny_patch4_window7_224", {"depths": (1, 1), "num_heads": (1, 1), "embed_dim": 8}, True),
        ("test_resnet", {}, False),
        ("test_convnext", {}, False),
        ("test_efficientnet", {}, False),
    ],
)
def test_logits_equal_timms(tmp_path, architecture, model_args, sized):
    model = create(architecture, **model_args, **({"img_size": (32, 64)} if sized else {}))
    safetensors.torch.save_file(model.state_dict(), tmp_path / "weights.safetensors")
    options = ImportOptions(CLASSES, architecture, model_args, input_size=(32, 64), mean=MEAN, std=STD)
    assert import_bundle(str(tmp_path / "weights.safetensors"), tmp_path / "model", options).classes == CLASSES
    assert_same_logits(tmp_path / "model", model, (32, 64), MEAN, STD)
    assert TrainingHashes.load(tmp_path / "model") is None


@pytest.mark.parametrize("key", [None, "state_dict", "model", "model_state_dict"])
@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod."])
def test_usual_wrappers_are_removed(tmp_path, deit, key, prefix):
    weights = {prefix + name: tensor for name, tensor in deit.state_dict().items()}
    import_file(tmp_path, {key: weights, "epoch": 3, "args": argparse.Namespace(lr=0.1)} if key else weights)
    assert_same_logits(tmp_path / "model", deit)


@pytest.mark.parametrize("prefer_ema", [True, False])
def test_averaged_weights_are_a_choice(tmp_path, deit, prefer_ema):
    averaged = timm.create_model(DEIT, num_classes=3, img_size=32, **SMALL).eval()
    import_file(tmp_path, {"model": deit.state_dict(), "model_ema": averaged.state_dict()}, prefer_ema=prefer_ema)
    assert_same_logits(tmp_path / "model", averaged if prefer_ema else deit)


def test_pickled_objects_are_not_loaded(tmp_path, deit):
    with pytest.raises(InvalidInput, match="Save the weights alone"):
        import_file(tmp_path, {"model": deit.state_dict(), "share": Fraction(1, 3)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": None}, "guessed order"),
        ({"classes": ("a", "b")}, r"head.weight has shape \(3, 24\)"),
        ({"classes": ("In situ", "in_situ", "b")}, "name of its own"),
        ({"architecture": None}, "--architecture"),
        ({"architecture": "deit_tiny_distilled_patch16_224"}, "dist_token"),
        ({"input_size": None}, "pos_embed has shape"),
        ({"model_args": {"colour": 1}}, "can't build"),
        ({"mean": (124, 116, 104)}, "from 0 to 1"),
    ],
)
def test_a_wrong_description_is_refused(tmp_path, deit, options, message):
    with pytest.raises(InvalidInput, match=message):
        import_file(tmp_path, deit.state_dict(), **options)
    assert not (tmp_path / "model").exists()


def test_weights_that_are_not_numbers_are_refused(tmp_path, deit):
    with pytest.raises(InvalidInput, match="no usable logits"):
        import_file(tmp_path, {**deit.state_dict(), "head.bias": torch.full((3,), torch.nan)})


@pytest.mark.parametrize("names", [CLASSES, {"2": "carcinoma", "0": "normal", "1": "benign"}])
def test_a_folder_brings_its_classes_and_preprocessing(tmp_path, deit, names):
    source = timm_folder(tmp_path / "timm", deit, label_names=names)
    assert import_bundle(source, tmp_path / "model", ImportOptions()).classes == CLASSES
    assert_same_logits(tmp_path / "model", deit, mean=MEAN, std=STD)


@pytest.mark.parametrize(
    ("config", "classes", "message"),
    [({}, None, "guessed order"), ({}, ("a", "b"), "3 outputs"), ({"label_names": CLASSES}, sorted(CLASSES), "order")],
)
def test_a_folders_class_order_is_never_guessed(tmp_path, deit, config, classes, message):
    with pytest.raises(InvalidInput, match=message):
        import_bundle(timm_folder(tmp_path / "timm", deit, **config), tmp_path / "model", ImportOptions(classes))


def test_a_mistyped_path_is_not_looked_up_online(tmp_path):
    with pytest.raises(InvalidInput, match="no file, no folder"):
        import_bundle("runs/best.pth", tmp_path / "model", ImportOptions(CLASSES))


@pytest.mark.parametrize("prefix", ["", "hf-hub:timm/"])
def test_a_pretrained_deit_from_the_hub(tmp_path, prefix):
    name = f"{DEIT}.fb_in1k"
    try:
        model = timm.create_model(prefix + name, pretrained=True).eval()
    except Exception:
        if os.environ.get("CI"):
            raise
        pytest.skip("the model hub can't be reached")
    import_bundle(prefix + name, tmp_path / "model", ImportOptions([f"class {index}" for index in range(1000)]))
    assert_same_logits(tmp_path / "model", model, (224, 224))
