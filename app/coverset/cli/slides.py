"""`coverset predict` on whole slides."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from coverset.catalog.loaded_model import LoadedModel
from coverset.cli.output import print_table, progress_bar, say
from coverset.errors import InvalidInput, NotFound
from coverset.exports.formats import EXPORTS
from coverset.schemas.options import PredictionOptions, SlideOptions
from coverset.schemas.slides import SlideSummary
from coverset.service.access import OWNER
from coverset.service.jobs import Job
from coverset.service.wiring import Service


def predict_slides(
    service: Service,
    model: LoadedModel,
    asked: PredictionOptions,
    paths: Sequence[Path],
    options: SlideOptions,
    output: Path,
    form: Literal["table", "json", "csv"],
) -> int:
    """Write each slide's results to a folder of its name, and return how many slides failed."""
    folders = [output / path.resolve().stem for path in paths]
    if len(set(folders)) < len(folders):
        raise InvalidInput("Two slides have the same name, so their results would share a folder. Run them apart.")
    if form == "csv" and paths[1:]:
        raise InvalidInput("--csv prints one slide's tiles. Leave it out: each slide's folder has its tiles.csv.")
    task, failures = service.slides.task(model, asked), 0
    for path, folder in zip(paths, folders, strict=True):
        with progress_bar("Analysing") as progress:
            job = service.slides.from_path(model.name, task, path, options, progress)
        if form == "json":
            print(job.model_dump_json())
        if not isinstance(job.result, SlideSummary):
            say(f"Error: {path}: {job.error.detail if job.error else 'The job was cancelled.'}", stderr=True)
            failures += 1
            continue
        write_exports(service, job, folder)
        if form == "csv":
            with (folder / "tiles.csv").open(encoding="utf-8", newline="") as table:
                sys.stdout.writelines(table)
        elif form == "table":
            _show(path, job.result)
        for note in [*job.result.notes, f"Wrote {folder}"]:
            say(note, stderr=True)
    return failures


def write_exports(service: Service, job: Job, folder: Path) -> None:
    assert job.result is not None
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "summary.json").write_text(job.result.model_dump_json(indent=2), encoding="utf-8")
    for export in (each for each in EXPORTS if job.kind in each.kinds):
        # A case of images has no map.
        with suppress(NotFound):
            content = service.jobs.export(job.id, export, OWNER)
            with (folder / export.name).open("wb") as file:
                file.writelines(content)


def _show(path: Path, summary: SlideSummary) -> None:
    say(f"{path}: {summary.tiles:,} tiles, {summary.area_mm2:.2f} mm²")
    print_table(
        ["decision", "set", "tiles", "mm²", "share"],
        (
            (area.decision, ", ".join(area.prediction_set), area.tiles, f"{area.area_mm2:.2f}", f"{area.share:.1%}")
            for area in summary.areas
        ),
    )
