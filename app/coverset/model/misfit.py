"""Compares a checkpoint with a model, and works out which of timm's arguments would make them agree."""

import math
from collections.abc import Mapping
from typing import Any

from coverset.errors import InvalidInput

Tensors = Mapping[str, Any]

# A part of a tensor's name, and the argument that adds or removes such tensors.
_IF_LEFT_OVER = {
    ".ls1.": "init_values=1e-5",
    ".gamma": "init_values=1e-5",
    "reg_token": "reg_tokens=COUNT",
    ".q_norm.": "qk_norm=True",
    "fc_norm.": "global_pool=avg",
    "attn_pool.": "global_pool=map",
    "norm_pre.": "pre_norm=True",
    ".fc1_g.": "mlp_layer=SwiGLU",
}
_IF_LACKING = {
    ".ls1.": "init_values=0",
    "reg_token": "reg_tokens=0",
    ".qkv.bias": "qkv_bias=False",
    "cls_token": "class_token=False",
}


def shown_arguments(model: Any, weights: Tensors) -> dict[str, Any]:
    """The arguments that a vision transformer lacks, where its checkpoint leaves no doubt about them."""
    shown: dict[str, Any] = {}
    if "blocks.0.ls1.gamma" in weights.keys() - model.state_dict().keys():
        # Any value makes the layers, and the checkpoint then fills them.
        shown["init_values"] = 1e-5
    if "reg_token" in weights and not model.num_reg_tokens:
        shown["reg_tokens"] = weights["reg_token"].shape[1]
    if "pos_embed" in weights and not model.no_embed_class:
        positions, prefix = weights["pos_embed"].shape[1], model.num_prefix_tokens + shown.get("reg_tokens", 0)
        if _is_grid(positions, model) and not _is_grid(positions - prefix, model):
            shown["no_embed_class"] = True
    return shown


def _is_grid(count: int, model: Any) -> bool:
    return count > 0 and count in (model.patch_embed.num_patches, math.isqrt(count) ** 2)


def refuse_misfit(expected: Tensors, given: Tensors) -> None:
    """Every tensor of the checkpoint must be used, and every tensor of the model filled."""
    lacking, left_over = sorted(expected.keys() - given.keys()), sorted(given.keys() - expected.keys())
    faults = [f"it lacks {_some(lacking)}"] if lacking else []
    faults += [f"it has {_some(left_over)} left over"] if left_over else []
    for name in (name for name in expected if name in given):
        if (shape := _shape(given, name)) != _shape(expected, name):
            faults.append(f"its {name} has shape {shape} where {_shape(expected, name)} is expected")
            break
    if not faults:
        return
    likely = [
        argument
        for names, table in ((left_over, _IF_LEFT_OVER), (lacking, _IF_LACKING))
        for part, argument in table.items()
        if _depth(expected) == _depth(given) and any(part in name for name in names)
    ] + _shape_arguments(expected, given)
    remedy = (
        "It probably needs " + " ".join(f"--model-arg {argument}" for argument in dict.fromkeys(likely))
        if likely
        else "Check --architecture (a distilled DeiT has a name of its own), --model-arg, --input-size and the classes"
    )
    raise InvalidInput(f"The checkpoint doesn't fit the architecture: {', and '.join(faults)}. {remedy}.")


def _shape_arguments(expected: Tensors, given: Tensors) -> list[str]:
    likely = [f"depth={_depth(given)}"] if 0 < _depth(given) != _depth(expected) else []
    names = ("blocks.0.mlp.fc1.weight", "blocks.0.mlp.fc2.weight")
    if not all(len(_shape(tensors, name)) == 2 for tensors in (expected, given) for name in names):
        return likely
    (wide, width), (_, narrow) = (_shape(given, name) for name in names)
    (own_wide, own_width), (_, own_narrow) = (_shape(expected, name) for name in names)
    if width != own_width:
        likely += [f"embed_dim={width}", "num_heads=COUNT"]
    if wide * own_width != own_wide * width:
        # Rounded up, since timm rounds the product down.
        likely.append(f"mlp_ratio={-(-wide * 10_000 // width) / 10_000}")
    if wide == 2 * narrow and own_wide == own_narrow:
        likely += ["mlp_layer=SwiGLUPacked", "act_layer=SiLU"]
    return likely


def _depth(tensors: Tensors) -> int:
    return len({name.split(".")[1] for name in tensors if name.startswith("blocks.")})


def _shape(tensors: Tensors, name: str) -> tuple[int, ...]:
    return tuple(getattr(tensors.get(name), "shape", ()))


def _some(names: list[str]) -> str:
    return f"{len(names)} tensor{'s' * (len(names) > 1)} ({', '.join(names[:3])}{', ...' * (len(names) > 3)})"
