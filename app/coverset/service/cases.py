"""Accepting whole cases, from an upload or from where they lie."""

from collections.abc import Sequence
from pathlib import Path

from coverset.catalog.loaded_model import LoadedModel
from coverset.errors import InvalidInput
from coverset.images import is_archive
from coverset.images.slides.grid import require_scale
from coverset.jobs.analyse_slide import SlideTask
from coverset.jobs.scoring import OnProgress
from coverset.schemas.options import PredictionOptions, SlideOptions
from coverset.service.access import OWNER, Caller
from coverset.service.jobs import Job, Jobs
from coverset.service.slides import run_in_place
from coverset.store.home import Store
from coverset.store.uploads import Upload


class Cases:
    def __init__(self, store: Store, jobs: Jobs) -> None:
        self._store = store
        self._jobs = jobs

    def task(self, model: LoadedModel, asked: PredictionOptions) -> SlideTask:
        """Raises whatever can be known to fail before the case arrives."""
        calibration = model.predictor(asked, for_cases=True).rule.calibration
        return SlideTask(calibration_id=calibration.id, asked=asked, mpp=None)

    def submit(self, model: LoadedModel, task: SlideTask, upload: Upload, options: SlideOptions, caller: Caller) -> Job:
        if upload.paths("slides") or options.mpp is not None:
            require_scale(model.config.tile_microns)
        if upload.files("archive") and not is_archive(upload.path("archive")):
            raise InvalidInput("The file is not a ZIP or tar archive. Send it as `images` or `slides`.")
        return self._jobs.accept(
            "case", model.name, task.model_copy(update={"mpp": options.mpp}), upload, caller, options
        )

    def from_paths(
        self,
        model: LoadedModel,
        task: SlideTask,
        paths: Sequence[Path],
        are_slides: bool,
        options: SlideOptions,
        progress: OnProgress,
        caller: Caller = OWNER,
    ) -> Job:
        if are_slides:
            require_scale(model.config.tile_microns)
        links = [("slides" if are_slides else "paths", path) for path in paths]
        return run_in_place(self._store, self._jobs, "case", model.name, task, links, options, progress, caller)
