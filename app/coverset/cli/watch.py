"""`coverset watch`."""

import signal
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from coverset.cli.arguments import Confidence, Coverage, ModelName

_POLL_SECONDS = 1


def watch(
    folder: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="Where files and cases' folders arrive.")
    ],
    out: Annotated[Path, typer.Option("--out", "--output", "-o", file_okay=False, help="Where the results go.")],
    model: ModelName,
    pattern: Annotated[
        str, typer.Option(help="Finds the accession number, and perhaps (?P<patient>...), in a name less its ending.")
    ] = "(?P<reference>.+)",
    format: Annotated[
        list[str] | None, typer.Option(help="json, html, hl7 or fhir. Repeatable.", show_default="all")
    ] = None,
    settle: Annotated[float, typer.Option(min=0, help="The seconds for which an item must stay unchanged.")] = 30,
    marker: Annotated[str | None, typer.Option(help="Take a folder only once it has a file of this name.")] = None,
    slide: Annotated[bool, typer.Option("--slide", help="Each folder, archive or image is one slide.")] = False,
    mpp: Annotated[float | None, typer.Option(help="The slides' microns per pixel. Implies --slide.")] = None,
    coverage: Coverage = None,
    confidence: Confidence = None,
    again: Annotated[bool, typer.Option("--again", help="Write the files of items that were answered before.")] = False,
    once: Annotated[bool, typer.Option("--once", help="Answer what is there, and exit with 1 if any failed.")] = False,
) -> None:
    """Answer each file or case's folder that arrives, once. It never changes or deletes them."""
    from coverset.schemas.options import PredictionOptions
    from coverset.service.watching import FORMATS, Watcher, WatchOptions
    from coverset.service.wiring import log, open_service

    # An interruption would cancel the job in hand. This leaves it for the next start.
    for number in () if once else (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    asked = PredictionOptions(coverage=coverage or [], confidence=confidence)
    options = WatchOptions(model, pattern, asked, format or FORMATS, settle, marker, slide, mpp, again)
    with open_service() as service:
        watcher = Watcher(service, folder, out, options)
        log.info("watching", model=model)
        if once:
            outcomes = watcher.look()
            time.sleep(settle)
            raise typer.Exit(0 if all([*outcomes, *watcher.look()]) else 1)
        while True:
            try:
                watcher.look()
            except OSError as error:
                log.warning("a folder can't be used", reason=error.strerror)
            time.sleep(_POLL_SECONDS)
