import torch

from coverset.training.augmentation import augment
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
