"""A slide's job: find the tissue, answer for each tile, and keep the results."""

import hashlib
from contextlib import closing
from itertools import chain

import numpy as np
from pydantic import BaseModel
from sqlalchemy import Connection

from coverset.catalog.loaded_model import Predictor
from coverset.conformal.runs import OPENING_ODDS
from coverset.errors import InvalidInput
from coverset.images.slides.grid import require_scale
from coverset.images.slides.locating import main_file
from coverset.images.slides.pixels import Source
from coverset.images.slides.reader import open_reader
from coverset.images.slides.survey import Survey, read_tiles, survey_once
from coverset.inference.loop import infer
from coverset.inference.runner import ImageOutputs
from coverset.jobs.attempt import Attempt, LastStep
from coverset.schemas.options import PredictionOptions
from coverset.schemas.slides import SlideSummary
from coverset.slides.pictures import draw_pictures
from coverset.slides.summary import summarise
from coverset.slides.tiles import TILES_FILE, Tiles, answer, encode, joined
from coverset.store import monitoring, result_files
from coverset.store.parts import Parts

_SURVEY_SHARE = 0.05


class SlideTask(BaseModel):
    """A slide's or a case's stored options. The calibration is fixed here, so that a resumed job never mixes two."""

    calibration_id: str
    asked: PredictionOptions
    mpp: float | None
    # For a file that is read where it lies: a keyed hash of its path, size and time, and of whose it is.
    source: str | None = None


def run_slide(attempt: Attempt) -> LastStep:
    job, task = attempt.job, SlideTask(**attempt.job["options"])
    model = attempt.models.get(job["model"])
    if not attempt.upload.path("slide").exists():
        raise InvalidInput("The slide has been moved or deleted since its job began. Submit it again.")
    predictor = model.predictor(task.asked, task.calibration_id)
    (survey, tiles), rule = _answer_tiles(attempt, predictor, task.mpp), predictor.rule
    if rule.run_test and rule.calibration.source == "reference" and len(tiles):
        tiles["decision"][rule.run_test.suspects(tiles["strangeness"], OPENING_ODDS)[0]] = "out_of_scope"
    summary = summarise(model.name, model.config, rule, survey, tiles, mpp_given=task.mpp is not None)
    files = {TILES_FILE: encode(tiles), **draw_pictures(survey, tiles, summary.legend)}
    result_files.save(attempt.store.results, job["id"], files)

    def finish(connection: Connection) -> SlideSummary:
        if len(tiles):
            # The alarm counts a random tile of the more typical half, since the other half may be tissue that
            # nobody would annotate for a calibration.
            content = hashlib.sha256(files["thumbnail.png"]).hexdigest()
            tile = tiles[tiles["strangeness"].argsort(kind="stable")[int(content, 16) % ((len(tiles) + 1) // 2)]]
            unit = job["patient_hash"] or job["reference_hash"] or content
            likeliest, strangeness = int(tile["probabilities"].argmax()), float(tile["strangeness"])
            monitoring.observe(connection, [monitoring.Observation(rule.series, unit, likeliest, strangeness)])
        return summary

    return finish


def _answer_tiles(attempt: Attempt, predictor: Predictor, mpp: float | None) -> tuple[Survey, Tiles]:
    """What an earlier attempt finished is not redone."""
    config, limits, workspace, report = predictor.config, attempt.limits, attempt.upload.folder, attempt.report
    with (
        open_reader(limits.slide_pause_seconds) as reader,
        main_file(reader, attempt.upload.path("slide"), limits, workspace, lambda: report(0, 1)) as path,
    ):
        source, sizing = Source(path, config.preprocessing.colour, limits), config.preprocessing
        microns, surveying = require_scale(config.tile_microns), lambda done, of: report(_SURVEY_SHARE * done, of)
        survey = survey_once(workspace / "survey.npz", reader, source, mpp, microns, sizing, surveying)
        parts, positions = Parts(workspace / TILES_FILE, len(survey.positions)), survey.positions
        with closing(read_tiles(reader, source, survey.grid, positions[parts.missing], sizing)) as images:
            parts.finish(
                chain.from_iterable(each.rows() for each in infer(predictor.runner, images)),
                lambda numbers, rows: encode(answer(positions[numbers], ImageOutputs.of_rows(rows), predictor.rule)),
                lambda done: report(_SURVEY_SHARE + (1 - _SURVEY_SHARE) * done / len(positions), 1),
            )
    return survey, joined(map(np.load, parts.paths.values()), predictor.rule.class_map)
