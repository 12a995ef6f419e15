import timm
import torch

from coverset.training.augmentation import augment, stained_patches_only
from coverset.training.recipe import PRESETS, Recipe


def copies(count):
    torch.manual_seed(0)
    return torch.randint(256, (1, 3, 16, 16)).float().expand(count, -1, -1, -1)


def test_the_papers_recipe_changes_nothing():
    assert torch.equal(augment(copies(2), PRESETS["paper"]), copies(2))


def test_all_eight_flips_and_turns_occur():
    assert len(augment(copies(100), Recipe(shift=0, stain=0)).unique(dim=0)) == 8


def test_restaining_varies_tissue_and_leaves_glass_nearly_white():
    images = copies(50).clone()
    images[:, :, 0] = 255
    changed = augment(images, Recipe(shift=0, turns=False))
    assert 0.5 < (changed - images).abs().mean() < 10
    assert 250 < changed[:, :, 0].min() <= changed.max() <= 255


def test_a_share_of_patches_keeps_the_stained_ones():
    torch.manual_seed(0)
    model = timm.create_model("deit_tiny_patch16_224", img_size=96, depth=1, embed_dim=24)
    images = torch.ones(1, 3, 96, 96)
    images[..., 16:48, 48:80] = -1
    tokens = []
    model.blocks.register_forward_pre_hook(lambda _, inputs: tokens.append(inputs[0][0]))
    with stained_patches_only(model, images, 0.25):
        model(images)
    model(images)
    some, every = tokens
    assert (len(some), len(every)) == (1 + 9, 1 + 36)
    assert {0, 10, 11, 16, 17} <= set(torch.cdist(some, every).argmin(dim=1).tolist())
