"""TIFF: one picture, told apart from stacks and slides."""

import io
import math
from itertools import islice

import numpy as np
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPages

from coverset.images import refusals
from coverset.images.codestreams import check_embedded
from coverset.images.depth import from_samples
from coverset.images.limits import Limits

_COLOURS: dict[int, str] = {
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.PALETTE: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.YCBCR: "YCbCr",
}
_PLAIN_COMPRESSIONS = {
    COMPRESSION[name]
    for name in (
        "NONE",
        "LZW",
        "PACKBITS",
        "DEFLATE",
        "ADOBE_DEFLATE",
        "ZSTD",
        "LZMA",
        "CCITTRLE",
        "CCITTFAX3",
        "CCITTFAX4",
    )
}
_JPEG_COMPRESSIONS = {COMPRESSION.JPEG, COMPRESSION.JPEG2000, COMPRESSION.APERIO_JP2000_RGB}
_SCANNERS = {"svs", "ndpi", "scn", "bif", "qpi", "philips"}
_PAGES_TO_INSPECT = 16
_THUMBNAIL_SIDE = 512


def read_tiff(data: bytes, limits: Limits) -> Image.Image:
    with TiffFile(io.BytesIO(data)) as tiff:
        page = _only_picture(tiff)
        limits.check("pixels", max(_area(page), page.tilewidth * page.tilelength * page.tiledepth))
        _check_whole(data, tiff, page)
        image = _decode(page)
        image.info["icc_profile"] = page.iccprofile
        image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
        return image


def _only_picture(tiff: TiffFile) -> TiffPage:
    pages = [page.aspage() for page in islice(tiff.pages, _PAGES_TO_INSPECT)]
    if pages[0].subifds:
        pages += [page.aspage() for page in islice(TiffPages(pages[0]), _PAGES_TO_INSPECT)]
    picture = max(pages, key=_area)
    others = [page for page in pages if page is not picture and not page.is_mask]
    levels = [page for page in others if _is_smaller_copy(page, picture)]
    from_scanner = bool(pages[0].flags & _SCANNERS)
    if (
        (from_scanner and (others or picture.is_tiled))
        or len({_area(level) for level in levels}) > 1
        or (picture.is_tiled and any(level.is_tiled and level.imagewidth * 5 > picture.imagewidth for level in levels))
    ):
        raise refusals.whole_slide()
    # ImageJ and MetaMorph can put a whole stack behind one page.
    planes = max(
        picture.imagedepth,
        (tiff.imagej_metadata or {}).get("images", 1),
        picture.tags["UIC2tag"].count if "UIC2tag" in picture.tags else 1,
    )
    if planes > 1 or not all(_is_thumbnail(page, picture) for page in others):
        raise refusals.stack()
    return picture


def _check_whole(data: bytes, tiff: TiffFile, page: TiffPage) -> None:
    """tifffile fills in missing strips with black, and takes a stack cut short for its first page."""
    if page.compression not in _PLAIN_COMPRESSIONS | _JPEG_COMPRESSIONS:
        raise refusals.unsupported("a compression method")
    link = tiff.pages.next_page_offset or 0
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if (
        min(page.imagewidth, page.imagelength, page.samplesperpixel) < 1
        or any(data[link : link + tiff.tiff.offsetsize])
        or len(segments) < math.prod(page.chunked)
        or not all(offset > 0 and 0 < size <= len(data) - offset for offset, size in segments)
    ):
        raise refusals.damaged("TIFF")
    if page.compression in _JPEG_COMPRESSIONS:
        # The last strip may be padded to a whole block.
        width, height = page.tilewidth or page.imagewidth, page.tilelength or page.rowsperstrip + 16
        for offset, size in segments:
            check_embedded(data[offset : offset + size], width, height)


def _area(page: TiffPage) -> int:
    return page.imagewidth * page.imagelength


def _is_smaller_copy(page: TiffPage, picture: TiffPage) -> bool:
    height_at_same_shape = page.imagewidth * picture.imagelength / picture.imagewidth
    return _area(page) < _area(picture) and abs(page.imagelength - height_at_same_shape) <= 2


def _is_thumbnail(page: TiffPage, picture: TiffPage) -> bool:
    small = max(page.imagewidth, page.imagelength) <= _THUMBNAIL_SIDE and page.imagewidth * 3 <= picture.imagewidth
    return page.is_reduced or (small and _is_smaller_copy(page, picture))


def _decode(page: TiffPage) -> Image.Image:
    colours = _COLOURS.get(page.photometric)
    if colours is None:
        raise refusals.unsupported("a colour space")
    if colours == "YCbCr" and page.compression == COMPRESSION.JPEG:
        colours = "RGB"  # The JPEG decoder converts.
    elif colours == "YCbCr" and page.is_subsampled:
        raise refusals.unsupported("a colour space")
    count = 1 if page.photometric == PHOTOMETRIC.PALETTE else Image.getmodebands(colours)
    if page.samplesperpixel > count + 1:
        raise refusals.stack()
    samples = np.atleast_3d(page.asarray(maxworkers=1))
    if page.axes.startswith("S"):
        samples = np.moveaxis(samples, 0, -1)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        palette = np.asarray(from_samples(page.colormap.T[np.newaxis], "RGB"))[0]
        image = Image.fromarray(palette[samples[..., 0].astype(np.uint16)])
        if samples.shape[2] > 1:
            image.putalpha(from_samples(samples[..., 1], "L"))
        return image
    if page.extrasamples == (EXTRASAMPLE.UNSPECIFIED,):
        if colours == "L":
            raise refusals.stack()
        samples = samples[..., :count]
    image = from_samples(samples, colours, _declared_bits(page), inverted=page.photometric == PHOTOMETRIC.MINISWHITE)
    if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):
        return Image.frombytes(image.mode.replace("A", "a"), image.size, image.tobytes()).convert(image.mode)
    return image


def _declared_bits(page: TiffPage) -> int:
    # Some writers put the brightest value present in MaxSampleValue, so only a camera's full scale counts.
    full_scale = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    if page.bitspersample == 16 and full_scale in (1023, 4095, 16383):
        return full_scale.bit_length()
    return page.bitspersample
