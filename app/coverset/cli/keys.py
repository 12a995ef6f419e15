"""`coverset keys`."""

from typing import Annotated, Literal

import typer

from coverset.cli.output import print_table, say

app = typer.Typer(help="Create, list and revoke access keys.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Option(help="Who or what holds it.")] = "",
    role: Annotated[
        Literal["predict", "review", "admin"],
        typer.Option(help="'review' also sees every answer. 'admin' also calibrates and purges."),
    ] = "predict",
) -> None:
    """Print a new key. From the first key on, the service needs one."""
    from coverset.service.wiring import open_service

    with open_service() as service:
        id, token = service.access.create(name, role)
    say(f"Key {id}, with the role '{role}'. It is shown only this once:", stderr=True)
    print(token)


@app.command("list")
def list_keys() -> None:
    """Show every key's id, role and state."""
    from coverset.service.wiring import open_service

    with open_service(existing=True) as service:
        keys = service.access.list()
    rows = (
        (key.id, key.name, key.role, key.created_at.date(), key.revoked_at and key.revoked_at.date()) for key in keys
    )
    print_table(["id", "name", "role", "created", "revoked"], rows)


@app.command()
def revoke(id: str) -> None:
    """End a key at once. Its id stays in the record."""
    from coverset.service.wiring import open_service

    with open_service(existing=True) as service:
        service.access.revoke(id)
    say(f"Key {id} is revoked.")
