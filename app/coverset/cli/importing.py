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
    name: Annotated[
        str | None, typer.Option(help="The new model's name. A backbone from the hub can keep its own.")
    ] = None,
    backbone: Annotated[
        bool, typer.Option("--backbone", help="Keep no classifier: the model is a base for `adapt` and `train`.")
    ] = False,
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
    if backbone and samples:
        raise InvalidInput("A backbone has no classes to be tuned on. Leave --samples out.")
    name = _own_name(source, backbone) if name is None else name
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
        backbone=backbone,
    )
    from coverset.service.wiring import note_in_trail

    config = import_bundle(source, destination, options)
    sizing = config.preprocessing
    typer.echo(
        f"Saved {destination}. Check that this is how the model was trained:\n"
        f"  classes  {', '.join(config.classes) or 'none: it is a backbone'}\n"
        f"  input    the whole image at {sizing.height} x {sizing.width}, {sizing.interpolation}\n"
        f"  mean     {config.mean}\n  std      {config.std}"
    )
    # Only an architecture with position embeddings to resample records an img_size.
    cost = sizing.height * sizing.width / 224**2
    if backbone and input_size is None and cost > 2 and "img_size" in config.model_args:
        typer.echo(f"It would be much faster with --input-size 224: at this size it does {cost:.0f} times the work.")
    typer.echo(
        f"Next, run `coverset adapt --base {name}` on labelled images."
        if backbone
        else "Next, run `coverset calibrate` on patients that it has never seen."
    )
    note_in_trail("model_made", name, by="import")
    if samples:
        tune(samples, name)


def _own_name(source: str, backbone: bool) -> str:
    """A timm name as it is, and the NAME of hf-hub:OWNER/NAME@REVISION."""
    match = re.fullmatch(r"hf[-_]hub:(?:[^/]+/)?([^/@]+)(?:@.+)?|([\w.-]+)", source)
    if not backbone or match is None or Path(source).exists():
        raise InvalidInput("Give the new model a name with --name.")
    return re.sub(r"[^A-Za-z0-9._-]", "-", match[1] or match[2]).lstrip("._-")[:64]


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
