"""Accepting slides, from an upload or from where they lie."""

from collections.abc import Sequence
from pathlib import Path

from coverset.catalog.loaded_model import LoadedModel
from coverset.errors import InvalidInput
from coverset.images.slides.grid import require_scale
from coverset.jobs.analyse_slide import SlideTask
from coverset.jobs.scoring import OnProgress
from coverset.schemas.options import PredictionOptions, SlideOptions
from coverset.service.access import OWNER, Caller
from coverset.service.jobs import Job, Jobs
from coverset.store import jobs
from coverset.store.home import Store
from coverset.store.uploads import Upload


class Slides:
    def __init__(self, store: Store, jobs: Jobs) -> None:
        self._store = store
        self._jobs = jobs

    def task(self, model: LoadedModel, asked: PredictionOptions) -> SlideTask:
        """Raises whatever can be known to fail before the slide arrives."""
        calibration = model.predictor(asked).rule.calibration
        require_scale(model.config.tile_microns)
        return SlideTask(calibration_id=calibration.id, asked=asked, mpp=None)

    def submit(self, model: str, task: SlideTask, upload: Upload, options: SlideOptions, caller: Caller) -> Job:
        [file] = upload.files("slide")
        if not file.size:
            raise InvalidInput("The file is empty. Copy or export it again.")
        if file.name.lower().endswith((".mrxs", ".vms", ".vmu")):
            raise InvalidInput("This format has several files. Send them all, in one ZIP or tar archive.")
        return self._jobs.accept("slide", model, task.model_copy(update={"mpp": options.mpp}), upload, caller, options)

    def from_path(self, model: str, task: SlideTask, path: Path, options: SlideOptions, progress: OnProgress) -> Job:
        return run_in_place(self._store, self._jobs, "slide", model, task, [("slide", path)], options, progress)


def run_in_place(
    store: Store,
    queue: Jobs,
    kind: str,
    model: str,
    task: SlideTask,
    links: Sequence[tuple[str, Path]],
    options: SlideOptions,
    progress: OnProgress,
    caller: Caller = OWNER,
) -> Job:
    """Run a job here and now, on each field's file. One that was killed goes on, and one that is interrupted ends."""
    links = [(field, path.resolve()) for field, path in links]
    files = (each for _, path in links for each in [path, *sorted(path.rglob("*"))] if each.exists())
    versions = [(str(each), each.stat().st_size, each.stat().st_mtime_ns) for each in files]
    identity = repr((kind, links, versions, options.patient, options.reference))
    task = task.model_copy(update={"mpp": options.mpp, "source": store.keyed_hash("slide", identity)})
    with store.database.read() as connection:
        rows = (jobs.find(connection, id) for id in jobs.unfinished(connection))
        id = next((row["id"] for row in rows if row and row["options"] == task.model_dump()), None)
    if id is None or caller.request:
        with queue.new_upload(wake=False) as upload:
            for link in links:
                upload.link(*link)
            id = queue.accept(kind, model, task, upload, caller, options).id
    return queue.run_here(id, progress)
