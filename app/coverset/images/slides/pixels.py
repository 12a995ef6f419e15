"""All that touches a slide's bytes. The service calls it only through `Reader`, in a child process.

A slide's label and macro images show patient details, and nothing here asks for them.
"""

import io
import math
import re
import threading
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import openslide
from PIL import Image

from coverset.errors import InvalidInput, TooLarge, UnreadableImage, WholeSlide
from coverset.images.colour import to_rgb
from coverset.images.decoding import decode, image_format
from coverset.images.limits import Limits
from coverset.images.preprocessing import ColourPolicy, PreparedImage, Preprocessing, prepare_decoded
from coverset.images.slides.grid import Geometry, Grid, TilePositions

Box = tuple[float, float, float, float]

_CACHE_BYTES = 32 << 20
_INDEX_BYTES = 1 << 24
_LEAVES_FOLDER = re.compile(rb"[=/\s]\.\./")
_FORMATS = (
    "Send SVS, NDPI, SCN, tiled TIFF, DICOM or another format that OpenSlide reads, or a flat PNG, JPEG or TIFF. "
    "A format of several files goes in one ZIP or tar archive."
)
_opening = threading.Lock()


@dataclass(frozen=True)
class Source:
    """A slide's main file, and how to read it."""

    path: Path
    colour: ColourPolicy
    limits: Limits


def find_slide(folder: Path) -> Path:
    """The main file of the one slide in a folder."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    slides: dict[object, Path] = {}
    for path in files:
        if (vendor := openslide.OpenSlide.detect_format(path)) == "dicom":
            # Any file of a series opens the whole of it.
            with openslide.OpenSlide(path) as slide:
                slides.setdefault(slide.properties.get("dicom.SeriesInstanceUID"), path)
        elif vendor:
            slides[path] = path
    # A MIRAX index is itself a JPEG, of a preview.
    found = list(slides.values()) or [path for path in files if path.suffix != ".mrxs" and _is_image(path)]
    if len(found) > 1:
        raise InvalidInput(f"The archive or folder holds {len(found):,} slides or images. Send one slide at a time.")
    if not found:
        raise InvalidInput(f"The archive or folder holds no whole slide. {_FORMATS}")
    return found[0]


def measure(source: Source) -> Geometry:
    slide = _open(source)
    if isinstance(slide, Image.Image):
        return Geometry((0, 0, *slide.size), (1.0,), None)
    stated = slide.properties
    whole = {"x": 0, "y": 0, "width": slide.dimensions[0], "height": slide.dimensions[1]}
    x, y, width, height = (int(stated.get(f"openslide.bounds-{name}", default)) for name, default in whole.items())
    mpp_x, mpp_y = (stated.get(f"openslide.mpp-{axis}") for axis in "xy")
    mpp = (float(mpp_x), float(mpp_y)) if mpp_x and mpp_y else None
    return Geometry((x, y, width, height), slide.level_downsamples, mpp)


def shrink(source: Source, level: int, downsample: float, box: Box, size: tuple[int, int]) -> Image.Image:
    """Average an area, given in level-0 pixels, down to `size`."""
    left, top, right, bottom = (edge / downsample for edge in box)
    x, y = math.floor(left), math.floor(top)
    region = _read(source, level, downsample, (x, y), (math.ceil(right) - x, math.ceil(bottom) - y))
    return region.resize(size, Image.Resampling.BOX, (left - x, top - y, right - x, bottom - y))


def prepare_tiles(
    source: Source, grid: Grid, positions: TilePositions, preprocessing: Preprocessing
) -> list[PreparedImage]:
    return [prepare_decoded(_tile(source, grid, x, y), preprocessing) for x, y in grid.corners(positions).tolist()]


def encode_tile(source: Source, grid: Grid, x: int, y: int) -> bytes:
    """A PNG that decodes to the pixels that `prepare_tiles` starts from."""
    _tile(source, grid, x, y).save(encoded := io.BytesIO(), "PNG", compress_level=0, icc_profile=None)
    return encoded.getvalue()


def _tile(source: Source, grid: Grid, x: int, y: int) -> Image.Image:
    # Starting between two pixels of the level would blur the tile.
    corner = round(x / grid.downsample), round(y / grid.downsample)
    return _read(source, grid.level, grid.downsample, corner, grid.size_as_read)


def _read(source: Source, level: int, downsample: float, corner: tuple[int, int], size: tuple[int, int]) -> Image.Image:
    """RGB on white. `corner` and `size` are in the level's own pixels."""
    slide, (x, y) = _open(source), corner
    if isinstance(slide, Image.Image):
        region = Image.new("RGB", size, "white")
        region.paste(slide, (-x, -y))
        return region
    region = slide.read_region((round(x * downsample), round(y * downsample)), level, size)
    # Nearly every region is opaque, and needs no laying over white.
    opaque = region.getchannel("A").getextrema()[0] == 255
    return to_rgb(region.convert("RGB") if opaque else region, source.colour)


def _open(source: Source) -> openslide.OpenSlide | Image.Image:
    with _opening:
        return _open_once(source)


@lru_cache(maxsize=2)
def _open_once(source: Source) -> openslide.OpenSlide | Image.Image:
    vendor = openslide.OpenSlide.detect_format(source.path)
    if vendor is None:
        return _decode_flat(source)
    if vendor == "mirax":
        _refuse_outside_files(source.path.with_suffix("") / "Slidedat.ini")
    elif vendor == "hamamatsu" and not _is_image(source.path):
        _refuse_outside_files(source.path)
    slide = openslide.OpenSlide(source.path)
    slide.set_cache(openslide.OpenSlideCache(_CACHE_BYTES))
    return slide


def _decode_flat(source: Source) -> Image.Image:
    if not _is_image(source.path):
        raise UnreadableImage(f"The file is not a slide in a supported format. {_FORMATS}")
    most = source.limits.flat_pixels
    limits = replace(source.limits, pixels=most, image_bytes=8 * most + _INDEX_BYTES)
    try:
        limits.check("image_bytes", source.path.stat().st_size)
        return decode(source.path.read_bytes(), source.colour, limits)
    except TooLarge:
        raise TooLarge(
            f"A flat image is held in memory, so it may have {most:,} pixels. Save it as a tiled, pyramidal TIFF, "
            "or raise COVERSET_MAX_FLAT_PIXELS. If it is one already, it is truncated or damaged: copy it again."
        ) from None
    except WholeSlide:
        raise UnreadableImage(f"The slide is damaged, or of a kind that can't be read. {_FORMATS}") from None


def _is_image(path: Path) -> bool:
    with path.open("rb") as file:
        return image_format(file.read(512)) is not None


def _refuse_outside_files(index: Path) -> None:
    """An index names the slide's other files, and OpenSlide would follow it out of the upload."""
    if index.stat().st_size > _INDEX_BYTES or _LEAVES_FOLDER.search(index.read_bytes()):
        raise UnreadableImage("The slide's index is too long, or names files outside its folder. Export it again.")
