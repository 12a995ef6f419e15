"""`coverset import`."""

import ast
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from coverset.catalog.folders import new_bundle_path
from coverset.cli.tune import tune
from coverset.errors import InvalidInput
from coverset.images.preprocessing import ColourPolicy, Interpolation
from coverset.service.settings import Settings

Triple = tuple[float, float, float] | None
TileMicrons = Annotated[float | None, typer.Option(help="The side of tissue that one image shows. Slides need it.")]


def import_model(
    source: Annotated[str, typer.Argument(help="A checkpoint file, a timm folder, a timm name or hf-hub:OWNER/NAME.")],
    name: Annotated[str, typer.Option(help="The new model's name.")],
    classes: Annotated[str | None, typer.Option(help="Class names in the order of the outputs, with commas.")] = None,
    classes_file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="The same, one name on each line.")
    ] = None,
    architecture: Annotated[str | None, typer.Option(help="timm's name for a checkpoint's architecture.")] = None,
    model_arg: Annotated[list[str] | None, typer.Option(help="KEY=VALUE for timm.create_model. Repeatable.")] = None,
    input_size: Annotated[str | None, typer.Option(help="Pixels, as 224 or as HEIGHTxWIDTH.")] = None,
    mean: Annotated[Triple, typer.Option(help="Red, green and blue, from 0 to 1.")] = None,
    std: Annotated[Triple, typer.Option(help="Red, green and blue, from 0 to 1.")] = None,
    interpolation: Annotated[Interpolation | None, typer.Option(help="The filter that resizes images.")] = None,
    colour: Annotated[ColourPolicy, typer.Option(help="Ignore embedded ICC profiles, or convert to sRGB.")] = "stored",
    tile_microns: TileMicrons = None,
    ema: Annotated[bool, typer.Option(help="Take a checkpoint's averaged weights if it has them.")] = True,
    samples: Annotated[
        Path | None, typer.Option(exists=True, help="Labelled images, such as its training data, to `tune` it on.")
    ] = None,
) -> None:
    """Turn a timm model into a bundle. Preprocessing that isn't given is the one that timm has on record."""
    destination = new_bundle_path(Settings().models, name)
    from coverset.model.importing import ImportOptions, import_bundle

    options = ImportOptions(
        classes=_class_names(classes, classes_file),
        architecture=architecture,
        model_args=dict(map(_model_argument, model_arg or ())),
        input_size=None if input_size is None else _size(input_size),
        mean=mean,
        std=std,
        interpolation=interpolation,
        colour=colour,
        tile_microns=tile_microns,
        prefer_ema=ema,
    )
    config = import_bundle(source, destination, options)
    sizing = config.preprocessing
    typer.echo(
        f"Saved {destination}. Check that this is how the model was trained:\n"
        f"  classes  {', '.join(config.classes)}\n"
        f"  input    the whole image at {sizing.height} x {sizing.width}, {sizing.interpolation}\n"
        f"  mean     {config.mean}\n  std      {config.std}\n"
        "Next, run `coverset calibrate` on patients that it has never seen."
    )
    if samples:
        tune(samples, name)


def _class_names(listed: str | None, file: Path | None) -> list[str] | None:
    if file is None:
        return None if listed is None else listed.split(",")
    if listed is not None:
        raise InvalidInput("Give either --classes or --classes-file.")
    try:
        return file.read_text(encoding="utf-8-sig").strip().splitlines()
    except UnicodeDecodeError as error:
        raise InvalidInput("The file of classes isn't UTF-8 text. Save it as that, one name on each line.") from error


def _size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d{0,3})(?:x([1-9]\d{0,3}))?", text)
    if match is None:
        raise InvalidInput("Give --input-size in pixels, as 224 or as HEIGHTxWIDTH.")
    return int(match[1]), int(match[2] or match[1])


def _model_argument(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InvalidInput("Give each --model-arg as KEY=VALUE, such as global_pool=avg.")
    try:
        return key, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return key, value
