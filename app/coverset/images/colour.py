"""From any 8-bit image to RGB on white."""

import io
from functools import lru_cache

from PIL import Image, ImageCms

from coverset.errors import UnreadableImage
from coverset.images.preprocessing import ColourPolicy

_MODE_OF_PROFILE = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}


def to_rgb(image: Image.Image, colour: ColourPolicy) -> Image.Image:
    """Apply the colour policy, then lay whatever is transparent over white."""
    profile = image.info.get("icc_profile")
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if colour == "srgb" and profile:
        image = _to_srgb(image, profile)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is not None:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    return image


def _to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    try:
        source = image.convert(_MODE_OF_PROFILE[profile[16:20]])
        return _transform(profile, source.mode).apply(source)
    except (KeyError, ImageCms.PyCMSError):
        raise UnreadableImage(
            "The image's colour profile is damaged, and this model needs it applied. Export the image as sRGB."
        ) from None


@lru_cache(maxsize=2)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform:
    """Building one takes longer than applying it, and a slide's tiles all share theirs."""
    return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
