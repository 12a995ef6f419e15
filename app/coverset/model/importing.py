"""Turns a timm checkpoint, folder or hub model into a bundle."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import timm
import timm.models
import torch
from timm.layers.patch_embed import PatchEmbed
from timm.models import VisionTransformer
from torch import nn

from coverset.errors import InvalidInput
from coverset.images import name_key
from coverset.images.preprocessing import ColourPolicy, Interpolation, Preprocessing
from coverset.model.architecture import build_from
from coverset.model.bundle import CASE_HEAD_FILE, HEAD_FILE, ModelConfig
from coverset.model.bundle_folder import refuse_taken
from coverset.model.network import Network
from coverset.model.pretrained import open_checkpoint, open_pretrained
from coverset.model.saving import save_bundle
from coverset.model.training_hashes import TrainingHashes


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
    backbone: bool = False


def import_bundle(source: str, destination: Path, options: ImportOptions) -> ModelConfig:
    """Save `source` (a checkpoint file, a timm folder or a hub name) as a bundle whose outputs equal timm's."""
    refuse_taken(destination)
    path = Path(source.removeprefix("local-dir:"))
    if options.backbone and options.classes is not None:
        raise InvalidInput("A backbone has no classes. Leave out either --backbone or the classes.")
    if any((path / name).exists() for name in (HEAD_FILE, CASE_HEAD_FILE)) and not options.backbone:
        raise InvalidInput(
            "This bundle has a head of its own, which importing would lose. Copy its folder into COVERSET_MODELS "
            "instead, or take its network alone with --backbone."
        )
    if path.is_file():
        model = _open_file(path, options)
    else:
        model = open_pretrained(source, options.input_size, options.model_args, 0 if options.backbone else None)
    config = describe(model, () if options.backbone else _class_order(model, options.classes), options)
    if options.backbone:
        require_whole_patches(model, config.preprocessing)
    _try_out(model, config)
    hashes = TrainingHashes.load(path) if path.is_dir() else None
    save_bundle(
        destination, config, model.state_dict(), hashes=hashes, card=_card(destination.name, config), half=False
    )
    return config


def require_whole_patches(model: nn.Module, sizing: Preprocessing) -> None:
    if isinstance(model, VisionTransformer) and isinstance(model.patch_embed, PatchEmbed):
        height, width = model.patch_embed.patch_size
        if sizing.height % height or sizing.width % width:
            raise InvalidInput(f"Make the input size a multiple of {height}, or the model won't see the image's edges.")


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


def _open_file(path: Path, options: ImportOptions) -> nn.Module:
    if options.architecture is None or not timm.is_model(options.architecture):
        raise InvalidInput("A checkpoint file needs --architecture: timm's name for it, such as deit_tiny_patch16_224.")
    if not options.classes and not options.backbone:
        raise _no_classes()
    classes = len(options.classes or ())
    return open_checkpoint(
        path, options.architecture, options.input_size, options.model_args, classes, options.prefer_ema
    )


def _class_order(model: Any, given: Sequence[str] | None) -> list[str]:
    stored = _recorded(model).get("label_names")
    if isinstance(stored, dict):
        stored = [name for _, name in sorted(stored.items(), key=lambda entry: int(entry[0]))]
    if not model.num_classes:
        raise InvalidInput("The model has no classifier. Import it with --backbone, as a base for `coverset adapt`.")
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
        "Give --classes or --classes-file, in the order of its outputs, or --backbone for its embeddings alone."
    )


def _try_out(model: nn.Module, config: ModelConfig) -> None:
    """Rebuild the model as serving will, so that a bundle which can't run is never saved."""
    size = (2, config.preprocessing.height, config.preprocessing.width, 3)
    pixels = torch.randint(256, size, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    try:
        rebuilt = build_from(config)
        rebuilt.load_state_dict(model.state_dict())
        with torch.inference_mode():
            original, served = (Network(each, config).eval().infer(pixels) for each in (model, rebuilt))
        torch.testing.assert_close(served[0], original[0].view(2, len(config.classes)))
        torch.testing.assert_close(served[1], original[1])
    except Exception as error:
        raise InvalidInput(
            f"The model gives no usable {'logits' if config.classes else 'embeddings'} for an RGB image of "
            f"{size[1]} x {size[2]} pixels. It must have three input channels and finite weights. "
            "Check --input-size and --model-arg."
        ) from error


def _card(name: str, config: ModelConfig) -> str:
    use = (
        f"Its classes, in the order of its outputs: {', '.join(config.classes)}.\n\nCalibrate it"
        if config.classes
        else f"It is a backbone, without classes, for `coverset adapt --base {name}`.\n\nCalibrate models made from it"
    )
    return (
        f"# {name}\n\nAn imported `{config.architecture}`. {use} only on patients that it was neither trained nor "
        "validated on. Coverset can check that only for models that it trained.\n"
    )
