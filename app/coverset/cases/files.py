"""What a case's job keeps beside its result: every image's weights, a map of its slides and a report to print."""

import base64
import io
import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
from jinja2 import ChoiceLoader, PackageLoader
from PIL import Image, ImageDraw, ImageFont

from coverset import __version__
from coverset.cases.sent_case import Answered, SentCase
from coverset.conformal.arrays import Floats, Indices
from coverset.errors import UnreadableImage
from coverset.evaluation.page import templates
from coverset.images.slides.survey import Survey
from coverset.schemas.cases import CaseAnswer, TellingImage
from coverset.slides.pictures import pale_tissue, png

WEIGHTS_FILE = "weights.npz"
MAP_FILE = "map.png"
REPORT_FILE = "report.html"

_MOST_SHOWN, _MOST_MAPPED = 3, 12
_PANEL_SIDE, _THUMBNAIL_SIDE = 640, 128
_FOR, _AGAINST = (213, 62, 0), (0, 114, 178)
_templates = templates.overlay(
    loader=ChoiceLoader([PackageLoader("coverset.cases"), PackageLoader("coverset.evaluation")])
)


def case_files(case: SentCase, answered: Answered) -> dict[str, bytes]:
    result, columns = answered.result, list(answered.columns)
    if isinstance(result, CaseAnswer):
        shown = {each.label: each.images for each in result.explanations[:_MOST_SHOWN]}
    else:
        largest = sorted(result.counts, key=lambda each: -(each.share or 0))[:_MOST_SHOWN]
        shown = {each.label: each.examples for each in largest if each.examples}
    arrays = {"places": case.places, "digests": case.embedded.arrays["digest"], "weights": answered.weights}
    np.savez(weights := io.BytesIO(), allow_pickle=False, columns=np.array(columns), **arrays)
    files, small_map = {WEIGHTS_FILE: weights.getvalue()}, None
    if picture := _map(case, {label: answered.weights[:, columns.index(label)] for label in shown}):
        files[MAP_FILE], small_map = png(picture), _data_address(picture, 2 * _PANEL_SIDE)
    page = _templates.get_template("case.html").render(
        result=result,
        gallery={label: [(each, _thumbnail(case, each)) for each in images] for label, images in shown.items()},
        map=small_map,
        date=datetime.now(UTC),
        version=__version__,
    )
    return files | {REPORT_FILE: page.encode()}


def _thumbnail(case: SentCase, image: TellingImage) -> str | None:
    row = int(
        (case.embedded.arrays["digest"] == np.frombuffer(bytes.fromhex(image.image_hash), np.uint8))
        .all(axis=1)
        .argmax()
    )
    # A slide that crashed the reader later on leaves no way to read this one again.
    with suppress(UnreadableImage):
        return _data_address(Image.fromarray(case.embedded.read_again(case.sources, [row])[0].pixels), _THUMBNAIL_SIDE)
    return None


def _data_address(picture: Image.Image, side: int) -> str:
    (small := picture.copy()).thumbnail((side, side))
    small.save(encoded := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _map(case: SentCase, weights: dict[str, Floats]) -> Image.Image | None:
    """A panel for each class and slide. All of a class's panels share one scale."""
    surveys = {n: each.survey for n, each in enumerate(case.sources) if each and each.survey and each.count}
    if not surveys or not weights:
        return None
    sources, numbers = case.embedded.arrays["source"], case.embedded.arrays["number"]
    strongest = sorted(surveys, key=lambda n: -max(each[sources == n].max() for each in weights.values()))
    surveys = {n: surveys[n] for n in sorted(strongest[:_MOST_MAPPED])}
    # The few largest weights would otherwise leave all the others invisible.
    strengths = {label: each / (np.quantile(np.abs(each), 0.99) or 1) for label, each in weights.items()}
    panels = [
        _panel(f"{label}, slide {n}", survey, numbers[sources == n], each[sources == n])
        for label, each in strengths.items()
        for n, survey in surveys.items()
    ]
    return _side_by_side(panels)


def _panel(title: str, survey: Survey, numbers: Indices, strengths: Floats) -> Image.Image:
    grid, (columns, rows) = survey.grid, survey.positions[numbers].T
    colours = np.zeros((grid.rows, grid.columns, 4), np.uint8)
    colours[rows, columns, :3] = np.where(strengths[:, None] > 0, _FOR, _AGAINST)
    colours[rows, columns, 3] = 220 * np.abs(strengths).clip(max=1)
    zoom = _PANEL_SIDE / max(survey.thumbnail.size)
    tissue = pale_tissue(
        survey, (max(1, round(zoom * survey.thumbnail.width)), max(1, round(zoom * survey.thumbnail.height)))
    )
    covered = [max(1, round(zoom * survey.tile_side * count)) for count in (grid.columns, grid.rows)]
    tissue.alpha_composite(Image.fromarray(colours).resize((covered[0], covered[1]), Image.Resampling.BOX))
    panel = Image.new("RGB", (_PANEL_SIDE + 16, tissue.height + 64), "white")
    panel.paste(tissue, (8, 56))
    ImageDraw.Draw(panel).text((8, 8), " ".join(title.split()), "black", ImageFont.load_default(36))
    return panel


def _side_by_side(panels: Sequence[Image.Image]) -> Image.Image:
    across = min(len(panels), max(4, math.ceil(math.sqrt(3 * len(panels)))))
    width, height = max(each.width for each in panels), max(each.height for each in panels)
    page = Image.new("RGB", (across * width, math.ceil(len(panels) / across) * height), "white")
    for number, panel in enumerate(panels):
        page.paste(panel, (number % across * width, number // across * height))
    return page
