"""Slides assembled from known tiles, and regions on them as QuPath exports them."""

import csv
import io
import json
from functools import cache

import numpy as np
import tifffile
from PIL import Image

from tests.support.data import png

# The tiny model's images are 48 pixels wide, so at this scale a pixel is one micron.
SIDE = TILE_MICRONS = 48
GLASS = 244

_SCN = """<?xml version="1.0"?>
<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01"><collection sizeX="{whole}" sizeY="{whole}">
<image name="main"><pixels sizeX="{width}" sizeY="{height}">
<dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
<view sizeX="{width}000" sizeY="{height}000" offsetX="{x}000" offsetY="{y}000"/>
<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>
<illuminationSettings><illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings>
</image></collection></scn>"""


def state_scale(home, microns=TILE_MICRONS):
    path = home / "models" / "tiny" / "config.json"
    config = json.loads(path.read_text())
    config["coverset"]["tile_microns"] = microns
    path.write_text(json.dumps(config))


def known_tiles(first=600):
    """Four columns and three rows, of which the third column is glass. Each column has one kind of cell."""
    places = [(column, row) for column in (0, 1, 3) for row in range(3)]
    return {(column, row): png(first + 4 * row + column, min(column, 2)) for column, row in places}


def mosaic(tiles):
    columns, rows = (max(axis) + 1 for axis in zip(*tiles, strict=True))
    pixels = np.full((rows * SIDE, columns * SIDE, 3), GLASS, np.uint8)
    for (column, row), tile in tiles.items():
        pixels[row * SIDE : (row + 1) * SIDE, column * SIDE : (column + 1) * SIDE] = Image.open(io.BytesIO(tile))
    return pixels


def pyramid(pixels, zoom=1, mpp=1.0, **options):
    """A tiled TIFF whose level 0 is `zoom` times finer than `pixels`, which have `mpp` microns each."""
    levels = [pixels.repeat(zoom, 0).repeat(zoom, 1)] * (zoom > 1) + [pixels, pixels[::4, ::4]]
    scale = {"resolution": (1e4 * zoom / mpp,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
    with tifffile.TiffWriter(encoded := io.BytesIO()) as tiff:
        for number, level in enumerate(levels):
            tiff.write(level, tile=(64, 64), subfiletype=int(number > 0), metadata=None, **scale, **options)
    return encoded.getvalue()


def leica(pixels, x, y):
    """A slide whose scanned area starts at (x, y)."""
    description = _SCN.format(whole=2_000_000, width=pixels.shape[1], height=pixels.shape[0], x=x, y=y)
    scale = {"resolution": (1e4, 1e4), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(encoded := io.BytesIO(), pixels, tile=(64, 64), description=description, metadata=None, **scale)
    return encoded.getvalue()


@cache
def long_slide():
    """Enough tiles for several parts."""
    return pyramid(np.tile(mosaic(known_tiles()), (12, 12, 1)))


def region(label, left, top, right, bottom, kind="annotation"):
    """A rectangle, measured in tiles."""
    corners = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [[[x * SIDE, y * SIDE] for x, y in corners]]},
        "properties": {"objectType": kind, **({"classification": {"name": label}} if label else {})},
    }


def geojson(*features):
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()


def submit(client, slide, form=None, name="slide", **query):
    return client.post(f"{client.model}/slides", files={"slide": (name, slide)}, data=form, params=query)


def analyse(client, slide, form=None, **query):
    response = submit(client, slide, form, **query)
    assert response.status_code == 202, response.text
    return client.finished(response.json())


def result(client, job, name):
    return client.get(f"/v1/jobs/{job['id']}/{name}").raise_for_status()


def tile_rows(client, job):
    assert job["status"] == "succeeded", job["error"]
    return list(csv.DictReader(io.StringIO(result(client, job, "tiles.csv").text)))
