"""`coverset train`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from coverset.catalog.folders import bundle_path, model_names, new_bundle_path
from coverset.cli.importing import TileMicrons
from coverset.cli.output import staged_progress
from coverset.images.preprocessing import ColourPolicy
from coverset.service.settings import Settings
from coverset.training.card import summary
from coverset.training.recipe import DEIT_SIZES, PRESETS, Precision, Preset


def _override(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Changes to the recipe")


def train(
    data: Annotated[Path, typer.Argument(help="A labelled folder or archive.")],
    name: Annotated[str, typer.Option(help="The new model's name.")],
    labels: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A table of file, label and patient.")
    ] = None,
    recipe: Annotated[Preset, typer.Option(help="head-only takes minutes on a laptop.")] = "default",
    tile_microns: TileMicrons = None,
    held_out: Annotated[
        Path | None, typer.Option(help="Where held-out images go.", show_default="NAME-held-out.zip")
    ] = None,
    hash_patients: Annotated[
        bool, typer.Option(help="Record patients as well as images, so that calibration can refuse them.")
    ] = True,
    restart: Annotated[bool, typer.Option("--restart", help="Discard an unfinished training of this name.")] = False,
    architecture: Annotated[
        list[str] | None,
        _override("tiny, small, base, a served model, a timm name or a folder. Repeat it to let validation choose."),
    ] = None,
    input_size: Annotated[int | None, _override("The side, in pixels, that images are resized to.")] = None,
    depth: Annotated[int | None, _override("Keep only this many of the transformer's blocks.")] = None,
    views: Annotated[int | None, _override("Average 1, 2, 4 or 8 flips and turns of each image when serving.")] = None,
    colour: Annotated[ColourPolicy | None, _override("Ignore embedded ICC profiles, or convert to sRGB.")] = None,
    epochs: Annotated[int | None, _override("Passes over the training images.")] = None,
    patience: Annotated[int | None, _override("Stop after this many epochs without a better validation loss.")] = None,
    batch_size: Annotated[int | None, _override("Images in each step.")] = None,
    learning_rate: Annotated[float | None, _override("The highest learning rate.")] = None,
    stain: Annotated[float | None, _override("How much the amount of each stain is varied.")] = None,
    patch_share: Annotated[float | None, _override("Train faster on this share of patches, the most stained.")] = None,
    merge: Annotated[bool | None, _override("Train with merged tokens, so that serving may merge more.")] = None,
    folds: Annotated[int | None, _override("How many validation folds to train on.")] = None,
    validation_share: Annotated[float | None, _override("The share of patients in each validation fold.")] = None,
    held_out_share: Annotated[float | None, _override("The share of patients kept back for calibration.")] = None,
    precision: Annotated[Precision | None, _override("auto is mixed precision where the hardware has it.")] = None,
    seed: Annotated[int | None, _override("Decides the split and every other random choice.")] = None,
) -> None:
    """Fine-tune a DeiT or any model on labelled images. After an interruption, the same command resumes."""
    settings = Settings()
    destination = new_bundle_path(settings.models, name)
    changes: dict[str, Any] = {
        "architectures": tuple(_source(each, settings) for each in architecture) if architecture else None,
        "input_size": input_size,
        "depth": depth,
        "views": views,
        "tile_microns": tile_microns,
        "colour": colour,
        "epochs": epochs,
        "patience": patience,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "stain": stain,
        "patch_share": patch_share,
        "merge": merge,
        "folds": folds,
        "validation_share": validation_share,
        "held_out_share": held_out_share,
        "precision": precision,
        "seed": seed,
    }
    chosen = replace(PRESETS[recipe], **{field: value for field, value in changes.items() if value is not None})
    if chosen.held_out_share and held_out is None:
        held_out = Path(f"{name}-held-out.zip")
    from coverset.service.wiring import note_in_trail
    from coverset.training import trainer

    with staged_progress() as progress:
        result = trainer.train(
            data,
            destination,
            chosen,
            labels=labels,
            held_out=held_out,
            hash_patients=hash_patients,
            restart=restart,
            limits=settings.limits,
            on_progress=progress,
        )
    typer.echo("\n".join(summary(result)))
    typer.echo(f"Saved {destination}. Next, run `coverset calibrate` on {held_out or 'other patients'}.")
    note_in_trail("model_made", name, by="train")


def _source(architecture: str, settings: Settings) -> str:
    """A served model goes before a folder of its name, which is more likely to hold its data."""
    if architecture not in DEIT_SIZES and architecture in model_names(settings.model_folders):
        return str(bundle_path(settings.model_folders, architecture))
    return DEIT_SIZES.get(architecture, architecture)
