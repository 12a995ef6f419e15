"""Annotated slides as a labelled set, whose tiles are read when they are needed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from coverset.errors import Fault, InvalidInput, TooLarge
from coverset.images.entries import Entry, Listing, faulty_rows
from coverset.images.files import File, path_parts
from coverset.images.labelled import LabelledImage, LabelledSet, match_labels
from coverset.images.limits import Limits
from coverset.images.preprocessing import Preprocessing
from coverset.images.slides import pixels
from coverset.images.slides.listing import AnnotatedSlide
from coverset.images.slides.locating import unpacked
from coverset.images.slides.reader import open_reader
from coverset.images.slides.regions import UNLABELLED, Region, label_tiles, lies_outside, read_regions
from coverset.images.slides.survey import survey_slide


@contextmanager
def open_annotated(
    slides: Sequence[AnnotatedSlide],
    files: Sequence[File],
    classes: Sequence[str] | None,
    tile_microns: float,
    preprocessing: Preprocessing,
    limits: Limits,
    scratch: Path | None,
    keep_going: Callable[[], None],
) -> Iterator[LabelledSet]:
    names, indices, regions, passed_over = _read_labels(slides, classes, limits)
    images: list[LabelledImage] = []
    faults, straddling = [], 0
    with unpacked(files, limits, scratch, keep_going) as folder, open_reader(limits.slide_pause_seconds) as reader:

        def cut(slide: AnnotatedSlide, drawn: list[Region]) -> tuple[list[LabelledImage], int]:
            path = folder.joinpath(*path_parts(slide.name))
            path = reader.call(pixels.find_slide, path) if path.is_dir() else path
            source = pixels.Source(path, preprocessing.colour, limits)
            survey = survey_slide(reader, source, slide.mpp, tile_microns, preprocessing, lambda *_: keep_going())
            grid = survey.grid
            if lies_outside(drawn, grid):
                raise InvalidInput("A region lies outside the slide. Check that the regions are this slide's.")
            labels, left_out = label_tiles(drawn, indices, grid, survey.positions)
            tiles = []
            for (x, y), label in zip(grid.corners(survey.positions).tolist(), labels.tolist(), strict=True):
                if label != UNLABELLED:
                    read = partial(reader.call, pixels.encode_tile, source, grid, x, y)
                    tiles.append(LabelledImage(File(f"{slide.name}#{x},{y}", 0, read), label, slide.patient, slide.row))
            if not tiles:
                raise InvalidInput("No tile of tissue lies mostly in a classified region. Check the regions and mpp.")
            return tiles, left_out

        for slide, drawn in zip(slides, regions, strict=True):
            try:
                tiles, left_out = cut(slide, drawn)
            except (InvalidInput, TooLarge) as error:
                faults.append(Fault(slide.name, str(error), slide.row))
                if not reader.is_alive():
                    break
            else:
                images += tiles
                straddling += left_out
                limits.check("slide_tiles", len(images))
        if faults:
            raise faulty_rows(faults)
        notes = [
            f"{len(images):,} tiles were cut from {len(slides):,} annotated slide(s). {straddling:,} more touch a "
            "region but have no class over more than half of them: they were left out, and the guarantee is not "
            "for tiles like them."
        ]
        if passed_over:
            notes.append(f"{passed_over:,} object(s) were not used: they are not classified annotations with an area.")
        yield LabelledSet(names, images, tuple(notes))


def _read_labels(
    slides: Sequence[AnnotatedSlide], classes: Sequence[str] | None, limits: Limits
) -> tuple[tuple[str, ...], dict[str, int], list[list[Region]], int]:
    """Return the classes, each label's index among them, each slide's regions, and the count of other objects."""
    listing, regions, passed_over = Listing(), [], 0
    for slide in slides:
        try:
            drawn, others = read_regions(slide.regions, limits)
        except (InvalidInput, TooLarge) as error:
            listing.faults.append(Fault(slide.regions.name, str(error), slide.row))
            continue
        regions.append(drawn)
        passed_over += others
        labels = sorted({region.label for region in drawn if region.label})
        listing.entries += [Entry(slide.regions, (label,), slide.patient, slide.row) for label in labels]
    matched = match_labels(listing, classes)
    indices = {entry.labels[0]: image.label for entry, image in zip(listing.entries, matched.images, strict=True)}
    return matched.classes, indices, regions, passed_over
