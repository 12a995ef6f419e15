import pytest
import timm
import torch

from coverset.training.patches import logits_from_patches


@pytest.fixture(params=["deit_tiny_patch16_224", "deit_tiny_distilled_patch16_224"])
def model(request):
    torch.manual_seed(0)
    return timm.create_model(request.param, img_size=96, depth=2, embed_dim=24)


@pytest.fixture
def images():
    """A dark square of four patches on a plain ground."""
    images = torch.ones(1, 3, 96, 96)
    images[..., 16:48, 48:80] = -1
    return images


def test_only_the_share_is_computed_and_later_calls_see_everything(model, images):
    counts = []
    model.blocks[0].register_forward_pre_hook(lambda _, inputs: counts.append(inputs[0].shape[1]))
    logits_from_patches(model, images, 0.25)
    model(images)
    assert [count - model.num_prefix_tokens for count in counts] == [9, 36]


def test_stand_ins_are_exact_for_a_plain_ground(model, images):
    torch.nn.init.zeros_(model.pos_embed)
    torch.testing.assert_close(logits_from_patches(model, images, 0.25), model(images))
