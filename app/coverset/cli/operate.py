"""`coverset serve`, `backup` and `openapi`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from coverset.cli.output import say


def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs keys.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
) -> None:
    """Serve every model over HTTP."""
    from coverset.api import server
    from coverset.service.hub import open_service

    with open_service() as service:
        server.serve(service, host, port)


def backup(folder: Annotated[Path, typer.Argument(file_okay=False, help="A new or empty folder.")]) -> None:
    """Copy the store's calibrations, record, slide results and keys. The service may keep running."""
    from coverset.service.hub import open_service

    with open_service(existing=True) as service:
        service.store.back_up(folder)
    say(f"Backed up to {folder}. To restore, stop the service and make a copy of that folder its COVERSET_STORE.")


def openapi() -> None:
    """Print the API's OpenAPI schema."""
    from coverset.api.app import create_app

    print(json.dumps(create_app(None).openapi(), indent=2))
