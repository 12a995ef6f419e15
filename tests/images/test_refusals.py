import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from coverset.errors import TooLarge, UnreadableImage, WholeSlide
from coverset.images import Limits, decode
from tests.images.encoding import GREY, RGB, dicom, pixels, save, tiff
from tests.images.test_decoding import FORMATS

STACKS = {
    "tiff": lambda: tiff(RGB, RGB),
    "tiff-of-two-sizes": lambda: tiff(RGB, RGB[:30]),
    "tiff-of-many": lambda: tiff(*[GREY] * 40),
    "tiff-channels": lambda: tiff(np.dstack([GREY] * 5), photometric="minisblack", planarconfig="contig"),
    "imagej": lambda: tiff(np.stack([GREY] * 5), imagej=True, truncate=True),
    "png": lambda: save(RGB, "PNG", save_all=True, append_images=[Image.fromarray(~RGB)]),
    "webp": lambda: save(RGB, "WEBP", save_all=True, append_images=[Image.fromarray(~RGB)]),
    "dicom": lambda: dicom(np.stack([RGB, RGB]), "RGB"),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_stack_is_refused(name):
    with pytest.raises(UnreadableImage, match="stack"):
        decode(STACKS[name]())


def test_a_stack_cut_after_its_first_page_is_refused():
    data = save(RGB, "TIFF", save_all=True, append_images=[Image.fromarray(~RGB)])
    with pytest.raises(UnreadableImage, match="truncated"):
        decode(data[: len(data) // 2 + 2])


def test_a_thumbnail_is_not_a_second_image():
    flagged = RGB[::2, ::2], {"subfiletype": 1}
    for data in (
        tiff(RGB, flagged),
        tiff(flagged, RGB),
        tiff(RGB, RGB[::4, ::4]),
        tiff((RGB, {"subifds": 1}), flagged),
    ):
        assert np.array_equal(pixels(data), RGB)


def test_a_camera_jpeg_with_a_preview_is_one_image():
    data = save(RGB, "MPO", save_all=True, append_images=[Image.fromarray(~RGB)])
    assert np.array_equal(pixels(data), pixels(save(RGB, "JPEG")))


def test_slides_are_refused():
    level = RGB[::2, ::2], {"subfiletype": 1}
    for data in (
        tiff(RGB, level, tile=(16, 16)),
        tiff((RGB, {"subifds": 2}), level, (RGB[::4, ::4], {"subfiletype": 1})),
        tiff(RGB, tile=(16, 16), description="Aperio Image Library", metadata=None),
        dicom(RGB, "RGB", SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage),
    ):
        with pytest.raises(WholeSlide, match="tiles"):
            decode(data)


@pytest.mark.parametrize("name", ["cmu-1-small-region.svs", "boxes.tiff", "boxes_0.dcm", "boxes_1.dcm", "sm_image.dcm"])
def test_real_slides_are_refused(shared_data, name):
    with pytest.raises(WholeSlide):
        decode((shared_data / "formats" / name).read_bytes())


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])
def test_a_truncated_file_is_refused(name, share):
    data = FORMATS[name]()
    with pytest.raises(UnreadableImage, match="truncated"):
        decode(data[: int(len(data) * share)])


@pytest.mark.parametrize("name", ["jpeg", "jpeg-progressive", "png"])
def test_a_copy_that_ends_in_zeros_is_refused(name):
    data = FORMATS[name]()
    with pytest.raises(UnreadableImage, match="truncated"):
        decode(data[: len(data) * 3 // 4].ljust(3 * len(data), b"\0"))


def test_an_empty_file_is_refused():
    with pytest.raises(UnreadableImage, match="empty"):
        decode(b"")


@pytest.mark.parametrize("kind", ["EPS", "GIF", "PPM", "PDF", "ICO"])
def test_other_formats_are_not_opened(kind):
    with pytest.raises(UnreadableImage, match="supported format"):
        decode(save(RGB, kind))


@pytest.mark.parametrize("name", FORMATS)
def test_the_pixel_limit(name):
    data = FORMATS[name]()
    assert decode(data, limits=Limits(pixels=GREY.size, image_bytes=2 * RGB.size)).size == (48, 40)
    with pytest.raises(TooLarge, match=r"1,919 pixels.*COVERSET_MAX_PIXELS"):
        decode(data, limits=Limits(pixels=GREY.size - 1))


def test_the_pixel_limit_comes_from_the_header_alone():
    data = save(RGB, "PNG")
    header = b"IHDR" + struct.pack(">II", 100_000, 100_000) + data[24:29]
    with pytest.raises(TooLarge):
        decode(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_a_frame_larger_than_its_container_says_is_not_decoded():
    frame = save(np.zeros((400, 400, 3), np.uint8), "JPEG2000", no_jp2=True)
    with pytest.raises(UnreadableImage, match="damaged"):
        decode(dicom(RGB, "RGB", 8, uid.JPEG2000Lossless, frame))


def test_the_byte_limit_also_holds_for_what_a_dicom_inflates_to():
    deflated = dicom(np.zeros((500, 500), np.uint8), "MONOCHROME2", syntax=uid.DeflatedExplicitVRLittleEndian)
    assert len(deflated) < 2000
    for data in (save(RGB, "BMP"), deflated):
        with pytest.raises(TooLarge, match="COVERSET_MAX_IMAGE_BYTES"):
            decode(data, limits=Limits(image_bytes=2000))
