"""Drawings that look like stained cells and tissue, for examples, tests and control images."""

import io
import math
import random
from typing import Any

import numpy as np
from PIL import Image, ImageCms, ImageDraw, ImageFilter

Colour = tuple[int, int, int]

_CANVAS = 360
# The cell's radius, its cytoplasm, the lobes of its nucleus and their radius, and its granules.
_KINDS: tuple[tuple[int, Colour, int, int, Colour | None], ...] = (
    (66, (222, 190, 208), 4, 19, (196, 150, 190)),  # neutrophil
    (44, (160, 165, 215), 1, 36, None),  # lymphocyte
    (70, (232, 150, 140), 2, 25, (214, 96, 84)),  # eosinophil
    (58, (150, 105, 175), 2, 24, (58, 20, 98)),  # basophil
    (88, (178, 176, 206), 2, 42, None),  # monocyte
    (17, (186, 140, 196), 0, 0, (122, 66, 150)),  # platelet
)


def draw(seed: int, kind: int = 0, size: int = 360) -> Image.Image:
    """Draw a stained blood cell among red cells. There are six kinds, and higher numbers go round again."""
    chance = random.Random(seed * len(_KINDS) + kind)
    radius, cytoplasm, lobes, lobe_radius, granules = _KINDS[kind % len(_KINDS)]
    image = Image.new("RGB", (_CANVAS, _CANVAS), _vary(chance, (252, 228, 204), 3))
    pen = ImageDraw.Draw(image)
    x, y = chance.uniform(170, 190), chance.uniform(170, 190)
    taken = [(x, y, radius)]
    for _ in range(30):
        spot = chance.uniform(0, _CANVAS), chance.uniform(0, _CANVAS)
        if all(math.dist(spot, other[:2]) > other[2] + 34 for other in taken):
            taken.append((*spot, 34))
            _blob(pen, chance, *spot, 36, _vary(chance, (204, 156, 156), 5))
            _blob(pen, chance, *spot, 14, _vary(chance, (226, 190, 178), 5))
    _blob(pen, chance, x, y, radius, _vary(chance, cytoplasm, 6))
    if granules:
        _speckle(pen, chance, x, y, radius * 0.9, granules)
    turn = chance.uniform(0, math.tau)
    for lobe in range(lobes):
        reach = 0 if lobes == 1 else (radius - lobe_radius) * 0.65
        centre = x + reach * math.cos(turn + 1.15 * lobe), y + reach * math.sin(turn + 1.15 * lobe)
        _blob(pen, chance, *centre, lobe_radius, _vary(chance, (84, 30, 128), 6))
        _speckle(pen, chance, *centre, lobe_radius * 0.85, (108, 52, 150))
    return _through_a_lens(image, size)


def control_files() -> dict[str, bytes]:
    """Encode a few drawings, each in a way that takes another path through the decoders and the resizing."""
    controls: dict[str, tuple[Image.Image, dict[str, Any]]] = {
        "neutrophil.jpg": (draw(1, 0), {"format": "JPEG", "quality": 85}),
        "lymphocyte.webp": (draw(2, 1, 224), {"format": "WEBP", "quality": 85}),
        "eosinophil.tif": (draw(3, 2, 96), {"format": "TIFF", "compression": "tiff_adobe_deflate"}),
        "sparse-tissue.png": (_draw_tissue(4, 60, 50), {"format": "PNG"}),
        "dense-tissue.jp2": (
            _draw_tissue(5, 420, 160),
            {"format": "JPEG2000", "quality_layers": [8], "irreversible": True},
        ),
        "tissue.jpg": (_draw_tissue(6, 200, 300).crop((0, 0, 300, 200)), {"format": "JPEG", "progressive": True}),
    }
    files = {}
    for name, (image, options) in controls.items():
        image.save(encoded := io.BytesIO(), **options)
        files[name] = encoded.getvalue()
    return files | _unusual_controls()


def _unusual_controls() -> dict[str, bytes]:
    """These test the rules for depth, transparency, profiles and DICOM."""
    import pydicom
    import tifffile

    pixels, (deep, clear, dicom) = np.asarray(_draw_tissue(7, 150, 40)), (io.BytesIO() for _ in range(3))
    tifffile.imwrite(deep, pixels.astype(np.uint16) * 15 + 7, photometric="rgb")
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(np.dstack([pixels, pixels[::-1, :, 1]])).save(clear, "PNG", icc_profile=profile)
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = pydicom.uid.VLMicroscopicImageStorage, pydicom.uid.UID("2.25.1")
    dataset.set_pixel_data(pixels, "RGB", 8, generate_instance_uid=False)
    dataset.save_as(dicom, enforce_file_format=True)
    return {"12-bit.tif": deep.getvalue(), "transparent.png": clear.getvalue(), "tissue.dcm": dicom.getvalue()}


def _draw_tissue(seed: int, nuclei: int, size: int) -> Image.Image:
    """Draw pink stroma, pale spaces and purple nuclei, as haematoxylin and eosin stain them."""
    chance = random.Random(seed)
    image = Image.new("RGB", (_CANVAS, _CANVAS), (228, 164, 196))
    pen = ImageDraw.Draw(image)
    for count, radius, colour in ((250, 16, (220, 144, 184)), (10, 24, (244, 238, 244)), (nuclei, 7, (104, 58, 140))):
        for _ in range(count):
            x, y = chance.uniform(0, _CANVAS), chance.uniform(0, _CANVAS)
            _blob(pen, chance, x, y, radius * chance.uniform(0.6, 1.4), _vary(chance, colour, 10))
    return _through_a_lens(image, size)


def _blob(pen: ImageDraw.ImageDraw, chance: random.Random, x: float, y: float, radius: float, colour: Colour) -> None:
    oval, dent = chance.uniform(0, math.tau), chance.uniform(0, math.tau)
    outline = []
    for step in range(40):
        angle = step * math.tau / 40
        reach = radius * (1 + 0.06 * math.sin(2 * angle + oval) + 0.03 * math.sin(3 * angle + dent))
        outline.append((x + reach * math.cos(angle), y + reach * math.sin(angle)))
    pen.polygon(outline, colour)


def _speckle(
    pen: ImageDraw.ImageDraw, chance: random.Random, x: float, y: float, radius: float, colour: Colour
) -> None:
    for _ in range(round(radius**2 / 16)):
        angle, reach = chance.uniform(0, math.tau), radius * math.sqrt(chance.random())
        pen.circle((x + reach * math.cos(angle), y + reach * math.sin(angle)), 2, colour)


def _vary(chance: random.Random, colour: Colour, spread: int) -> Colour:
    shift = chance.randint(-spread, spread)
    return colour[0] + shift, colour[1] + shift, colour[2] + shift


def _through_a_lens(image: Image.Image, size: int) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(1.3)).resize((size, size), Image.Resampling.BICUBIC)
