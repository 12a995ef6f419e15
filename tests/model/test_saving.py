import os

import pytest
import timm
import torch

from coverset.errors import Conflict, ModelFailure
from coverset.images.preprocessing import Preprocessing
from coverset.model.bundle import Bundle, ModelConfig
from coverset.model.network import load_network
from coverset.model.saving import save_bundle
from coverset.model.training_hashes import TrainingHashes

ARGS = {"img_size": 32, "depth": 1, "embed_dim": 24}
CONFIG = ModelConfig("deit_tiny_patch16_224", ("a", "b"), Preprocessing(32, 32), (0.5,) * 3, (0.25,) * 3, ARGS)


@pytest.fixture
def weights():
    return timm.create_model(CONFIG.architecture, num_classes=2, **ARGS).state_dict()


def save(path, weights, half=False):
    save_bundle(path, CONFIG, weights, hashes=TrainingHashes.of([b"image"]), card="# Card\n", half=half)


def test_coverset_and_timm_both_open_a_bundle(tmp_path, weights):
    save(tmp_path / "model", weights)
    bundle = Bundle.open(tmp_path / "model")
    assert bundle.config == CONFIG
    assert TrainingHashes.load(bundle.path).has_image(b"image")
    torch.testing.assert_close(load_network(bundle).model.state_dict(), weights, rtol=0, atol=0)
    from_timm = timm.create_model(f"local-dir:{bundle.path}", pretrained=True)
    torch.testing.assert_close(from_timm.state_dict(), weights, rtol=0, atol=0)


def test_half_precision_spares_values_that_would_overflow(tmp_path, weights):
    weights["head.bias"].fill_(1e6)
    save(tmp_path / "model", weights, half=True)
    loaded = load_network(Bundle.open(tmp_path / "model")).model.state_dict()
    assert torch.equal(loaded["head.bias"], weights["head.bias"])
    assert torch.equal(loaded["head.weight"], weights["head.weight"].half().float())


def test_other_users_can_read_a_bundle(tmp_path, weights):
    before = os.umask(0o022)
    try:
        save(tmp_path / "model", weights)
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")} == {0o755, 0o644}


def test_an_existing_folder_is_never_replaced(tmp_path, weights):
    (tmp_path / "model").mkdir()
    with pytest.raises(Conflict, match="another name"):
        save(tmp_path / "model", weights)


def test_diverged_weights_leave_nothing_behind(tmp_path, weights):
    weights["head.bias"].fill_(torch.nan)
    with pytest.raises(ModelFailure, match="learning rate"):
        save(tmp_path / "model", weights)
    assert not list(tmp_path.iterdir())
