"""From a file's bytes to RGB pixels, by content."""

import io
import logging
import re
import warnings
from collections.abc import Callable

from PIL import BmpImagePlugin, ExifTags, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from coverset.errors import CoversetError, UnreadableImage
from coverset.images import refusals
from coverset.images.colour import to_rgb
from coverset.images.limits import DEFAULT_LIMITS, Limits
from coverset.images.preprocessing import ColourPolicy, PreparedImage, Preprocessing, prepare_decoded

# These libraries quote a file's metadata when they complain of it. Silencing them call by call isn't thread-safe.
warnings.filterwarnings("ignore", module=r"(PIL|imagecodecs|openpyxl|pydicom|tifffile)(\.|$)")
for _library in ("PIL", "imagecodecs", "pydicom", "tifffile"):
    logging.getLogger(_library).propagate = False
    logging.getLogger(_library).addHandler(logging.NullHandler())

# DICOM comes first: its preamble may be a TIFF header.
_SIGNATURES = {
    "DICOM": re.compile(rb"(?s).{128}DICM"),
    "JPEG": re.compile(rb"\xff\xd8\xff"),
    "PNG": re.compile(rb"\x89PNG"),
    "TIFF": re.compile(rb"II[*+]\0|MM\0[*+]"),
    "WebP": re.compile(rb"(?s)RIFF.{4}WEBP"),
    "JPEG 2000": re.compile(rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51"),
    "BMP": re.compile(rb"(?s)BM.{13}\0\0\0"),
}
# Unlike Image.open, these leave every other format shut, and make our pixel limit the only one.
_PILLOW_READERS: dict[str, Callable[[io.BytesIO], Image.Image]] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
}
_JPEG_END = b"\xff\xd9"
_PNG_BIT_DEPTH_OFFSET = 24
_TRANSPOSE_OF_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def image_format(data: bytes) -> str | None:
    """Name the format that the bytes start as."""
    return next((kind for kind, signature in _SIGNATURES.items() if signature.match(data)), None)


def decode(data: bytes, colour: ColourPolicy = "stored", limits: Limits = DEFAULT_LIMITS) -> Image.Image:
    """Return the upright RGB picture, or raise `UnreadableImage`, `WholeSlide` or `TooLarge`."""
    limits.check("image_bytes", len(data))
    if not data:
        raise UnreadableImage("The file is empty. Copy or export it again.")
    kind = image_format(data)
    if kind is None:
        raise UnreadableImage(f"The file is not an image in a supported format. Send one of: {', '.join(_SIGNATURES)}.")
    try:
        return to_rgb(_upright(_read(data, kind, limits)), colour)
    except CoversetError:
        raise
    except Exception:
        # Decoders raise all sorts on bad bytes, and their messages may quote the file.
        raise refusals.damaged(kind) from None


def prepare(data: bytes, preprocessing: Preprocessing, limits: Limits = DEFAULT_LIMITS) -> PreparedImage:
    """Decode a file and resize it for a model."""
    return prepare_decoded(decode(data, preprocessing.colour, limits), preprocessing)


def _read(data: bytes, kind: str, limits: Limits) -> Image.Image:
    if kind == "TIFF":
        from coverset.images.tiff import read_tiff

        return read_tiff(data, limits)
    if kind == "DICOM":
        from coverset.images.dicom import read_dicom

        return read_dicom(data, limits)
    if kind == "JPEG 2000":
        from coverset.images.deep_formats import read_jpeg2000

        return read_jpeg2000(data, limits)
    # A JPEG's further pictures (MPO) are previews or gain maps, and this reader sees only the first.
    image = _PILLOW_READERS[kind](stream := io.BytesIO(data))
    limits.check("pixels", image.width * image.height)
    if getattr(image, "n_frames", 1) > 1:
        raise refusals.stack()
    # A copy that failed half way may end in zeros, which the decoder would paint as pixels.
    if kind == "JPEG" and data.rfind(_JPEG_END, stream.tell()) < 0:
        raise refusals.damaged(kind)
    image.load()
    if kind == "PNG" and data[_PNG_BIT_DEPTH_OFFSET] == 16:
        from coverset.images.deep_formats import read_deep_png

        return read_deep_png(data, image)
    return image


def _upright(image: Image.Image) -> Image.Image:
    """Apply the orientation. ImageOps.exif_transpose also rewrites the EXIF block, and fails on many cameras' own."""
    try:
        transpose = _TRANSPOSE_OF_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return image  # A viewer, too, shows the image as stored when it can't read the block.
    if transpose is None:
        return image
    upright = image.transpose(transpose)
    upright.info = {key: image.info[key] for key in ("icc_profile", "transparency") if key in image.info}
    return upright
