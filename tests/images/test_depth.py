import imagecodecs
import numpy as np
import pytest
from pydicom import uid

from coverset.errors import UnreadableImage
from coverset.images import decode
from tests.images.encoding import GREY, GREY_AS_RGB, RGB, dicom, error, pixels, tiff

WIDENINGS = {
    "x257": lambda samples: samples * 257,
    "x256": lambda samples: samples * 256,
    "12-bit x16": lambda samples: samples * 16,
    "12-bit stretched": lambda samples: np.rint(samples * (4095 / 255)),
    "8-bit": lambda samples: samples,
}
WRITERS = {
    "png": imagecodecs.png_encode,
    "tiff": tiff,
    "jpeg2000": lambda samples: imagecodecs.jpeg2k_encode(samples, reversible=True),
    "dicom": lambda samples: dicom(samples, "RGB" if samples.ndim == 3 else "MONOCHROME2", 16),
}


def widen(samples, how):
    return WIDENINGS[how](samples.astype(np.uint16)).astype(np.uint16)


@pytest.mark.parametrize("how", WIDENINGS)
@pytest.mark.parametrize("kind", WRITERS)
def test_a_widened_image_returns_to_the_same_pixels(kind, how):
    for samples, expected in ((RGB, RGB), (GREY, GREY_AS_RGB), (RGB // 8, RGB // 8)):
        assert np.array_equal(pixels(WRITERS[kind](widen(samples, how))), expected)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("kind", WRITERS)
def test_camera_data_keeps_its_top_eight_bits(kind, bits):
    noise = np.random.default_rng(0).integers(2 ** (bits - 8), size=RGB.shape, dtype=np.uint16)
    assert np.array_equal(pixels(WRITERS[kind]((RGB.astype(np.uint16) << (bits - 8)) + noise)), RGB)


@pytest.mark.parametrize("opaque", [4095, 65535])
@pytest.mark.parametrize("kind", ["png", "tiff", "jpeg2000"])
def test_alpha_has_its_own_depth(kind, opaque):
    alpha = np.full(GREY.shape, opaque, np.uint16)
    alpha[0] = 0
    actual = pixels(WRITERS[kind](np.dstack([widen(RGB, "12-bit x16"), alpha])))
    assert (actual[0] == 255).all()
    assert np.array_equal(actual[1:], RGB[1:])


def test_a_declared_depth_keeps_a_dim_image_dim():
    dim = GREY.astype(np.uint16) * 3
    for data in (
        dicom(dim, "MONOCHROME2", 12),
        dicom(dim, "MONOCHROME2", 12, uid.JPEGLSLossless, imagecodecs.jpegls_encode(dim)),
        tiff(dim, extratags=[(281, "H", 1, 4095)]),
        imagecodecs.jpeg2k_encode(dim, bitspersample=12, reversible=True),
    ):
        assert np.array_equal(pixels(data)[..., 0], dim >> 4)


def test_twelve_bit_jpeg_in_dicom():
    wide = widen(GREY, "12-bit x16")
    frame = imagecodecs.jpeg8_encode(wide, level=98, bitspersample=12)
    assert error(pixels(dicom(wide, "MONOCHROME2", 12, uid.JPEGExtended12Bit, frame)), GREY_AS_RGB) < 1


def test_inversion_follows_the_depth():
    assert np.array_equal(pixels(dicom(4095 - widen(GREY, "12-bit x16"), "MONOCHROME1", 12)), GREY_AS_RGB)


def test_a_white_scale_bar_does_not_darken_twelve_bit_data():
    samples = widen(RGB, "12-bit x16") + 1
    samples[-1] = 65535
    actual = pixels(tiff(samples))
    assert np.array_equal(actual[:-1], RGB[:-1])
    assert (actual[-1] == 255).all()


@pytest.mark.parametrize("dtype", ["float32", "float64", ">f4"])
@pytest.mark.parametrize("white", [1, 255, 4095, 65535])
def test_float_tiff(dtype, white):
    assert np.array_equal(pixels(tiff((RGB / 255 * white).astype(dtype), photometric="rgb")), RGB)


@pytest.mark.parametrize("dtype", ["int16", "int32", "uint32", ">u2"])
def test_other_integer_tiff(dtype):
    assert np.array_equal(pixels(tiff(widen(GREY, "12-bit x16").astype(dtype))), GREY_AS_RGB)


@pytest.mark.parametrize("value", [np.nan, np.inf, -3, 3, 1e6])
def test_values_with_no_scale_are_refused(value):
    samples = (GREY / 255).astype(np.float32)
    samples[0, 0] = value
    with pytest.raises(UnreadableImage, match="no scale"):
        decode(tiff(samples))


def test_real_twelve_bit_microscopy(shared_data):
    data = (shared_data / "formats" / "microscopy-16bit.tif").read_bytes()
    assert np.array_equal(pixels(data)[..., 0], imagecodecs.tiff_decode(data) >> 4)
