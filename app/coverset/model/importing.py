"""Turns a timm checkpoint, folder or hub model into a bundle."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import timm
import timm.models
import torch
from torch import Tensor, nn

from coverset.errors import InvalidInput
from coverset.images import name_key
from coverset.images.preprocessing import ColourPolicy, Interpolation, Preprocessing
from coverset.model.bundle import ModelConfig
from coverset.model.network import Network
from coverset.model.saving import refuse_taken, save_bundle
from coverset.model.training_hashes import TrainingHashes

SOURCE_PREFIXES = ("hf-hub:", "local-dir:")


@dataclass(frozen=True)
class ImportOptions:
    """What a checkpoint doesn't say about itself. Preprocessing left as None is the one that timm has on record."""

    classes: Sequence[str] | None = None
    architecture: str | None = None
    model_args: Mapping[str, Any] = field(default_factory=dict)
    input_size: tuple[int, int] | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    interpolation: Interpolation | None = None
    colour: ColourPolicy = "stored"
    tile_microns: float | None = None
    prefer_ema: bool = True


def import_bundle(source: str, destination: Path, options: ImportOptions) -> ModelConfig:
    """Save `source` (a checkpoint file, a timm folder or a hub name) as a bundle whose logits equal timm's."""
    refuse_taken(destination)
    path = Path(source)
    if path.is_file():
        model = _open_checkpoint(path, options)
    else:
        model = open_pretrained(source, options.input_size, options.model_args)
    config = describe(model, _class_order(model, options.classes), options)
    _try_out(model, config)
    hashes = TrainingHashes.load(path) if path.is_dir() else None
    save_bundle(
        destination, config, model.state_dict(), hashes=hashes, card=_card(destination.name, config), half=False
    )
    return config


def open_pretrained(source: str, input_size: tuple[int, int] | None, model_args: Mapping[str, Any]) -> nn.Module:
    """Load a timm folder or a hub model. Position embeddings are resampled to `input_size`."""
    if Path(source).is_dir():
        source = f"local-dir:{source}"
    elif not source.startswith(SOURCE_PREFIXES) and not timm.is_model(source):
        raise InvalidInput(
            "The model is no file, no folder and no name that timm knows. Give a path, a name such as "
            "deit_tiny_patch16_224.fb_in1k, or hf-hub:OWNER/NAME."
        )
    try:
        return _create(source, input_size, model_args, pretrained=True)
    except Exception as error:
        raise InvalidInput(
            f"timm can't load the pretrained model ({type(error).__name__}). A hub model needs a network and a name "
            "that exists; a folder needs timm's config.json and the weights that go with it."
        ) from error


def describe(model: nn.Module, classes: Sequence[str], options: ImportOptions) -> ModelConfig:
    """The config that rebuilds a timm model."""
    recorded = _recorded(model)
    height, width = options.input_size or timm.models.get_model_input_config(model)["input_size"][1:]
    mean, std = tuple(options.mean or recorded["mean"]), tuple(options.std or recorded["std"])
    if len(mean) != 3 or len(std) != 3 or not all(0 <= m <= 1 and 0 < s <= 1 for m, s in zip(mean, std, strict=True)):
        raise InvalidInput("The mean and std need three values each, for red, green and blue on a scale from 0 to 1.")
    interpolation = options.interpolation or recorded["interpolation"]
    if interpolation not in get_args(Interpolation):
        raise InvalidInput(f"Choose an --interpolation: one of {', '.join(get_args(Interpolation))}.")
    if options.tile_microns is not None and not 1 <= options.tile_microns <= 100_000:
        raise InvalidInput(
            "Give --tile-microns as the side of one image in microns, such as 112 for 224 pixels at 20x."
        )
    # A bundle's classes give the size of the head, and its input is always RGB.
    model_args = {k: v for k, v in timm.models.get_model_args(model).items() if k not in ("num_classes", "in_chans")}
    preprocessing = Preprocessing(height, width, interpolation, options.colour)
    stored_args = json.loads(json.dumps(model_args))
    return ModelConfig(
        recorded["architecture"],
        tuple(classes),
        preprocessing,
        mean,
        std,
        stored_args,
        tile_microns=options.tile_microns,
    )


def _recorded(model: Any) -> dict[str, Any]:
    return dict(model.pretrained_cfg)


def _create(name: str, size: tuple[int, int] | None, model_args: Mapping[str, Any], *, pretrained: bool) -> nn.Module:
    # timm passes the size on only to those architectures that are built for one.
    request = {"input_size": (3, *size)} if size else {}
    arguments = timm.models.resolve_model_input_args(name, request, **model_args)
    model: nn.Module = timm.create_model(pretrained=pretrained, **arguments)
    return model


def _open_checkpoint(path: Path, options: ImportOptions) -> nn.Module:
    if options.architecture is None or not timm.is_model(options.architecture):
        raise InvalidInput("A checkpoint file needs --architecture: timm's name for it, such as deit_tiny_patch16_224.")
    if options.classes is None:
        raise _no_classes()
    weights = _read_weights(path, options.prefer_ema)
    model_args = {**options.model_args, "num_classes": len(options.classes)}
    try:
        model = _create(options.architecture, options.input_size, model_args, pretrained=False)
    except Exception as error:
        raise InvalidInput(f"timm can't build the architecture with these arguments ({error}).") from error
    _refuse_misfit(model.state_dict(), weights)
    model.load_state_dict(weights)
    return model


def _read_weights(path: Path, prefer_ema: bool) -> dict[str, Any]:
    try:
        weights = timm.models.load_state_dict(str(path), use_ema=prefer_ema, weights_only=True)
        # timm unwraps "state_dict", "model" and their EMA twins. This key is the one in PyTorch's tutorials.
        return dict(timm.models.clean_state_dict(weights.get("model_state_dict", weights)))
    except Exception as error:
        raise InvalidInput(
            "The checkpoint is damaged, or holds Python objects, which are never loaded since they can run code. "
            "Save the weights alone, with torch.save(model.state_dict(), ...) or as a .safetensors file."
        ) from error


def _refuse_misfit(expected: Mapping[str, Tensor], given: Mapping[str, Any]) -> None:
    missing, unknown = expected.keys() - given.keys(), given.keys() - expected.keys()
    if missing or unknown:
        raise InvalidInput(
            f"The checkpoint doesn't fit the architecture: it lacks {len(missing)} tensors {sorted(missing)[:3]} and "
            f"has {len(unknown)} others. Check --architecture (a distilled DeiT has a name of its own) and --model-arg."
        )
    for name, tensor in expected.items():
        shape = tuple(getattr(given[name], "shape", ()))
        if shape != tensor.shape:
            raise InvalidInput(
                f"The checkpoint's {name} has shape {shape} where {tuple(tensor.shape)} is expected. "
                "Check the number of classes, --input-size and --architecture."
            )


def _class_order(model: Any, given: Sequence[str] | None) -> list[str]:
    stored = _recorded(model).get("label_names")
    if isinstance(stored, dict):
        stored = [name for _, name in sorted(stored.items(), key=lambda entry: int(entry[0]))]
    if not given and not stored:
        raise _no_classes()
    classes = [str(name).strip() for name in given or stored or ()]
    if stored and any(name in stored and stored.index(name) != index for index, name in enumerate(classes)):
        raise InvalidInput("The model's config lists these classes in another order. Leave --classes out to use it.")
    if len(classes) != model.num_classes or len(classes) < 2:
        raise InvalidInput(
            f"{len(classes)} classes were named and the model has {model.num_classes} outputs. "
            "It needs one output for each class, and at least two."
        )
    if not all(classes) or len(set(map(name_key, classes))) < len(classes):
        raise InvalidInput("Give each class a name of its own. Labels are matched whatever their case and spacing.")
    return classes


def _no_classes() -> InvalidInput:
    return InvalidInput(
        "The model doesn't name its classes, and a guessed order would swap diagnoses. "
        "Give --classes or --classes-file, in the order of its outputs."
    )


def _try_out(model: nn.Module, config: ModelConfig) -> None:
    """Rebuild the model as serving will, so that a bundle which can't run is never saved."""
    size = (2, config.preprocessing.height, config.preprocessing.width, 3)
    pixels = torch.randint(256, size, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    try:
        rebuilt = timm.create_model(config.architecture, num_classes=len(config.classes), **config.model_args)
        rebuilt.load_state_dict(model.state_dict())
        with torch.inference_mode():
            original, served = (Network(each, config).eval()(pixels) for each in (model, rebuilt))
        torch.testing.assert_close(served, original.view(2, len(config.classes)))
    except Exception as error:
        raise InvalidInput(
            f"The model gives no usable logits for an RGB image of {size[1]} x {size[2]} pixels. "
            "It must be a classifier with three input channels and finite weights. Check --input-size and --model-arg."
        ) from error


def _card(name: str, config: ModelConfig) -> str:
    return (
        f"# {name}\n\nAn imported `{config.architecture}`. Its classes, in the order of its outputs: "
        f"{', '.join(config.classes)}.\n\nCalibrate it only on patients that it was neither trained nor validated on. "
        "Coverset can check that only for models that it trained.\n"
    )
