"""`coverset predict --case`."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from coverset.catalog.loaded_model import LoadedModel
from coverset.cli.output import print_table, progress_bar, say
from coverset.cli.slides import write_exports
from coverset.errors import CoversetError
from coverset.jobs.answer_case import files_at
from coverset.schemas.calibrations import Guarantee
from coverset.schemas.cases import CaseAnswer, CaseCounts, Count, TellingImage
from coverset.schemas.options import PredictionOptions, SlideOptions
from coverset.service.wiring import Service


def predict_case(
    service: Service,
    model: LoadedModel,
    asked: PredictionOptions,
    paths: Sequence[Path],
    are_slides: bool,
    options: SlideOptions,
    output: Path,
    as_json: bool,
) -> int:
    """Write the results to a folder named after the job, and return how many files were not used."""
    with progress_bar("Answering") as progress:
        job = service.cases.from_paths(model, service.cases.task(model, asked), paths, are_slides, options, progress)
    if not isinstance(result := job.result, CaseAnswer | CaseCounts):
        raise CoversetError(job.error.detail if job.error else "The job was cancelled.")
    write_exports(service, job, folder := output / job.id)
    with ExitStack() as stack:
        files = [] if are_slides else files_at(paths, service.settings.limits, None, stack)
        names = [file.name for file in files] or [str(path) for path in paths]
    if as_json:
        print(job.model_dump_json())
    elif isinstance(result, CaseAnswer):
        _show_set(result, names)
    else:
        rows = ((each.label, *_figures(each, result), _promise(each)) for each in result.counts)
        print_table(["class", "share", "interval", "coverage"], rows)
    for note in [*(f"{names[each.index]}: {each.problem}" for each in result.unused_files), *result.notes]:
        say(note, stderr=True)
    say(f"Wrote {folder}", stderr=True)
    return len(result.unused_files)


def _show_set(result: CaseAnswer, names: Sequence[str]) -> None:
    def named(image: TellingImage) -> str:
        return names[image.index] + ("" if image.x is None else f" at {image.x}, {image.y}")

    say(f"{result.decision}: {result.headline}, from {result.images:,} image(s)")
    print_table(
        ["class", "in the set", "probability", "coverage"],
        (
            (
                each.label,
                "yes" if each.in_set else "no",
                "-" if result.unjudged else f"{each.probability:.3f}",
                _promise(each.guarantee),
            )
            for each in result.classes
        ),
    )
    rows = [(each.label, named(image), f"{image.weight:+.3f}") for each in result.explanations for image in each.images]
    if rows:
        print_table(["for", "image", "contribution"], rows)


def _figures(count: Count, result: CaseCounts) -> tuple[str, str]:
    interval = (
        "none" if (count.low, count.high, count.guaranteed) == (0, 1, False) else f"{count.low:.1%} to {count.high:.1%}"
    )
    return "-" if result.unjudged else f"{count.share:.1%}", interval


def _promise(each: Count | Guarantee) -> str:
    return f"{'about ' * each.approximate}{100 * each.coverage:g}%" if each.guaranteed else "no guarantee"
