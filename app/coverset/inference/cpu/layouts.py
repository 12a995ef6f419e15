"""Which of timm's vision transformers the ONNX graph computes exactly, and what their tensors don't show."""

import re
from dataclasses import dataclass
from typing import Any

from coverset.model.bundle import ModelConfig

_NAME = re.compile(
    r"(?:deit|vit)_(?P<size>tiny|small|base|large|huge|giant|gigantic)(?P<distilled>_distilled)?"
    r"_patch(?P<patch>8|14|16|32)_(?:224|384|(?P<registers>reg4_)?(?P<dinov2>dinov2))"
)
_HEADS_AND_DEPTH = {
    "tiny": (3, 12),
    "small": (6, 12),
    "base": (12, 12),
    "large": (16, 24),
    "huge": (16, 32),
    "giant": (16, 40),
    "gigantic": (16, 48),
}
_GIANT_DINOV2 = {"num_heads": 24, "mlp_layer": "SwiGLUPacked", "act_layer": "SiLU"}
# Any other argument may change what timm computes, and so may any other value of a fixed one.
_FREE_ARGUMENTS = {
    *("img_size", "patch_size", "embed_dim", "depth", "num_heads", "mlp_ratio", "mlp_layer", "act_layer"),
    *("init_values", "reg_tokens", "no_embed_class", "dynamic_img_size", "dynamic_img_pad"),
}
_FIXED_ARGUMENTS = {"global_pool": "token", "class_token": True, "qkv_bias": True, "fc_norm": False}
_IS_GATED = {("Mlp", "GELU"): False, ("SwiGLUPacked", "SiLU"): True}


@dataclass(frozen=True)
class Layout:
    """`gated` is packed SwiGLU in place of GELU. `places_prefix` is whether the prefix tokens have positions."""

    heads: int
    depth: int
    distilled: bool
    gated: bool
    places_prefix: bool


def is_plain_vit(config: ModelConfig) -> bool:
    return layout_of(config) is not None


def layout_of(config: ModelConfig) -> Layout | None:
    """None for a network that only torch can run."""
    name = _NAME.fullmatch(config.architecture)
    given = {key: value for key, value in config.model_args.items() if (key, value) not in _FIXED_ARGUMENTS.items()}
    if name is None or not given.keys() <= _FREE_ARGUMENTS:
        return None
    heads, depth = _HEADS_AND_DEPTH[name["size"]]
    arguments: dict[str, Any] = {
        **{"num_heads": heads, "depth": depth, "mlp_layer": "Mlp", "act_layer": "GELU"},
        **{"patch_size": int(name["patch"]), "no_embed_class": bool(name["registers"])},
        **(_GIANT_DINOV2 if name["dinov2"] and name["size"] == "giant" else {}),
        **given,
    }
    gated = _IS_GATED.get((arguments["mlp_layer"], arguments["act_layer"]))
    size, patch = (config.preprocessing.height, config.preprocessing.width), _pair(arguments["patch_size"])
    # At another size than its own, timm crops or pads the image, or resamples the positions.
    resamples = arguments.get("dynamic_img_size") and _pair(arguments.get("img_size")) != size
    if gated is None or resamples or patch[0] != patch[1] or size[0] % patch[0] or size[1] % patch[0]:
        return None
    distilled, places_prefix = bool(name["distilled"]), not arguments["no_embed_class"]
    if distilled and (arguments.get("reg_tokens") or not places_prefix):
        return None
    return Layout(arguments["num_heads"], arguments["depth"], distilled, gated, places_prefix)


def _pair(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value, value)
