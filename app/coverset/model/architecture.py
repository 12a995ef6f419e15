"""Builds a timm model from names alone, so that no config can make Coverset load code."""

from collections.abc import Mapping
from typing import Any

import timm
import timm.layers
from timm.layers.create_act import get_act_layer
from timm.models._input import update_model_args
from torch import nn

from coverset.errors import InvalidInput
from coverset.model.bundle import ModelConfig

# The arguments that timm takes as classes, and the names that a config may give for them.
NAMED_LAYERS: dict[str, dict[str, Any]] = {
    "mlp_layer": {name: getattr(timm.layers, name) for name in ("Mlp", "GluMlp", "SwiGLU", "SwiGLUPacked")},
    "act_layer": {name: getattr(nn, name) for name in ("GELU", "ReLU", "SiLU")},
}


def layer_names(model_args: Mapping[str, Any]) -> dict[str, str]:
    """The layers among the arguments, by the names that a config stores: torch.nn.SiLU is SiLU."""
    names = {}
    for argument, allowed in NAMED_LAYERS.items():
        if (given := model_args.get(argument)) is None:
            continue
        name = str(given).rpartition(".")[2]
        if name in allowed:
            names[argument] = name
        elif argument != "act_layer" or not _is_timms_activation(given):
            raise InvalidInput(f"Give {argument} as one of: {', '.join(allowed)}. No other code is loaded.")
    return names


def build(architecture: str, model_args: Mapping[str, Any], **options: Any) -> nn.Module:
    names = layer_names(model_args)
    layers = {argument: NAMED_LAYERS[argument][name] for argument, name in names.items()}
    model: nn.Module = timm.create_model(architecture, **{**model_args, **layers, **options})
    # timm keeps no record of an argument that is a class.
    update_model_args(model, **names)
    return model


def build_from(config: ModelConfig) -> nn.Module:
    """A bundle's network, with random weights."""
    # A name with a source prefix, such as "hf-hub:", would make timm go online.
    if not timm.is_model(config.architecture):
        raise ValueError("timm doesn't know its architecture")
    return build(config.architecture, config.model_args, num_classes=len(config.network_classes))


def heads(model: Any) -> tuple[nn.Module, ...]:
    """A distilled DeiT has two heads, and averages them."""
    found = model.get_classifier()
    return found if isinstance(found, tuple) else (found,)


def _is_timms_activation(name: Any) -> bool:
    """timm looks names such as gelu_tanh up in a fixed table of its own."""
    try:
        return isinstance(name, str) and get_act_layer(name) is not None
    except KeyError:
        return False
