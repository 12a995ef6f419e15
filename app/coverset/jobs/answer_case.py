"""A case's job: take its images or slides through the model, and give one answer for them all."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

from pydantic import BaseModel
from sqlalchemy import Connection

from coverset.cases.counting import count_case, keep_decisions
from coverset.cases.diagnosing import answer_case
from coverset.cases.embedding import embed_source, keep_features, load_case
from coverset.cases.files import case_files
from coverset.cases.sent_case import SentCase
from coverset.catalog.loaded_model import Predictor
from coverset.catalog.recording import record_entry, record_row
from coverset.errors import InvalidInput, TooLarge, UnreadableImage
from coverset.images import File, Limits, image_files, is_archive, open_files
from coverset.images.cases import is_slide_file
from coverset.images.slides.grid import require_scale
from coverset.images.slides.locating import main_file, unpacked
from coverset.images.slides.reader import open_reader
from coverset.images.sources import ImageSource, SlideCutter, file_source
from coverset.jobs.analyse_slide import SlideTask
from coverset.jobs.attempt import Attempt, LastStep
from coverset.schemas.cases import UnusedFile
from coverset.store import monitoring, predictions, result_files

_OF_SEVERAL_FILES = (".dcm", ".mrxs", ".vms", ".vmu")


def run_case(attempt: Attempt) -> LastStep:
    job, task = attempt.job, SlideTask(**attempt.job["options"])
    model = attempt.models.get(job["model"])
    predictor, head = model.predictor(task.asked, task.calibration_id, for_cases=True), model.bundle.case_head
    keep = partial(keep_features, head.features) if head else partial(keep_decisions, predictor.rule)
    with ExitStack() as stack:
        sources, failures = _open(attempt, predictor, task.mpp, stack)
        parts, done, total = list[list[Path]](), 0, sum(source.count for source in sources if source)
        for number, source in enumerate(sources):
            parts.append([])
            if source is None:
                continue
            # Another machine may resume the job with another engine.
            path = attempt.upload.folder / f"{predictor.rule.fitted.engine}-{number}.npz"
            report = partial(_report, attempt, done, total)
            try:
                parts[-1] = embed_source(source, [predictor.runner], model.config.preprocessing, keep, path, report)
            except UnreadableImage as error:
                sources[number] = None
                failures.append(UnusedFile(index=number, problem=str(error)))
            done += source.count
        file = stack.enter_context(TemporaryFile(dir=attempt.upload.folder))
        case, rule = SentCase(sources, failures, load_case(parts, file)), predictor.rule
        answered = answer_case(model.name, head, rule, case) if head else count_case(model.name, rule, case)
        result_files.save(attempt.store.results, job["id"], case_files(case, answered))
    entry = record_entry(case.embedded.digest, job["key_id"], job["patient_hash"], job["reference_hash"])

    def finish(connection: Connection) -> BaseModel:
        # A case is one patient's even without an id, so its own hash can stand for them.
        entry["unit_hash"] = entry["unit_hash"] or entry["image_hash"]
        if answered.prediction:
            predictions.add(connection, [record_row(entry, answered.prediction)])
        if answered.observed:
            monitoring.observe(
                connection, [monitoring.Observation(rule.series, entry["unit_hash"], *answered.observed)]
            )
        return answered.result

    return finish


def files_at(paths: Sequence[Path], limits: Limits, scratch: Path | None, stack: ExitStack) -> list[File]:
    """The images of files, folders and archives, in the order that gives them their indices."""
    files: list[File] = []
    for path in paths:
        if path.is_dir() or is_archive(path):
            files += image_files(stack.enter_context(open_files(path, limits, scratch)))
        else:
            files.append(File(path.name, path.stat().st_size, path.read_bytes, path=str(path)))
        limits.check("files", len(files))
    return files


def _open(
    attempt: Attempt, predictor: Predictor, mpp: float | None, stack: ExitStack
) -> tuple[list[ImageSource | None], list[UnusedFile]]:
    upload, limits, config = attempt.upload, attempt.limits, predictor.config
    keep_going: Callable[[], None] = partial(attempt.report, 0, 1)
    slides, paths = upload.paths("slides"), upload.paths("paths")
    if not all(path.exists() for path in [*slides, *paths]):
        raise InvalidInput("A file has been moved or deleted since its job began. Submit the case again.")
    if not slides:
        paths = [upload.path("archive")] if upload.files("archive") else paths
        files = upload.files("images") or files_at(paths, limits, upload.folder, stack)
        if not files:
            raise InvalidInput("The folder or archive holds no images. Check that it is the right one.")
        if mpp is None and not is_slide_file(files[0], limits):
            return [file_source(files, config.preprocessing, limits)], []
        if files[1:] and any(file.name.lower().endswith(_OF_SEVERAL_FILES) for file in files):
            raise InvalidInput("A slide of several files needs its own archive, as `slides`, or folder, with --slide.")
        numbered = [replace(file, name=str(number)) for number, file in enumerate(files)]
        folder = stack.enter_context(unpacked(numbered, limits, upload.folder, keep_going))
        slides = [folder / file.name for file in numbered]
    reader = stack.enter_context(open_reader(limits.slide_pause_seconds))
    cutter = SlideCutter(
        reader, require_scale(config.tile_microns), config.preprocessing, limits, upload.folder, keep_going
    )
    sources, failures = list[ImageSource | None](), []
    for number, path in enumerate(slides):
        # Unpacking clears its folder of what an earlier attempt left, so each slide needs its own.
        (scratch := upload.folder / f"unpacking-{number}").mkdir(exist_ok=True)
        try:
            main = stack.enter_context(main_file(reader, path, limits, scratch, keep_going))
            sources.append(cutter.source(str(number), main, mpp))
        except (InvalidInput, TooLarge) as error:
            sources.append(None)
            failures.append(UnusedFile(index=number, problem=str(error)))
    limits.check("slide_tiles", sum(source.count for source in sources if source))
    return sources, failures


def _report(attempt: Attempt, before: int, total: int, done: int) -> None:
    attempt.report(before + done, total)
