"""A slide's tiles as streams of CSV and of GeoJSON for QuPath."""

import json
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

from PIL import ImageColor

from coverset.exports.tables import csv_line, ignored_column, number_columns
from coverset.schemas.slides import LegendEntry, SlideSummary
from coverset.slides.legend import legend_indices
from coverset.slides.tiles import Tiles

_ROWS_A_CHUNK = 512
# A set that is no finding must not look like one in QuPath, and an empty one still needs a class.
_OWN_CLASSES = {"empty": "(empty set)", "undetermined": "(undetermined)", "out_of_scope": "(out of scope)"}
_IGNORED_LEADS = "(an ignored class is likelier)"


class _Tile(NamedTuple):
    """`x` and `y` are level-0 pixels from the corner of the scanned area."""

    x: int
    y: int
    numbers: list[float]
    labels: list[str]
    entry: LegendEntry


def tiles_csv(summary: SlideSummary, tiles: Tiles) -> Iterator[str]:
    layout, numbers = summary.layout, number_columns([each.label for each in summary.classes], summary.ignored)
    extra = ignored_column(summary.ignored)
    yield csv_line(["minx", "miny", "width", "height", *numbers, "prediction_set", "decision", *extra])
    size = layout.tile_width, layout.tile_height
    for chunk in _chunks(summary, tiles):
        yield "".join(
            csv_line([layout.x + x, layout.y + y, *size, *values, "|".join(labels), entry.decision, *extra.values()])
            for x, y, values, labels, entry in chunk
        )


def tiles_geojson(summary: SlideSummary, tiles: Tiles) -> Iterator[str]:
    layout, numbers = summary.layout, number_columns([each.label for each in summary.classes], summary.ignored)

    def feature(tile: _Tile) -> str:
        x, y, right, bottom = tile.x, tile.y, tile.x + layout.tile_width, tile.y + layout.tile_height
        own = _OWN_CLASSES.get(tile.entry.decision)
        # QuPath reads a colon as the start of a subclass.
        names = [own] if own else sorted(label.replace(":", "_") for label in tile.labels)
        if tile.entry.decision == "ambiguous" and len(names) == 1:
            names.append(_IGNORED_LEADS)
        properties = {
            "objectType": "tile",
            "classification": {"names": names, "color": ImageColor.getrgb(tile.entry.colour)},
            "measurements": dict(zip(numbers, tile.numbers, strict=True)),
            "metadata": {"decision": tile.entry.decision, **ignored_column(summary.ignored)},
        }
        geometry = {"type": "Polygon", "coordinates": [[[x, y], [right, y], [right, bottom], [x, bottom], [x, y]]]}
        return json.dumps({"type": "Feature", "geometry": geometry, "properties": properties}, separators=(",", ":"))

    yield '{"type":"FeatureCollection","features":['
    for index, chunk in enumerate(_chunks(summary, tiles)):
        yield "," * (index > 0) + ",".join(map(feature, chunk))
    yield "]}\n"


def _chunks(summary: SlideSummary, tiles: Tiles) -> Iterator[list[_Tile]]:
    classes, size = [each.label for each in summary.classes], [summary.layout.tile_width, summary.layout.tile_height]
    for start in range(0, len(tiles), _ROWS_A_CHUNK):
        rows = tiles[start : start + _ROWS_A_CHUNK]
        columns = rows["cell"] * size, rows["probabilities"], rows["p_values"], rows["in_set"], legend_indices(rows)
        yield [
            _Tile(x, y, probabilities + p_values, list(compress(classes, in_set)), summary.legend[entry])
            for (x, y), probabilities, p_values, in_set, entry in zip(*(each.tolist() for each in columns), strict=True)
        ]
