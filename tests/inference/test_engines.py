import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from coverset.errors import DamagedBundle
from coverset.images import Preprocessing, draw, parallel_map, prepare_decoded
from coverset.inference.cpu.graph import Graph
from coverset.inference.cpu.onnx_engine import OnnxEngine, open_session
from coverset.inference.cpu.planning import measure_ranges, token_schedules
from coverset.inference.cpu.vit import read_vit
from coverset.inference.cuda_engine import CudaEngine, half_network
from coverset.inference.engine_choice import Engines
from coverset.inference.engines import engine_loaders, has_bf16
from coverset.inference.runner import BatchedEngine
from coverset.inference.torch_engine import TorchEngine
from coverset.model.architecture import build_from
from coverset.model.bundle import Bundle
from coverset.model.importing import ImportOptions, import_bundle
from coverset.model.plan import Plan
from coverset.model.saving import save_bundle
from tests.support.data import CONFIG
from tests.support.foundation import STAND_INS, timms_embeddings

SMALL = {"img_size": 64, "patch_size": 8, "embed_dim": 48, "depth": 4}


def make(path, **changes):
    config = replace(CONFIG, **{"preprocessing": Preprocessing(64, 64), "model_args": SMALL} | changes)
    torch.manual_seed(0)
    model = build_from(config)
    # Fresh weights are too nearly zero to show a mistake.
    weights = {
        name: value + 0.1 * torch.randn(value.shape) * ("running" not in name)
        for name, value in model.state_dict().items()
    }
    save_bundle(path / "model", config, weights, hashes=None, card="", half=False)
    return Bundle.open(path / "model")


def cells(bundle, count=6):
    return np.stack(
        [prepare_decoded(draw(seed, seed, 96), bundle.config.preprocessing).pixels for seed in range(count)]
    )


def outputs(engine, images):
    return np.stack([np.concatenate([*map(np.ravel, engine.run(image[None].copy()))]) for image in images])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"architecture": "deit_tiny_distilled_patch16_224"},
        {"architecture": "vit_small_patch16_224", "model_args": SMALL | {"global_pool": "token"}},
        {"views": 8},
        {"views": 4, "preprocessing": Preprocessing(32, 64), "model_args": SMALL | {"img_size": [32, 64]}},
        {"model_args": SMALL | {"reg_tokens": 2, "init_values": 0.5}},
        {"architecture": "deit_tiny_distilled_patch16_224", "classes": (), "views": 2},
        {
            "preprocessing": Preprocessing(32, 64),
            "model_args": SMALL | {"img_size": [32, 64], "dynamic_img_size": True},
        },
    ],
    ids=["plain", "distilled", "six heads", "eight views", "oblong", "registers", "backbone", "dynamic"],
)
def test_the_onnx_graph_computes_what_timm_does(tmp_path, changes):
    bundle = make(tmp_path, **changes)
    loaders, images = engine_loaders(bundle, None), cells(bundle, 2)

    assert outputs(loaders["onnx-fp32"](), images) == pytest.approx(outputs(loaders["torch-fp32"](), images), abs=1e-4)


@pytest.mark.parametrize("architecture", ["deit_tiny_patch16_224", "deit_tiny_distilled_patch16_224"])
def test_int8_stays_close_to_fp32_with_and_without_merging(tmp_path, architecture):
    bundle = make(tmp_path, architecture=architecture)
    vit, images = read_vit(bundle), cells(bundle)
    ranges, schedules = measure_ranges(vit, images[:3]), token_schedules(*vit.patches_and_depth)
    exact = outputs(engine_loaders(bundle, None)["onnx-fp32"](), images)

    unmerged, merged = (
        outputs(engine_loaders(bundle, Plan(ranges, each))["onnx-int8"](), images) for each in schedules[:2]
    )

    assert 0 < np.abs(unmerged - exact).mean() < 0.03 * exact.std()
    assert 0 < np.abs(merged - unmerged).mean() < 0.1 * exact.std()


def foundation(tmp_path, name):
    stand_in = STAND_INS[name]
    stand_in = stand_in._replace(side=2 * stand_in.side, published=stand_in.published | {"img_size": 2 * stand_in.side})
    folder = stand_in.publish(tmp_path / "timm", model := stand_in.create())
    import_bundle(str(folder), tmp_path / "base", ImportOptions(backbone=True, model_args=stand_in.typed))
    return Bundle.open(tmp_path / "base"), model


@pytest.mark.parametrize("name", STAND_INS)
def test_foundation_models_run_without_torch(tmp_path, name):
    bundle, model = foundation(tmp_path, name)
    loaders, images, vit = engine_loaders(bundle, None), cells(bundle, 3), read_vit(bundle)
    logits, embeddings = Engines(bundle).runner("onnx-fp32").batched.run(images)
    exact, ranges = embeddings.reshape(3, -1), measure_ranges(vit, images[:2])

    assert (logits.shape, embeddings.shape) == ((3, 0), (3, 5, 96))
    assert embeddings[:, 0] == pytest.approx(timms_embeddings(model, torch.from_numpy(images)).numpy(), abs=1e-4)
    assert exact == pytest.approx(outputs(loaders["torch-fp32"](), images), abs=1e-4)
    for tokens in token_schedules(*vit.patches_and_depth)[:2]:
        fast = outputs(OnnxEngine(vit, Plan(ranges, tokens), 1), images)
        assert 0 < np.abs(fast - exact).mean() < 0.05 * exact.std()


@pytest.mark.parametrize("int8", [False, True])
def test_weights_too_large_for_an_onnx_file_give_the_same_bits(tmp_path, monkeypatch, int8):
    bundle, _ = foundation(tmp_path, "virchow2")
    vit, image = read_vit(bundle), cells(bundle, 1)
    plan = Plan(measure_ranges(vit, image), token_schedules(*vit.patches_and_depth)[1]) if int8 else None
    expected = OnnxEngine(vit, plan, 1).run(image)[1]

    monkeypatch.setattr("coverset.inference.cpu.builder._MOST_BYTES_INSIDE", 0)
    model = (graph := Graph(vit, plan)).model(graph.outputs)
    weights = {name: array.copy() for name, array in model.weights.items()}
    session = open_session(model._replace(weights=weights))
    # The session must not go on reading memory that has been freed.
    for array in weights.values():
        array.fill(0)

    assert len(model.content) < len(bundle.weights) / 20
    assert np.array_equal(session.run(None, {"pixels": image[0]})[1], expected)


def test_merging_copies_of_a_token_changes_nothing(tmp_path):
    bundle = make(tmp_path)
    vit, blank = read_vit(bundle), np.full((1, 64, 64, 3), 240, np.uint8)
    vit = replace(vit, positions=vit.positions * 0)
    ranges, schedules = measure_ranges(vit, cells(bundle)), token_schedules(*vit.patches_and_depth)

    unmerged, merged = (
        outputs(OnnxEngine(vit, Plan(ranges, each), 1), blank) for each in (schedules[0], schedules[-1])
    )

    assert merged == pytest.approx(unmerged, abs=0.05)


@pytest.mark.parametrize(
    "changes",
    [
        {"architecture": "resnet10t", "model_args": {}},
        {"architecture": "vit_base_patch16_clip_224"},
        {"model_args": SMALL | {"global_pool": "avg"}},
        {"model_args": SMALL | {"qk_norm": True}},
        {"model_args": SMALL | {"act_layer": "SiLU"}},
        {"model_args": SMALL | {"mlp_layer": "SwiGLUPacked"}},
        {"model_args": SMALL | {"mlp_layer": "GluMlp", "act_layer": "SiLU"}},
        {"model_args": SMALL | {"img_size": 32, "dynamic_img_size": True}},
        {"model_args": SMALL | {"patch_size": 14}},
    ],
)
def test_other_networks_run_in_torch(tmp_path, changes):
    engines = Engines(make(tmp_path, **changes))

    assert not [name for name in engines.names if "onnx" in name]
    assert engines.runner("torch-fp32").batched.run(cells(engines.bundle, 1))[0].shape == (1, 3)


@pytest.mark.skipif(not has_bf16(), reason="this processor has no bf16")
@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"model_args": SMALL | {"reg_tokens": 2, "init_values": 0.5}, "views": 2}, "openvino-bf16"),
        ({"model_args": SMALL | {"global_pool": "avg"}}, "torch-bf16"),
    ],
)
def test_bf16_stays_close_to_fp32(tmp_path, monkeypatch, changes, name):
    monkeypatch.setattr("coverset.inference.cpu.builder._MOST_BYTES_INSIDE", 10_000)
    bundle = make(tmp_path, **changes)
    loaders, images = engine_loaders(bundle, None, bf16=True), cells(bundle)
    exact, engine = outputs(loaders["torch-fp32"](), images), loaders[name]()
    together = np.concatenate([*parallel_map(lambda image: outputs(engine, image[None]), images, 3)])

    assert name not in engine_loaders(bundle, None)
    assert np.array_equal(together, outputs(engine, images))
    assert 0 < np.abs(together - exact).mean() < 0.02 * exact.std()
    assert "openvino_telemetry" not in sys.modules


def test_an_engine_that_fails_to_load_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr("coverset.inference.engines.has_cuda", lambda: False)
    monkeypatch.setattr("coverset.inference.cpu.onnx_engine.open_session", lambda model: 1 / 0)

    assert Engines(make(tmp_path)).for_calibration == ["torch-fp32"]


def test_weights_that_do_not_fit_their_config_run_nowhere(tmp_path):
    bundle = make(tmp_path)
    shallower = replace(bundle.config, model_args=SMALL | {"depth": 3})

    with pytest.raises(DamagedBundle):
        Engines(replace(bundle, config=shallower)).fastest()


def test_the_gpus_half_precision_network_is_close_to_fp32(tmp_path):
    bundle = make(tmp_path)
    images = cells(bundle, 2)

    with torch.inference_mode():
        half = half_network(bundle)(torch.from_numpy(images)).numpy()

    assert half == pytest.approx(TorchEngine(bundle, "cpu").run(images)[0], abs=0.02)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
def test_the_gpu_engine_is_close_to_fp32(tmp_path):
    bundle = make(tmp_path)
    runner, images = BatchedEngine(CudaEngine(bundle), bundle.config.preprocessing), cells(bundle)

    assert runner.run(images)[0] == pytest.approx(TorchEngine(bundle, "cpu").run(images)[0], abs=0.02)
