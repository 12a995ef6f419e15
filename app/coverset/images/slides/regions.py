"""Regions drawn in QuPath, and the class that they give each tile."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.errors import ShapelyError
from shapely.geometry import shape

from coverset.errors import InvalidInput
from coverset.images.files import File
from coverset.images.limits import Limits
from coverset.images.slides.grid import Grid, TilePositions

UNLABELLED = -1
# A tile that is split in exact halves must not go to either class by rounding.
_MAJORITY = 0.5 + 1e-9


@dataclass(frozen=True)
class Region:
    """`outline` is in level-0 pixels from the corner of the scanned area. An ignored region has no label."""

    label: str | None
    outline: shapely.Geometry


def read_regions(file: File, limits: Limits) -> tuple[list[Region], int]:
    """Return the classified annotations that have an area, and how many other objects there are."""
    limits.check("table_bytes", file.size)
    content = file.read()
    try:
        parsed = json.loads(content)
        features = parsed if isinstance(parsed, list) else parsed.get("features", [parsed])
        regions = [region for feature in features if (region := _region(feature))]
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, ShapelyError):
        raise InvalidInput("The regions are not valid GeoJSON. Export the annotations from QuPath again.") from None
    return regions, len(features) - len(regions)


def _region(feature: dict[str, Any]) -> Region | None:
    properties = feature.get("properties") or {}
    stated = properties.get("classification") or {}
    label = stated if isinstance(stated, str) else stated.get("name") or ": ".join(stated.get("names", []))
    # Detections and tiles are some model's output, and no ground truth.
    if not label or properties.get("objectType", properties.get("object_type", "annotation")) != "annotation":
        return None
    outline = shape(feature["geometry"])
    if not np.isfinite(shapely.get_coordinates(outline)).all():
        raise ValueError("a coordinate is not a number")
    outline = shapely.make_valid(outline, method="structure", keep_collapsed=False)
    # QuPath's convention: a class that ends in a star, such as Ignore*, is not to be measured.
    return Region(None if label.endswith("*") else label, outline) if outline.area else None


def lies_outside(regions: Sequence[Region], grid: Grid) -> bool:
    slide = shapely.box(0, 0, grid.width, grid.height)
    return any(region.label and not slide.intersects(region.outline) for region in regions)


def label_tiles(
    regions: Sequence[Region], classes: Mapping[str, int], grid: Grid, positions: TilePositions
) -> tuple[NDArray[np.intp], int]:
    """Give each tile the class that covers more than half of it. Also count those touched but left unlabelled.

    Where regions overlap the smaller one counts, as when a tumour is outlined inside a larger area.
    """
    size = np.array([grid.tile_width, grid.tile_height])
    tiles = shapely.box(*(positions * size).T, *((positions + 1) * size).T)
    tile_tree = shapely.STRtree(tiles)
    by_size = sorted(regions, key=lambda region: shapely.area(region.outline))
    region_tree = shapely.STRtree([region.outline for region in by_size])
    shares = np.zeros((len(positions), max(classes.values(), default=0) + 1))
    for rank, region in enumerate(by_size):
        if region.label is None:
            continue
        smaller = [by_size[other].outline for other in region_tree.query(region.outline) if other < rank]
        visible = shapely.difference(region.outline, shapely.union_all(smaller))
        shapely.prepare(visible)
        touched = tile_tree.query(visible, predicate="intersects")
        inside = shapely.contains(visible, tiles[touched])
        column, edge = classes[region.label], touched[~inside]
        shares[touched[inside], column] += 1
        shares[edge, column] += shapely.area(shapely.intersection(visible, tiles[edge])) / size.prod()
    labelled = shares.max(axis=1) > _MAJORITY
    return np.where(labelled, shares.argmax(axis=1), UNLABELLED), int((shares.any(axis=1) & ~labelled).sum())
