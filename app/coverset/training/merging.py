"""Trains a vision transformer with its tokens merged as the int8 engine will merge them, so that it loses less."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def logits_from_merged(model: Any, images: Tensor, schedule: Sequence[int]) -> Tensor:
    """`schedule` is how many patch tokens each block passes on."""
    tokens = model.norm_pre(model._pos_embed(model.patch_embed(images)))
    sizes, prefix = torch.ones(tokens.shape[:2], device=tokens.device), model.num_prefix_tokens
    for block, patches in zip(model.blocks, schedule, strict=True):
        normed, bias = block.norm1(tokens), sizes.log()[:, None, None]
        tokens = tokens + block.ls1(block.attn(normed, attn_mask=bias))
        if prefix + patches < tokens.shape[1] and block is not model.blocks[-1]:
            members = _members(block.attn, normed, bias, prefix, prefix + patches) * sizes[:, None]
            sizes = members.sum(dim=2).clamp(min=1e-9)
            tokens = (members / sizes[..., None] @ tokens).float()
        tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))
    logits: Tensor = model.forward_head(model.norm(tokens))
    return logits


@torch.no_grad()
def _members(attention: Any, normed: Tensor, bias: Tensor, prefix: int, keep: int) -> Tensor:
    """For each token that is kept, which tokens join it."""
    queries, keys, _ = attention.qkv(normed).float().unflatten(2, (3, attention.num_heads, -1)).unbind(2)
    scores = torch.einsum("bhw,bthw->bht", queries[:, 0], keys) * attention.scale + bias[:, 0]
    chosen = scores.float().softmax(dim=2).sum(dim=1)[:, prefix:].topk(keep - prefix).indices
    directions = functional.normalize(keys.sum(dim=2)[:, prefix:], dim=2)
    likest = (directions @ directions.take_along_dim(chosen[..., None], dim=1).mT).argmax(dim=2) + prefix
    own = torch.arange(prefix, device=likest.device).expand(len(likest), -1)
    return functional.one_hot(torch.cat([own, likest], dim=1), keep).mT.float()
