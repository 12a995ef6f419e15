"""Trains a vision transformer on some of each image's patches. Around a single cell, most are background."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

STAND_IN_SHARE = 0.2


def logits_from_patches(model: Any, images: Tensor, share: float) -> Tensor:
    """Run the model on a `share` of the patches: the darkest, and a few of the rest that stand in for them all.

    Attention counts each stand-in as often as the patches that it replaces. Without that, a model that is right
    on the dark patches alone is wrong on half of the whole images.
    """
    darkness = functional.avg_pool2d(-images.mean(dim=1, keepdim=True), model.patch_embed.patch_size)
    # Counting the neighbours keeps the pale cytoplasm around a dark nucleus.
    darkness = (darkness + 2 * functional.avg_pool2d(darkness, 3, 1, 1, count_include_pad=False)).flatten(1)
    total = darkness.shape[1]
    count = math.ceil(share * total)
    stand_ins = math.ceil(STAND_IN_SHARE * count)
    noisy = darkness + 0.3 * darkness.std(dim=1, keepdim=True) * torch.randn_like(darkness)
    darkest, rest = noisy.argsort(dim=1, descending=True).tensor_split([count - stand_ins], dim=1)
    drawn = rest.take_along_dim(torch.rand(rest.shape, device=rest.device).topk(stand_ins).indices, dim=1)
    kept = torch.cat([darkest, drawn], dim=1)
    bias = images.new_zeros(1, 1, 1, model.num_prefix_tokens + count)
    bias[..., -stand_ins:] = math.log(rest.shape[1] / stand_ins)

    def select(_module: object, _inputs: object, tokens: Tensor) -> Tensor:
        prefix, patches = tokens.tensor_split([model.num_prefix_tokens], dim=1)
        return torch.cat([prefix, patches.take_along_dim(kept[..., None], dim=1)], dim=1)

    with model.patch_drop.register_forward_hook(select):
        logits: Tensor = model(images, attn_mask=bias)
    return logits
