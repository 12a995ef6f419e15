import io
import logging
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps
from pydicom import uid

from coverset.errors import TooLarge, UnreadableImage, WholeSlide
from coverset.images import Limits, Preprocessing, decode, map_ahead, prepare
from tests.images.encoding import GREY, GREY_AS_RGB, RGB, dicom, error, pixels, save, tiff

LOSSLESS = {
    "png": lambda: save(RGB, "PNG"),
    "bmp": lambda: save(RGB, "BMP"),
    "webp": lambda: save(RGB, "WEBP", lossless=True),
    "jp2": lambda: save(RGB, "JPEG2000"),
    "j2k": lambda: save(RGB, "JPEG2000", no_jp2=True),
    "tiff": lambda: save(RGB, "TIFF"),
    "tiff-lzw": lambda: save(RGB, "TIFF", compression="tiff_lzw"),
    "tiff-packbits": lambda: save(RGB, "TIFF", compression="packbits"),
    "tiff-tiled": lambda: tiff(RGB, tile=(16, 16), compression="zlib"),
    "tiff-planar": lambda: tiff(np.moveaxis(RGB, 2, 0), photometric="rgb", planarconfig="separate"),
    "tiff-jpeg2000": lambda: tiff(RGB, compression="jpeg2000"),
    "dicom": lambda: dicom(RGB, "RGB"),
    "dicom-implicit": lambda: dicom(RGB, "RGB", syntax=uid.ImplicitVRLittleEndian),
    "dicom-deflated": lambda: dicom(RGB, "RGB", syntax=uid.DeflatedExplicitVRLittleEndian),
    "dicom-rle": lambda: dicom(RGB, "RGB", syntax=uid.RLELossless),
    "dicom-planar": lambda: dicom(RGB, "RGB", PlanarConfiguration=1, PixelData=np.moveaxis(RGB, 2, 0).tobytes()),
    "dicom-jpeg2000": lambda: dicom(RGB, "RGB", 8, uid.JPEG2000Lossless, save(RGB, "JPEG2000", no_jp2=True)),
    "dicom-jpeg-ls": lambda: dicom(RGB, "RGB", 8, uid.JPEGLSLossless, imagecodecs.jpegls_encode(RGB)),
    "dicom-jpeg": lambda: dicom(RGB, "RGB", 8, uid.JPEGLosslessSV1, imagecodecs.jpeg8_encode(RGB, lossless=True)),
}
LOSSY = {
    "jpeg": lambda: save(RGB, "JPEG", quality=95),
    "jpeg-progressive": lambda: save(RGB, "JPEG", quality=95, progressive=True),
    "jpeg-cmyk": lambda: save(Image.fromarray(RGB).convert("CMYK"), "JPEG", quality=95),
    "tiff-cmyk": lambda: save(Image.fromarray(RGB).convert("CMYK"), "TIFF"),
    "jp2-cmyk": lambda: save(Image.fromarray(RGB).convert("CMYK"), "JPEG2000"),
    "tiff-ycbcr": lambda: save(Image.fromarray(RGB).convert("YCbCr"), "TIFF"),
    "tiff-jpeg-rgb": lambda: save(RGB, "TIFF", compression="jpeg", quality=95),
    "tiff-jpeg-ycbcr": lambda: tiff(RGB, compression="jpeg", rowsperstrip=16),
    "dicom-ybr": lambda: dicom(np.asarray(Image.fromarray(RGB).convert("YCbCr")), "YBR_FULL"),
    "dicom-baseline": lambda: dicom(
        RGB, "RGB", 8, uid.JPEGBaseline8Bit, save(RGB, "JPEG", quality=95), PhotometricInterpretation="YBR_FULL_422"
    ),
}
FORMATS = LOSSLESS | LOSSY


@pytest.mark.parametrize("name", LOSSLESS)
def test_the_same_pixels_give_the_same_input_in_any_format(name):
    expected, actual = (prepare(LOSSLESS[key](), Preprocessing(24, 32)) for key in ("png", name))
    assert actual.digest == expected.digest
    assert actual.pixels.shape == (24, 32, 3)
    assert np.array_equal(actual.pixels, expected.pixels)


@pytest.mark.parametrize("name", LOSSY)
def test_other_colour_spaces_become_rgb(name):
    assert error(pixels(LOSSY[name]()), RGB) < 4


def test_the_whole_image_is_seen():
    strip = np.full((10, 1000, 3), 255, np.uint8)
    strip[:, :100] = strip[:, -100:] = 0
    seen = prepare(save(strip, "PNG"), Preprocessing(32, 32)).pixels
    assert (seen[0, 0, 0], seen[0, 16, 0], seen[0, -1, 0]) == (0, 255, 0)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP", "JPEG2000"])
def test_grey(kind):
    assert np.array_equal(pixels(save(GREY, kind)), GREY_AS_RGB)


def test_grey_where_zero_is_white():
    assert np.array_equal(pixels(tiff(255 - GREY, photometric="miniswhite")), GREY_AS_RGB)
    assert np.array_equal(pixels(dicom(255 - GREY, "MONOCHROME1")), GREY_AS_RGB)


@pytest.mark.parametrize("options", [{"kind": "PNG"}, {"kind": "TIFF"}, {"kind": "TIFF", "compression": "group4"}])
def test_black_and_white(options):
    assert np.array_equal(pixels(save(GREY > 180, **options)), (GREY_AS_RGB > 180) * 255)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP"])
def test_palette(kind):
    image = Image.fromarray(RGB).quantize(64)
    assert np.array_equal(pixels(save(image, kind)), image.convert("RGB"))


def test_dicom_palette():
    image = Image.fromarray(RGB).quantize(256)
    table = np.resize(np.array(image.getpalette(), "<u2"), (256, 3)) * 257
    elements = {}
    for channel, name in enumerate(("Red", "Green", "Blue")):
        elements[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        elements[f"{name}PaletteColorLookupTableData"] = table[:, channel].tobytes()
    assert np.array_equal(pixels(dicom(np.asarray(image), "PALETTE COLOR", **elements)), image.convert("RGB"))


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "JPEG2000"])
def test_transparency_lies_over_white(kind, mode):
    image = Image.new(mode, (3, 1))
    image.putalpha(Image.frombytes("L", (3, 1), bytes([0, 128, 255])))
    assert pixels(save(image, kind, lossless=True)).tolist() == [[[255] * 3, [127] * 3, [0] * 3]]


@pytest.mark.parametrize(("mode", "key"), [("P", 0), ("L", 0), ("RGB", (0, 0, 0)), ("I;16", 0)])
def test_a_transparent_colour_lies_over_white(mode, key):
    assert (pixels(save(Image.new(mode, (2, 2)), "PNG", transparency=key)) == 255).all()


def test_premultiplied_alpha():
    half_red = np.array([[[128, 0, 0, 128]]], np.uint8)
    assert pixels(tiff(half_red, photometric="rgb", extrasamples=["assocalpha"])).tolist() == [[[255, 127, 127]]]


def test_a_padding_channel_is_not_alpha():
    padded = np.dstack([RGB, GREY * 0])
    assert np.array_equal(pixels(tiff(padded, photometric="rgb", extrasamples=["unspecified"])), RGB)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_orientation_is_applied(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    expected = Image.open(io.BytesIO(save(pixels(save(RGB, kind)), "PNG", exif=exif)))
    assert np.array_equal(pixels(save(RGB, kind, exif=exif)), ImageOps.exif_transpose(expected))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_unreadable_exif_is_ignored(kind):
    assert np.array_equal(pixels(save(RGB, kind, exif=b"Exif\0\0nonsense")), pixels(save(RGB, kind)))


def profile_with_red_and_blue_swapped():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"swap").replace(b"bXYZ", b"rXYZ").replace(b"swap", b"bXYZ")


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "DICOM"])
def test_a_colour_profile_is_applied_only_by_policy(kind):
    profile = profile_with_red_and_blue_swapped()
    if kind == "DICOM":
        data = dicom(RGB, "RGB", ICCProfile=profile)
    else:
        data = save(RGB, kind, icc_profile=profile, lossless=True)
    assert np.array_equal(pixels(data, "stored"), RGB)
    assert error(pixels(data, "srgb"), RGB[..., ::-1]) < 1


def test_a_damaged_profile_matters_only_where_it_is_applied():
    data = save(RGB, "PNG", icc_profile=profile_with_red_and_blue_swapped()[:140])
    assert np.array_equal(pixels(data, "stored"), RGB)
    with pytest.raises(UnreadableImage, match="colour profile"):
        decode(data, "srgb")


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


def test_threads_get_the_same_pixels():
    files = [encode() for encode in FORMATS.values()]
    assert list(map_ahead(lambda data: decode(data).tobytes(), files, 4)) == [decode(data).tobytes() for data in files]


def test_nothing_of_a_file_is_logged():
    records = []
    handler = logging.Handler()
    handler.emit = records.append
    logging.root.addHandler(handler)
    try:
        assert np.array_equal(pixels(tiff(RGB, description=b"Jane \x81\x8d Doe", metadata=None)), RGB)
    finally:
        logging.root.removeHandler(handler)
    assert records == []


def test_an_ordinary_image_loads_no_heavy_library_and_odd_metadata_prints_nothing():
    script = (
        "import sys; from coverset.images import decode; decode(sys.stdin.buffer.read());"
        "print(*{'torch', 'pydicom', 'tifffile', 'imagecodecs', 'openpyxl'} & set(sys.modules), end='')"
    )
    data = save(RGB, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0\x09\0cut")
    result = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True, check=True)
    assert (result.stdout, result.stderr) == (b"", b"")
