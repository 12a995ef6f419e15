"""Accepting a lab's labelled images, to make a model of its own from them."""

from pathlib import Path

from coverset.calibration.data import EXACT_SHARE
from coverset.calibration.upload_check import check_labelled
from coverset.catalog.catalog import Catalog
from coverset.catalog.loaded_model import LoadedModel
from coverset.errors import Conflict, DamagedBundle, InvalidInput
from coverset.images import Limits, list_labelled
from coverset.images.labelled import patient_numbers
from coverset.schemas.options import AdaptOptions
from coverset.service.access import OWNER, Caller
from coverset.service.jobs import Job, Jobs
from coverset.store import jobs
from coverset.store.database import Database
from coverset.store.uploads import Upload
from coverset.training.folds import require_learnable


class Adaptations:
    def __init__(self, database: Database, models: Catalog, jobs: Jobs, limits: Limits) -> None:
        self._database, self._models, self._jobs, self._limits = database, models, jobs, limits

    def submit(self, upload: Upload, options: AdaptOptions, caller: Caller) -> Job:
        """Whatever can be known to fail without decoding an image or opening a slide is raised at once."""
        self._models.new_path(options.name)
        with self._database.read() as connection:
            if jobs.unfinished(connection, kind="adaptation", model=options.name):
                raise Conflict(f"A job is already making the model '{options.name}'. Wait for it, or cancel it.")
        bases, notes = [self._models.get(name) for name in dict.fromkeys(options.base)] or self._every_network(), []
        for base in bases:
            base.calibrations.require_in_use()
        microns = options.tile_microns or next(filter(None, (base.config.tile_microns for base in bases)), None)
        if labelled := list_labelled(*upload.labelled(), None, microns, self._limits, upload.folder, options.level):
            require_learnable(labelled.labels, patient_numbers(labelled.images), options.exact)
            notes = check_labelled(labelled, options, None, options.level, share=EXACT_SHARE if options.exact else 1)
        if (not labelled or labelled.has_slides) and not options.base and not options.tile_microns:
            bases = [base for base in bases if base.config.tile_microns == microns]
        options = options.model_copy(update={"base": [base.name for base in bases]})
        return self._jobs.accept("adaptation", options.name, options, upload, caller, notes=notes)

    def submit_path(self, data: Path, table: Path | None, options: AdaptOptions) -> Job:
        """The files are read where they lie. A job that a killed command left for this name gives way."""
        with self._database.read() as connection:
            for id in jobs.unfinished(connection, kind="adaptation", model=options.name):
                self._jobs.cancel(id, OWNER)
        with self._jobs.new_upload(wake=False) as upload:
            upload.link_labelled(data, table)
            return self.submit(upload, options, OWNER)

    def _every_network(self) -> list[LoadedModel]:
        """Each served network once, as it was before any head was fitted on it."""
        found: dict[str, LoadedModel] = {}
        for name in self._models.names():
            try:
                model = self._models.get(name)
            except DamagedBundle:
                continue
            if not model.config.is_adapted:
                found.setdefault(model.bundle.network_fingerprint, model)
        if not found:
            raise InvalidInput("No served model can be the base. Name one, or add one with `coverset import`.")
        return [*found.values()]
