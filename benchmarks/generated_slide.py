"""A large slide laid out as Aperio's are, made cheaply by repeating a few JPEG tiles."""

import io
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

MPP = 0.5
_TILE = 256
_DOWNSAMPLES = (1, 4, 16)
_VARIANTS = 32
# The tissue is a rough disc over about two thirds of the slide, made of whole tiles of the coarsest level.
_BLOCK = _TILE * _DOWNSAMPLES[-1]
_RADIUS = 0.45


def generated_slide(size: int, cache: Path) -> Path:
    path = cache / f"slide-{size}" / "slide.svs"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = cache / f"slide-{size}.part"
        tissue = [_jpeg(_tissue(seed)) for seed in range(_VARIANTS)]
        glass = _jpeg(Image.new("RGB", (_TILE, _TILE), (243, 243, 243)))
        with tifffile.TiffWriter(draft, bigtiff=True) as tiff:
            for downsample in _DOWNSAMPLES:
                side = size // downsample
                tiff.write(
                    _tiles(size, downsample, tissue, glass),
                    shape=(side, side, 3),
                    dtype=np.uint8,
                    tile=(_TILE, _TILE),
                    compression="jpeg",
                    photometric="ycbcr",
                    subsampling=(2, 2),
                    description=f"Aperio layout, generated|AppMag = 20|MPP = {MPP}",
                    metadata=None,
                )
        draft.replace(path)
    return path


def _tiles(size: int, downsample: int, tissue: list[bytes], glass: bytes) -> Iterator[bytes]:
    chance = np.random.default_rng(downsample)
    blocks = (start * downsample // _BLOCK for start in range(0, size // downsample, _TILE))
    centres = [(block + 0.5) * _BLOCK / size - 0.5 for block in blocks]
    for y in centres:
        for x in centres:
            yield tissue[chance.integers(len(tissue))] if math.hypot(x, y) < _RADIUS else glass


def _tissue(seed: int) -> Image.Image:
    """Pink with purple specks and grain, so that it costs as much to decode as a scan does."""
    chance = np.random.default_rng(seed)
    specks = Image.fromarray(chance.random((48, 48), np.float32) ** 3).resize((_TILE, _TILE), Image.Resampling.BICUBIC)
    stain = np.asarray(specks)[..., None] * np.array([-130, -120, -60]) + np.array([225, 160, 200])
    return Image.fromarray((stain + chance.normal(0, 5, stain.shape)).clip(0, 255).astype(np.uint8))


def _jpeg(image: Image.Image) -> bytes:
    image.save(encoded := io.BytesIO(), "JPEG", quality=70)
    return encoded.getvalue()
