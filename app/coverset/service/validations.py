"""Accepting labelled images to validate a model's active calibration on."""

from collections import Counter
from pathlib import Path

from coverset.catalog.loaded_model import LoadedModel
from coverset.images import Limits, list_labelled
from coverset.images.labelled import patient_numbers
from coverset.jobs.calibrate import with_merged_names
from coverset.jobs.validate import ValidationTask
from coverset.schemas.options import resolve_unit
from coverset.schemas.validations import ValidationOptions
from coverset.service.access import OWNER, Caller
from coverset.service.jobs import Job, Jobs
from coverset.store.uploads import Upload
from coverset.validation.criteria import patients_to_tell
from coverset.validation.measures import read_prevalence


class Validations:
    def __init__(self, jobs: Jobs, limits: Limits) -> None:
        self._jobs, self._limits = jobs, limits

    def submit(self, model: LoadedModel, upload: Upload, options: ValidationOptions, caller: Caller) -> Job:
        """Whatever can be known to fail without decoding an image or opening a slide is raised, or noted, at once."""
        fitted, _ = model.fitted()
        class_map, notes = fitted.class_map, []
        read_prevalence(options.prevalence, class_map)
        config = with_merged_names(model, class_map)
        (data, table), microns = upload.labelled(), config.tile_microns
        if labelled := list_labelled(data, table, config.classes, microns, self._limits, upload.folder, config.level):
            unit = resolve_unit(labelled.has_patients, options.unit, config.level)
            owners = patient_numbers(labelled.images) if unit == "patient" else range(len(labelled.images))
            columns = class_map.true_columns(class_map.model_labels(labelled.labels))
            counts = Counter(column for column, _ in set(zip(columns, owners, strict=True)))
            for column, each in enumerate(fitted.summary.classes):
                if counts[column] < (needed := options.min_patients or patients_to_tell(each.guarantee.coverage)):
                    notes.append(f"It can't pass: {each.label} has {counts[column]} {unit}(s), and needs {needed}.")
        task = ValidationTask(calibration_id=fitted.id, asked=options)
        return self._jobs.accept("validation", model.name, task, upload, caller, notes=notes)

    def submit_path(self, model: LoadedModel, data: Path, table: Path | None, options: ValidationOptions) -> Job:
        with self._jobs.new_upload(wake=False) as upload:
            upload.link_labelled(data, table)
            return self.submit(model, upload, options, OWNER)
