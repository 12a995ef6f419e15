import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from coverset.cli.importing import _own_name
from coverset.errors import DamagedBundle, InvalidInput
from coverset.model.bundle import CONFIG_FILE, HEAD_FILE, Bundle
from coverset.model.head import Head
from coverset.model.importing import ImportOptions, import_bundle
from coverset.model.network import load_network
from tests.support.client import detail
from tests.support.data import CONFIG, by_patient, png, zipped
from tests.support.foundation import MEAN, SMALL, STAND_INS, STD, timms_embeddings

UNI, VIRCHOW = STAND_INS["uni"], STAND_INS["virchow"]


def import_backbone(source, tmp_path, **options):
    import_bundle(str(source), tmp_path / "base", ImportOptions(backbone=True, **options))
    return Bundle.open(tmp_path / "base")


def assert_same_embeddings(bundle, model, side):
    pixels = torch.randint(256, (2, side, side, 3), dtype=torch.uint8)
    with torch.inference_mode():
        logits, embeddings = load_network(bundle).infer(pixels)
    assert (bundle.config.classes, logits.shape) == ((), (2, 0))
    torch.testing.assert_close(embeddings[:, 0], timms_embeddings(model, pixels), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", STAND_INS)
@pytest.mark.parametrize("form", ["folder", "file"])
def test_a_foundation_models_embeddings_equal_timms(tmp_path, name, form):
    stand_in = STAND_INS[name]
    folder = stand_in.publish(tmp_path / "timm", model := stand_in.create())
    if form == "folder":
        bundle = import_backbone(folder, tmp_path, model_args=stand_in.typed)
    else:
        shapes = {key: value for key, value in stand_in.published.items() if key in ("mlp_ratio", "num_heads")}
        options = {"architecture": stand_in.architecture, "model_args": SMALL | shapes | stand_in.typed}
        bundle = import_backbone(folder / "pytorch_model.bin", tmp_path, mean=MEAN, std=STD, **options)

    assert bundle.config.preprocessing.height == stand_in.side
    assert_same_embeddings(bundle, model, stand_in.side)


@pytest.mark.parametrize("name", ["uni", "virchow2"])
def test_another_input_size_resamples_as_timm_does(tmp_path, name):
    stand_in = STAND_INS[name]
    folder = stand_in.publish(tmp_path / "timm", model := stand_in.create(), fixed_input_size=False)
    side = stand_in.side * 3 // 2
    bundle = import_backbone(folder, tmp_path, model_args=stand_in.typed, input_size=(side, side))

    assert bundle.config.model_args["img_size"] == [side, side]
    assert_same_embeddings(bundle, model, side)


@pytest.mark.parametrize("architecture", ["deit_tiny_distilled_patch16_224", "test_resnet", "test_convnext"])
def test_a_classifier_is_dropped_though_the_config_does_not_name_it(tmp_path, architecture):
    arguments = SMALL | {"img_size": 32} if architecture.startswith("deit") else {}
    model = timm.create_model(architecture, num_classes=5, **arguments).eval()
    folder = UNI._replace(architecture=architecture, side=32).publish(tmp_path / "timm", model, fixed_input_size=False)
    config = json.loads((folder / CONFIG_FILE).read_text())
    (folder / CONFIG_FILE).write_text(json.dumps(config | {"model_args": arguments}))
    bundle = import_backbone(folder, tmp_path)

    assert not [tensor for tensor in safetensors.torch.load(bundle.weights).values() if tensor.shape[:1] == (5,)]
    assert_same_embeddings(bundle, model, 32)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"qk_norm": True}, r"12 tensors \(blocks.0.attn.k_norm.bias, .* left over.*--model-arg qk_norm=True"),
        ({"qkv_bias": False}, r"lacks 3 tensors \(blocks.0.attn.qkv.bias.*--model-arg qkv_bias=False"),
        ({"depth": 4}, r"blocks.3.* left over. It probably needs --model-arg depth=4\."),
        ({"mlp_ratio": 2}, "--model-arg mlp_ratio=2.0"),
    ],
)
def test_a_tensor_is_never_left_out(tmp_path, changes, message):
    # timm's own check is off here, since the number of classes changes.
    folder = UNI.publish(tmp_path / "timm", UNI.create(num_classes=7, **changes), classifier="head")
    with pytest.raises(InvalidInput, match=message):
        import_backbone(folder, tmp_path)
    assert not (tmp_path / "base").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--model-arg mlp_layer=SwiGLUPacked --model-arg act_layer=SiLU"),
        ({"model_args": {"mlp_layer": "os.system"}}, "one of: Mlp"),
        ({"model_args": {"act_layer": "os.system"}}, "one of: GELU"),
        ({"model_args": VIRCHOW.typed, "input_size": (64, 64)}, "multiple of 14"),
        ({"classes": ("a", "b")}, "has no classes"),
    ],
)
def test_a_wrong_description_of_a_backbone_is_refused(tmp_path, options, message):
    with pytest.raises(InvalidInput, match=message):
        import_backbone(VIRCHOW.publish(tmp_path / "timm", VIRCHOW.create()), tmp_path, **options)


def test_a_file_of_another_patch_size_is_not_resampled(tmp_path):
    file = UNI.publish(tmp_path / "timm", UNI.create()) / "pytorch_model.bin"
    with pytest.raises(InvalidInput, match=r"patch_embed.proj.weight has shape \(96, 3, 16, 16\)"):
        import_backbone(file, tmp_path, architecture="vit_large_patch14_224", model_args=SMALL)


def test_layers_are_stored_by_name_and_only_known_names_load(tmp_path):
    bundle = import_backbone(VIRCHOW.publish(tmp_path / "timm", VIRCHOW.create()), tmp_path, model_args=VIRCHOW.typed)
    arguments = bundle.config.model_args

    assert [arguments[key] for key in ("mlp_layer", "act_layer", "global_pool")] == ["SwiGLUPacked", "SiLU", "token"]
    with pytest.raises(DamagedBundle, match="No other code"):
        load_network(replace(bundle, config=replace(bundle.config, model_args=arguments | {"mlp_layer": "os.system"})))


def test_a_bundles_own_head_is_never_lost_unasked(tmp_path, tiny_bundle):
    path = shutil.copytree(tiny_bundle, tmp_path / "headed")
    (path / HEAD_FILE).write_bytes(Head(np.ones((2, 96), np.float32), np.zeros(2, np.float32)).to_bytes())
    config = replace(CONFIG, classes=("a", "b"), base_classes=CONFIG.classes)
    (path / CONFIG_FILE).write_text(json.dumps(config.to_json()))

    with pytest.raises(InvalidInput, match="head of its own"):
        import_bundle(str(path), tmp_path / "copy", ImportOptions())
    assert import_backbone(path, tmp_path).head is None
    assert (tmp_path / "base/seen.json").read_text() == (path / "seen.json").read_text()


@pytest.mark.parametrize(
    ("source", "name"),
    [("vit_small_patch16_224.dino",) * 2, ("hf-hub:paige-ai/Virchow2@main", "Virchow2"), ("hf-hub:a/_b+c", "b-c")],
)
def test_a_backbone_from_the_hub_keeps_its_name(source, name):
    assert _own_name(source, backbone=True) == name


def test_the_command_needs_a_name_for_a_folder_and_points_out_a_costly_size(run, home):
    large = STAND_INS["dinov2"]._replace(side=518)
    folder = large.publish(home / "timm", large.create(depth=3))

    assert "--name" in run("import", folder, "--backbone")[2]
    assert "--backbone" in run("import", folder, "--name", "base")[2]
    assert "much faster with --input-size 224" in run("import", folder, "--backbone", "--name", "large")[1]
    assert "faster" not in run("import", folder, "--backbone", "--name", "base", "--input-size", 224)[1]


def test_a_backbone_is_listed_but_gives_no_answers(run, home, serve):
    run("import", UNI.publish(home / "timm", UNI.create()), "--backbone", "--name", "base")
    (home / "cell.png").write_bytes(png(0))
    (home / "data.zip").write_bytes(zipped(by_patient(2)))
    client = serve()
    client.model = "/v1/models/base"
    listed = client.get(client.model).json()

    assert (listed["status"], listed["classes"], client.is_ready()) == ("not_calibrated", [], True)
    assert "no classes" in listed["problem"]
    assert "`coverset adapt --base base`" in listed["problem"]
    assert detail(client.predict(), 409) == detail(client.submit(), 409) == listed["problem"]
    for command, file in [("predict", "cell.png"), *((each, "data.zip") for each in ("calibrate", "evaluate", "tune"))]:
        code, _, errors = run(command, home / file, "--model", "base")
        assert (code, listed["problem"] in " ".join(errors.split())) == (1, True)
