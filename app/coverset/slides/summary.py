"""What a slide's tiles add up to, and what that doesn't mean."""

from itertools import compress

import numpy as np

from coverset.calibration.decisions import DecisionRule
from coverset.calibration.thresholds import without_guarantee
from coverset.images.slides.survey import Survey
from coverset.model.bundle import ModelConfig
from coverset.schemas.slides import SetArea, SlideLayout, SlideSummary
from coverset.slides.legend import legend_indices, make_legend
from coverset.slides.tiles import Tiles

_UNLIKE = "Most of this slide is unlike the calibration's images, so don't rely on its map."
_IGNORED_LEADS = "Where an ambiguous set has only one class, an ignored class was the likeliest."
_SCOPE = (
    "The guarantee is for tiles like the calibration's, averaged over patients. It is not for this one slide, for "
    "tissue that the mask left out, or for the areas. This is no diagnosis of the slide."
)


def summarise(
    model: str, config: ModelConfig, rule: DecisionRule, survey: Survey, tiles: Tiles, mpp_given: bool
) -> SlideSummary:
    grid, classes, legend = survey.grid, rule.class_map.labels, make_legend(rule.class_map.labels)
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
    ignored_leads = any(area.decision == "ambiguous" and len(area.prediction_set) == 1 for area in areas)
    return SlideSummary(
        kind="slide",
        model=model,
        tiles=len(tiles),
        area_mm2=len(tiles) * grid.tile_mm2,
        tissue_mm2=int(survey.mask.sum()) * grid.tile_mm2 / survey.tile_side**2,
        areas=sorted(areas, key=lambda area: -area.tiles),
        layout=SlideLayout(**vars(grid), mpp_given=mpp_given, thumbnail_tile_side=survey.tile_side),
        legend=legend,
        classes=without_guarantee(rule.classes) if is_unlike else rule.classes,
        calibration=rule.calibration,
        alarms=rule.alarms,
        notes=[
            *[_UNLIKE] * is_unlike,
            *_warnings(config, survey),
            _SCOPE,
            *rule.notes,
            *[_IGNORED_LEADS] * ignored_leads,
        ],
        ignored=rule.class_map.ignored,
    )


def _warnings(config: ModelConfig, survey: Survey) -> list[str]:
    grid = survey.grid
    if not grid.columns or not grid.rows:
        return [
            f"The slide is {grid.width * grid.mpp_x:.3g} by {grid.height * grid.mpp_y:.3g} µm, which is less than "
            "one tile, so nothing was analysed. Check `mpp`."
        ]
    if not len(survey.positions):
        return ["No tissue was found, so nothing was analysed. Compare the mask with the thumbnail."]
    if 2 * grid.tile_width < config.preprocessing.width:
        return [f"A tile is only {grid.tile_width} pixels wide, so it may lack detail that the model relies on."]
    return []
