"""`coverset serve`, `backup`, `purge`, `audit` and the other commands that run the service."""

import json
import signal
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from coverset.cli.output import print_table, say


def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs keys.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
) -> None:
    """Serve every model over HTTP."""
    from coverset.api import server

    server.serve(host, port)


def backup(folder: Annotated[Path, typer.Argument(file_okay=False, help="A new or empty folder.")]) -> None:
    """Copy the store's calibrations, record, slide results and keys. The service may keep running."""
    from coverset.service.access import OWNER
    from coverset.service.wiring import open_service
    from coverset.store.copying import back_up

    with open_service(existing=True) as service:
        back_up(service.store, folder)
        service.trail.note("exported", OWNER, what="backup")
    say(f"Backed up to {folder}, without the models: copy {service.settings.models} too.")
    say("To restore, stop the service and make a copy of the backup its COVERSET_STORE.")


def openapi() -> None:
    """Print the API's OpenAPI schema."""
    from coverset.api.app import create_app

    print(json.dumps(create_app(None).openapi(), indent=2))


def worker() -> None:
    """Run jobs from the store's queue, and serve nothing."""
    from coverset.service.wiring import open_service

    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    with open_service() as service:
        service.worker.start()
        stop.wait()


def move_store() -> None:
    """Move a SQLite store into the empty PostgreSQL database that COVERSET_DATABASE_URL names."""
    from coverset.service.wiring import move_store

    print_table(["table", "rows moved"], move_store().items())
    say("Keep COVERSET_DATABASE_URL set from now on, and keep the store's folder: it holds the secret and the files.")


def purge(
    patient: Annotated[str | None, typer.Option(help="The lab's id for the patient.")] = None,
    older_than: Annotated[int | None, typer.Option(min=0, max=36500, metavar="DAYS")] = None,
) -> None:
    """Delete for good a patient's predictions, outcomes, slides and cases, or the old ones."""
    from coverset.schemas.wording import listed
    from coverset.service.access import OWNER
    from coverset.service.record import Purge
    from coverset.service.wiring import open_service

    before = None if older_than is None else datetime.now(UTC) - timedelta(days=older_than)
    with open_service(existing=True) as service:
        purged = service.record.purge(Purge(patient=patient, before=before), OWNER)
    say(f"Deleted {listed([f'{count} {name}' for name, count in purged], 'and')}.")


def audit(
    limit: Annotated[int, typer.Option(min=1, help="How many of the newest entries to show.")] = 100,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, an entry a line.")] = False,
) -> None:
    """Show who did what, newest first."""
    from coverset.service.trail import AuditSearch
    from coverset.service.wiring import open_service

    with open_service(existing=True) as service:
        entries = list((page := service.trail.search(AuditSearch())).results)
        while page.next_cursor and len(entries) < limit:
            entries += (page := service.trail.search(AuditSearch(limit=1000, cursor=page.next_cursor))).results
    if as_json:
        return print(*(each.model_dump_json() for each in entries[:limit]), sep="\n")
    rows = (
        (
            f"{each.created_at:%Y-%m-%d %H:%M:%S}",
            f"{each.actor.name or each.actor.key_id} ({each.actor.kind})",
            *(each.action, each.model, each.target),
            ", ".join(f"{name}: {value}" for name, value in each.details.items()),
        )
        for each in entries[:limit]
    )
    print_table(["when (UTC)", "who", "what", "model", "id", "details"], rows)
