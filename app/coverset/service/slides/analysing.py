"""A slide's job: find the tissue, answer for each tile, and keep the results."""

from collections.abc import Callable
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

import numpy as np

from coverset.conformal.runs import OPENING_ODDS
from coverset.images import Limits, PreparedImage, in_groups, map_ahead
from coverset.images.slides.grid import require_scale
from coverset.images.slides.locating import main_file
from coverset.images.slides.pixels import Source
from coverset.images.slides.reader import Reader, open_reader
from coverset.images.slides.survey import Survey, read_tiles, survey_slide
from coverset.model.runner import GROUP_SIZE, Reading
from coverset.service.answers import SlideSummary
from coverset.service.orders import Order
from coverset.service.slides.pictures import draw_pictures
from coverset.service.slides.summary import summarise
from coverset.service.slides.tiles import Parts, Tiles, encode, tiles_of
from coverset.store.durable import write_private

TILES_FILE = "tiles.npy"
_SURVEY_SHARE = 0.05

Report = Callable[[float, float], None]


def analyse(
    order: Order, slide: Path, mpp: float | None, limits: Limits, workspace: Path, report: Report
) -> tuple[SlideSummary, Tiles, dict[str, bytes]]:
    """Return the summary, the tiles and the files to keep. What is already finished in `workspace` is not redone."""
    config, saved = order.model.bundle.config, workspace / "survey.npz"
    with (
        open_reader(limits.slide_pause_seconds) as reader,
        main_file(reader, slide, limits, workspace, lambda: report(0, 1)) as path,
    ):
        source = Source(path, config.preprocessing.colour, limits)
        if saved.exists():
            survey = Survey.from_bytes(saved.read_bytes())
        else:
            microns = require_scale(config.tile_microns)
            survey = survey_slide(
                reader, source, mpp, microns, config.preprocessing, lambda done, of: report(_SURVEY_SHARE * done, of)
            )
            write_private(saved, survey.to_bytes())
        parts = Parts(workspace, survey.cells)
        _answer_missing(order, reader, source, survey, parts, report)
    tiles = parts.joined(len(config.classes))
    if order.calibration.runs and len(tiles):
        tiles["decision"][order.calibration.runs.suspects(tiles["strangeness"], OPENING_ODDS)[0]] = "out_of_scope"
    summary = summarise(order, survey, tiles, mpp_given=mpp is not None)
    return summary, tiles, {TILES_FILE: encode(tiles), **draw_pictures(survey, tiles, summary.legend)}


def _answer_missing(order: Order, reader: Reader, source: Source, survey: Survey, parts: Parts, report: Report) -> None:
    if not (missing := parts.missing()):
        return
    runner, cells = order.calibration.runner, np.concatenate(list(missing.values()))
    total, done = len(survey.cells), len(survey.cells) - len(cells)

    def run(group: list[PreparedImage]) -> list[tuple[Reading, bytes]]:
        readings = runner.read([tile.pixels for tile in group], bulk=True)
        return [(reading, tile.digest) for reading, tile in zip(readings, group, strict=True)]

    with (
        closing(read_tiles(reader, source, survey.grid, cells, order.model.bundle.config.preprocessing)) as tiles,
        closing(map_ahead(run, in_groups(tiles, GROUP_SIZE), runner.groups_in_flight)) as groups,
    ):
        outputs = chain.from_iterable(groups)
        for start, part in missing.items():
            readings, digests = [], []
            for reading, digest in islice(outputs, len(part)):
                readings.append(reading)
                digests.append(digest)
                done += 1
                report(_SURVEY_SHARE + (1 - _SURVEY_SHARE) * done / total, 1)
            parts.save(start, tiles_of(part, order.verdicts(readings, digests)))
