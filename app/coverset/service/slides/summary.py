"""What a slide's tiles add up to, and what that doesn't mean."""

from itertools import compress

import numpy as np

from coverset.images.slides.survey import Survey
from coverset.service.answers import SetArea, SlideLayout, SlideSummary
from coverset.service.orders import Order
from coverset.service.slides.legend import legend_indices, make_legend
from coverset.service.slides.tiles import Tiles
from coverset.service.thresholds import without_guarantee

_UNLIKE = "Most of this slide is unlike the calibration's images, so don't rely on its map."
_SCOPE = (
    "The guarantee is for tiles like the calibration's, averaged over patients. It is not for this one slide, for "
    "tissue that the mask left out, or for the areas. This is no diagnosis of the slide."
)


def summarise(order: Order, survey: Survey, tiles: Tiles, mpp_given: bool) -> SlideSummary:
    grid, classes, legend = survey.grid, order.model.classes, make_legend(order.model.classes)
    kinds, counts = np.unique(np.column_stack([legend_indices(tiles), tiles["in_set"]]), axis=0, return_counts=True)
    areas = [
        SetArea(
            prediction_set=list(compress(classes, in_set)),
            decision=legend[entry].decision,
            tiles=count,
            area_mm2=count * grid.tile_mm2,
            share=count / len(tiles),
        )
        for (entry, *in_set), count in zip(kinds.tolist(), counts.tolist(), strict=True)
    ]
    is_unlike = 2 * sum(area.tiles for area in areas if area.decision == "out_of_scope") > len(tiles)
    return SlideSummary(
        kind="slide",
        model=order.model.name,
        tiles=len(tiles),
        area_mm2=len(tiles) * grid.tile_mm2,
        tissue_mm2=int(survey.mask.sum()) * grid.tile_mm2 / survey.tile_side**2,
        areas=sorted(areas, key=lambda area: -area.tiles),
        layout=SlideLayout(**vars(grid), mpp_given=mpp_given, thumbnail_tile_side=survey.tile_side),
        legend=legend,
        classes=without_guarantee(order.classes) if is_unlike else order.classes,
        calibration=order.terms.calibration,
        alarms=order.alarms,
        notes=[*[_UNLIKE] * is_unlike, *_warnings(order, survey), _SCOPE, *order.notes],
    )


def _warnings(order: Order, survey: Survey) -> list[str]:
    grid = survey.grid
    if not grid.columns or not grid.rows:
        return [
            f"The slide is {grid.width * grid.mpp_x:.3g} by {grid.height * grid.mpp_y:.3g} µm, which is less than "
            "one tile, so nothing was analysed. Check `mpp`."
        ]
    if not len(survey.cells):
        return ["No tissue was found, so nothing was analysed. Compare the mask with the thumbnail."]
    if 2 * grid.tile_width < order.model.bundle.config.preprocessing.width:
        return [f"A tile is only {grid.tile_width} pixels wide, so it may lack detail that the model relies on."]
    return []
