"""A slide's thumbnail, tissue mask, overlay and heat map."""

import io
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from coverset.images import parallel_map
from coverset.images.slides.survey import Survey
from coverset.schemas.slides import LegendEntry
from coverset.slides.legend import legend_indices
from coverset.slides.tiles import Tiles

_OPACITY = 175
_LEAST_SIDE = 512
_LEAST_OUTLINED_SIDE = 40
_INKS = {"stripes": (60, 60, 60), "dots": (60, 60, 60), "crosses": (255, 255, 255)}
_MEANINGS = {
    "ambiguous": "Ambiguous: several classes",
    "empty": "Empty: no class fits",
    "undetermined": "Undetermined: can't be ruled out",
    "out_of_scope": "Out of scope",
}
_CAPTION = "Each tile's set of classes.\nPlain grey was not analysed.\nNot a diagnosis of the slide."


def draw_pictures(survey: Survey, tiles: Tiles, legend: Sequence[LegendEntry]) -> dict[str, bytes]:
    indices = legend_indices(tiles)
    entries = np.full((survey.grid.rows, survey.grid.columns), len(legend), np.uint16)
    entries[tiles["cell"][:, 1], tiles["cell"][:, 0]] = indices
    zoom = math.ceil(_LEAST_SIDE / max(survey.thumbnail.size))
    size = zoom * survey.thumbnail.width, zoom * survey.thumbnail.height
    tissue = pale_tissue(survey, size)
    overlay = _overlay(entries, survey.tile_side, survey.thumbnail.size, legend)
    tissue.alpha_composite(overlay if zoom == 1 else _overlay(entries, zoom * survey.tile_side, size, legend))
    pictures = {
        "thumbnail.png": survey.thumbnail,
        "mask.png": Image.fromarray(survey.mask),
        "overlay.png": overlay,
        "heatmap.png": _with_legend(tissue, legend, np.bincount(indices, minlength=len(legend)).tolist()),
    }
    return dict(zip(pictures, parallel_map(png, pictures.values(), len(pictures)), strict=True))


def pale_tissue(survey: Survey, size: tuple[int, int]) -> Image.Image:
    """To lie under colours. Its own pink, or a dark grey, would pass for one of them."""
    return survey.thumbnail.convert("L").point(lambda grey: 100 + 155 * grey // 255).resize(size).convert("RGBA")


def _overlay(
    entries: NDArray[np.uint16], side: int, size: tuple[int, int], legend: Sequence[LegendEntry]
) -> Image.Image:
    """Paint each tile as a square of `side` pixels. An entry past the legend's end is left clear."""
    by_pixel = entries.repeat(side, axis=0).repeat(side, axis=1)
    colours = np.array([*((*ImageColor.getrgb(entry.colour), _OPACITY) for entry in legend), (0, 0, 0, 0)], np.uint8)
    painted = colours[entries].repeat(side, axis=0).repeat(side, axis=1)
    period = min(24, max(6, side // 2))
    y, x = ((np.arange(length) % period).astype(np.int8) for length in by_pixel.shape)
    y, line = y[:, None], max(1, period // 6)
    for index, entry in enumerate(legend):
        if entry.pattern != "solid" and (entries == index).any():
            marks = (x < 2 * line) & (y < 2 * line) if entry.pattern == "dots" else (x + y) % period < line
            if entry.pattern == "crosses":
                marks |= (x - y) % period < line
            painted[np.nonzero(marks & (by_pixel == index))] = (*_INKS[entry.pattern], _OPACITY)
    if side >= _LEAST_OUTLINED_SIDE:
        painted[side - 1 :: side, :, :3] = painted[:, side - 1 :: side, :3] = 255
    overlay = Image.new("RGBA", size)
    overlay.paste(Image.fromarray(painted))
    return overlay


def _with_legend(tissue: Image.Image, legend: Sequence[LegendEntry], counts: Sequence[int]) -> Image.Image:
    unit = max(16, max(tissue.size) // 56)
    font = ImageFont.load_default(unit)
    texts = [
        f"{_MEANINGS.get(entry.decision, f'Only {entry.label}')} ({count:,})"
        for entry, count in zip(legend, counts, strict=True)
    ]
    text_width = max(font.getlength(text) for text in [*texts, *_CAPTION.splitlines()])
    size = tissue.width + 4 * unit + math.ceil(text_width), max(tissue.height, (2 * len(legend) + 7) * unit)
    page = Image.new("RGBA", size, "white")
    page.paste(tissue)
    pen, left, side = ImageDraw.Draw(page), tissue.width + unit, 3 * unit // 2
    for index, text in enumerate(texts):
        top = (2 * index + 1) * unit
        page.alpha_composite(_overlay(np.array([[index]], np.uint16), side, (side, side), legend), (left, top))
        pen.rectangle((left, top, left + side, top + side), outline="black")
        pen.text((left + 2 * unit, top + side // 2), " ".join(text.split()), "black", font, "lm")
    pen.multiline_text((left, (2 * len(legend) + 2) * unit), _CAPTION, "#444444", font)
    return page.convert("RGB")


def png(picture: Image.Image) -> bytes:
    picture.save(encoded := io.BytesIO(), "PNG", compress_level=1)
    return encoded.getvalue()
