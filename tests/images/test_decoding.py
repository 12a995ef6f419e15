import hashlib
import io
import logging
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps
from pydicom import uid

from coverset.errors import UnreadableImage
from coverset.images import Preprocessing, decode, parallel_map, prepare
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


def test_the_digest_is_of_the_size_and_every_pixel():
    tall = np.tile(RGB, (30, 1, 1))
    assert (
        prepare(save(tall, "BMP"), Preprocessing(8, 8)).digest == hashlib.sha256(b"48x1200:" + tall.tobytes()).digest()
    )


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


def jp2_with_profile(profile):
    data = save(RGB, "JPEG2000")
    header, colour, end = (data.index(name) - 4 for name in (b"jp2h", b"colr", b"jp2c"))
    boxes = data[header + 4 : colour] + (11 + len(profile)).to_bytes(4) + b"colr\2\0\0" + profile
    return data[:header] + (4 + len(boxes)).to_bytes(4) + boxes + data[end:]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "DICOM", "JP2"])
def test_a_colour_profile_is_applied_only_by_policy(kind):
    profile = profile_with_red_and_blue_swapped()
    if kind == "DICOM":
        data = dicom(RGB, "RGB", ICCProfile=profile)
    elif kind == "JP2":
        data = jp2_with_profile(profile)
    else:
        data = save(RGB, kind, icc_profile=profile, lossless=True)
    assert np.array_equal(pixels(data, "stored"), RGB)
    assert error(pixels(data, "srgb"), RGB[..., ::-1]) < 1


def test_a_damaged_profile_matters_only_where_it_is_applied():
    data = save(RGB, "PNG", icc_profile=profile_with_red_and_blue_swapped()[:140])
    assert np.array_equal(pixels(data, "stored"), RGB)
    with pytest.raises(UnreadableImage, match="colour profile"):
        decode(data, "srgb")


def test_threads_get_the_same_pixels():
    files = [encode() for encode in FORMATS.values()]
    assert list(parallel_map(lambda data: decode(data).tobytes(), files, 4)) == [
        decode(data).tobytes() for data in files
    ]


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
