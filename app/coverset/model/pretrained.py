"""Opens a checkpoint file, a timm folder or a hub model, and never leaves a tensor out."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import timm
import timm.models
import torch
from timm.models import VisionTransformer
from timm.models._hub import load_state_dict_from_hf, load_state_dict_from_path
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from coverset.errors import InvalidInput
from coverset.model.architecture import build, heads, layer_names
from coverset.model.misfit import Tensors, refuse_misfit, shown_arguments

SOURCE_PREFIXES = ("hf-hub:", "hf_hub:", "local-dir:")
_PATCHES = "patch_embed.proj.weight"

Size = tuple[int, int] | None


def open_pretrained(source: str, size: Size, model_args: Mapping[str, Any], new_head: int | None = None) -> nn.Module:
    """Load a timm folder or a hub model. Position embeddings are resampled to `size`.

    With `new_head`, any classifier gives way to an untrained one with that many outputs, or with 0 to none.
    """
    if Path(source).is_dir():
        source = f"local-dir:{source}"
    elif not source.startswith(SOURCE_PREFIXES) and not timm.is_model(source):
        raise InvalidInput(
            "The model is no file, no folder and no name that timm knows. Give a path, a name such as "
            "deit_tiny_patch16_224.fb_in1k, or hf-hub:OWNER/NAME."
        )
    with _explained(
        "timm can't load the pretrained model ({kind}). A hub model needs a network and a name that exists; a "
        "folder needs timm's config.json and the weights that go with it. Check any --model-arg too."
    ):
        name, recorded, arguments = _resolve(source, size, model_args)
        weights = _published_weights(recorded)
        arguments |= {} if new_head is None else {"num_classes": new_head}
        arguments = _completed(name, recorded, arguments, weights, size)
        return _load(name, recorded, arguments, weights, new_head is not None)


def open_checkpoint(
    path: Path, architecture: str, size: Size, model_args: Mapping[str, Any], classes: int, prefer_ema: bool
) -> nn.Module:
    """Load a file of weights. With 0 classes, its classifier is dropped and its positions are resampled to `size`."""
    weights = _read_weights(path, prefer_ema)
    with _explained("timm can't build the architecture with these arguments ({error})."):
        name, recorded, arguments = _resolve(architecture, size, {**model_args, "num_classes": classes})
        arguments = _completed(name, recorded, arguments, weights, size)
        if classes:
            model = build(name, arguments, pretrained_cfg=recorded)
            refuse_misfit(model.state_dict(), weights)
            model.load_state_dict(weights)
            return model
        outline = _outline(name, recorded, arguments)
        if isinstance(outline, VisionTransformer) and _PATCHES in weights:
            # timm would quietly resample the patches to a mistaken architecture, and the positions to its usual size.
            refuse_misfit({_PATCHES: outline.state_dict()[_PATCHES]}, {_PATCHES: weights[_PATCHES]})
            if size is None and "img_size" not in model_args and "pos_embed" in weights:
                arguments["img_size"] = _trained_side(outline, weights)
        return _load(name, recorded, arguments, weights, new_head=True)


@contextmanager
def _explained(message: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput:
        raise
    except Exception as error:
        raise InvalidInput(message.format(kind=type(error).__name__, error=error)) from error


def _resolve(source: str, size: Size, model_args: Mapping[str, Any]) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The architecture, what timm has on record for it, and its arguments."""
    # timm passes the size on only to those architectures that are built for one.
    arguments = timm.models.resolve_model_input_args(source, {"input_size": (3, *size)} if size else {}, **model_args)
    return arguments.pop("model_name"), arguments.pop("pretrained_cfg"), arguments


def _published_weights(recorded: Mapping[str, Any]) -> Tensors:
    """Empty for one of timm's own names, whose arguments are known and whose weights timm fetches."""
    weights: Tensors = {}
    if recorded.get("source") == "local-dir":
        weights = load_state_dict_from_path(recorded["file"])
    elif recorded.get("source") == "hf-hub" and recorded.get("custom_load") != "hf":
        file = recorded.get("hf_hub_filename") or "pytorch_model.bin"
        weights = load_state_dict_from_hf(recorded["hf_hub_id"], file, weights_only=True)
    return weights


def _read_weights(path: Path, prefer_ema: bool) -> dict[str, Any]:
    with _explained(
        "The checkpoint is damaged, or holds Python objects, which are never loaded since they can run code. "
        "Save the weights alone, with torch.save(model.state_dict(), ...) or as a .safetensors file."
    ):
        weights = timm.models.load_state_dict(str(path), use_ema=prefer_ema, weights_only=True)
        # timm unwraps "state_dict", "model" and their EMA twins. This key is the one in PyTorch's tutorials.
        weights = dict(timm.models.clean_state_dict(weights.get("model_state_dict", weights)))
    if not weights:
        raise InvalidInput("The checkpoint holds no weights. Save it again.")
    return weights


def _completed(
    name: str, recorded: dict[str, Any], given: Mapping[str, Any], weights: Tensors, size: Size
) -> dict[str, Any]:
    """Add what the config leaves to the caller's code, as those of pathology foundation models do."""
    arguments = dict(given)
    if layer_names(arguments).get("mlp_layer") == "SwiGLUPacked":
        # timm would gate with GELU, and every tensor would still fit.
        arguments.setdefault("act_layer", "SiLU")
    outline = _outline(name, recorded, arguments)
    if isinstance(outline, VisionTransformer):
        arguments = shown_arguments(outline, weights) | arguments
        if size:
            # With dynamic_img_size, timm would resample the positions for every image instead of once.
            arguments["img_size"] = size
    # Without pooling a model gives all its tokens, and a head needs one vector.
    if "" in (arguments.get("global_pool"), getattr(outline, "global_pool", None)):
        arguments["global_pool"] = "avg" if getattr(outline, "cls_token", None) is None else "token"
        if isinstance(outline, VisionTransformer) and outline.cls_token is None:
            arguments.setdefault("fc_norm", False)
    return arguments


def _outline(name: str, recorded: dict[str, Any], arguments: Mapping[str, Any]) -> nn.Module | None:
    """The model without memory for its weights, if it can be built so. The real build reports any fault."""
    try:
        with torch.device("meta"):
            return build(name, arguments, pretrained_cfg=recorded)
    except Exception:
        return None


def _trained_side(model: Any, weights: Tensors) -> int:
    patches = weights["pos_embed"].shape[1] - (0 if model.no_embed_class else model.num_prefix_tokens)
    return math.isqrt(patches) * int(model.patch_embed.patch_size[0])


def _load(
    name: str, recorded: dict[str, Any], arguments: dict[str, Any], weights: Tensors, new_head: bool
) -> nn.Module:
    """Let timm rename and resample the tensors, and check them just before it loads them.

    Its own check is off whenever the number of classes changes, and for some architectures always.
    """

    def check(model: nn.Module, given: dict[str, Any], prefix: str, *_: object) -> None:
        if prefix or not hasattr(model, "pretrained_cfg"):
            return
        expected = model.state_dict()
        if new_head:
            classifier = tuple(f"{path}." for path, module in model.named_modules() if module in heads(model))
            for key in [key for key in given if key.startswith(classifier)]:
                del given[key]
            given.update({key: tensor for key, tensor in expected.items() if key.startswith(classifier)})
        # Batch norm's counter is no weight, and older checkpoints have none.
        given.update({key: expected[key] for key in expected.keys() - given.keys() if key.endswith("batches_tracked")})
        refuse_misfit(expected, given)

    source = {"source": "", "state_dict": dict(weights)} if weights else {}
    with ExitStack() as hooks:
        # timm builds and loads in one call, so the model can be reached only as it takes on its layers.
        watched: set[nn.Module] = set()

        def watch(parent: nn.Module, _name: str, _layer: nn.Module) -> None:
            if parent not in watched:
                watched.add(parent)
                hooks.enter_context(parent.register_load_state_dict_pre_hook(check))

        hooks.enter_context(register_module_module_registration_hook(watch))
        model: Any = build(name, arguments, pretrained=True, pretrained_cfg=recorded | source)
    model.pretrained_cfg.pop("state_dict", None)
    return model  # type: ignore[no-any-return]
