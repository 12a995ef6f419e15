"""A model's outputs on labelled images, for `evaluate`. It needs no store."""

from pathlib import Path

from coverset.catalog.folders import bundle_path
from coverset.evaluation import Outputs
from coverset.inference.engine_choice import Engines
from coverset.jobs.scoring import OnProgress, score
from coverset.model.backbones import require_classes
from coverset.model.bundle import Bundle
from coverset.model.loading import Loading
from coverset.schemas.options import Unit
from coverset.service.settings import Settings


def score_path(model: str, data: Path, table: Path | None, unit: Unit | None, on_progress: OnProgress) -> Outputs:
    settings = Settings()
    path = bundle_path(settings.model_folders, model)
    engines = Loading(model, lambda: Engines(Bundle.open(path))).get()
    require_classes(engines.bundle)
    config, engine = engines.bundle.config, engines.fastest()
    with config.open_labelled(data, table, settings.limits) as labelled:
        scored = score(engines, labelled, unit, settings.limits, on_progress, engine)
    caveats = [*scored.overlap_notes, *scored.notes]
    return Outputs(scored.outputs[engine].images, scored.labels, scored.patients, config.classes, caveats)
