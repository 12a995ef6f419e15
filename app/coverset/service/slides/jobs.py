"""Accepting slides, running their jobs, and handing out and deleting their results."""

import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel
from sqlalchemy import Connection

from coverset.errors import Conflict, InvalidInput, NotFound
from coverset.images import Limits
from coverset.images.slides.grid import require_scale
from coverset.service.access import OWNER, Caller
from coverset.service.answers import Job, SlideSummary
from coverset.service.catalog import Catalog
from coverset.service.jobs import Jobs
from coverset.service.options import PredictionOptions, SlideOptions
from coverset.service.orders import Order
from coverset.service.scoring import OnProgress
from coverset.service.served import ServedModel
from coverset.service.slides.analysing import TILES_FILE, analyse
from coverset.service.slides.exports import tiles_csv, tiles_geojson
from coverset.service.worker import Attempt
from coverset.store import jobs, monitoring, slide_files
from coverset.store.home import Store
from coverset.store.uploads import Upload

ResultName = Literal["tiles.csv", "tiles.geojson", "heatmap.png", "mask.png", "thumbnail.png", "overlay.png"]

_EXPORTS = {"tiles.csv": tiles_csv, "tiles.geojson": tiles_geojson}


class _Task(BaseModel):
    """A job's stored options. The calibration is fixed here, so that a resumed job never mixes two."""

    calibration_id: str
    asked: PredictionOptions
    mpp: float | None
    # For a file that is read where it lies: a keyed hash of its path, size and time, and of whose it is.
    source: str | None = None


def run_slide(
    store: Store, models: Catalog[ServedModel], limits: Limits, attempt: Attempt
) -> Callable[[Connection], SlideSummary]:
    task, model, upload = _Task(**attempt.options), models.get(attempt.model), attempt.upload
    if not upload.path("slide").exists():
        raise InvalidInput("The slide has been moved or deleted since its job began. Submit it again.")
    order = Order.of(model, task.asked, OWNER, task.calibration_id)
    summary, tiles, files = analyse(order, upload.path("slide"), task.mpp, limits, upload.folder, attempt.report)
    slide_files.save(store.slides, upload.id, files)

    def finish(connection: Connection) -> SlideSummary:
        if len(tiles) and (job := jobs.find(connection, upload.id)):
            # The alarm counts a random tile of the more typical half, since the other half may be tissue that
            # nobody would annotate for a calibration.
            content = hashlib.sha256(files["thumbnail.png"]).hexdigest()
            tile = tiles[tiles["strangeness"].argsort(kind="stable")[int(content, 16) % ((len(tiles) + 1) // 2)]]
            unit = job["patient_hash"] or job["reference_hash"] or content
            monitoring.observe(connection, [order.observation(unit, tile["probabilities"], tile["strangeness"])])
        return summary

    return finish


class Slides:
    def __init__(self, store: Store, jobs: Jobs) -> None:
        self._store = store
        self._jobs = jobs

    def check(self, order: Order) -> None:
        """Raise whatever can be known to fail before the slide arrives."""
        require_scale(order.model.bundle.config.tile_microns)
        self._jobs.require_room()

    def submit(self, order: Order, upload: Upload, options: SlideOptions) -> Job:
        [file] = upload.files("slide")
        if not file.size:
            raise InvalidInput("The file is empty. Copy or export it again.")
        if file.name.lower().endswith((".mrxs", ".vms", ".vmu")):
            raise InvalidInput("This format has several files. Send them all, in one ZIP or tar archive.")
        return self._accept(order, upload, options, _task(order, options))

    def from_path(self, order: Order, path: Path, options: SlideOptions, progress: OnProgress) -> Job:
        """Run a job here and now. One that was killed goes on where it stopped, and one that is interrupted ends."""
        require_scale(order.model.bundle.config.tile_microns)
        path, status = path.resolve(), path.stat()
        identity = repr((str(path), status.st_size, status.st_mtime_ns, options.patient, options.reference))
        task = _task(order, options, self._store.keyed_hash("slide", identity))
        with self._store.database.read() as connection:
            rows = (jobs.find(connection, id) for id in jobs.unfinished(connection))
            id = next((row["id"] for row in rows if row and row["options"] == task.model_dump()), None)
        if id is None:
            with self._jobs.new_upload(wake=False) as upload:
                upload.link("slide", path)
                id = self._accept(order, upload, options, task).id
        return self._jobs.run_here(id, progress)

    def _accept(self, order: Order, upload: Upload, options: SlideOptions, task: _Task) -> Job:
        return self._jobs.accept("slide", order.model.name, task, upload, order.caller, options)

    def result(self, id: str, name: ResultName, caller: Caller) -> Iterator[bytes]:
        """Any error is raised before the first byte."""
        summary, folder = self._summary(self._jobs.get(id, caller)), self._store.slides / id
        try:
            if export := _EXPORTS.get(name):
                return map(str.encode, export(summary, np.load(folder / TILES_FILE, mmap_mode="r")))
            return iter([(folder / name).read_bytes()])
        except FileNotFoundError:
            raise NotFound("The slide's results have been deleted. Submit it again to get them back.") from None

    def delete_results(self, id: str, caller: Caller) -> None:
        """Delete the tiles and the pictures. The job and its summary stay, as the record."""
        job = self._jobs.get(id, caller)
        self._summary(job)
        slide_files.delete(self._store.slides, job.id)

    def _summary(self, job: Job) -> SlideSummary:
        if job.kind != "slide":
            raise NotFound("The job is not a slide's, so it has no such results. Use the id of a slide's job.")
        if not isinstance(job.result, SlideSummary):
            raise Conflict(f"The job's status is '{job.status}'. Only one that has succeeded has results.")
        return job.result


def _task(order: Order, options: SlideOptions, source: str | None = None) -> _Task:
    return _Task(calibration_id=order.calibration.id, asked=order.options, mpp=options.mpp, source=source)
