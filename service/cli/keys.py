"""Keys, for an administrator with access to the database. No server need be running."""

import json
from enum import StrEnum
from typing import Annotated

import typer

app = typer.Typer(help="Make, list and revoke keys.", no_args_is_help=True)


class Role(StrEnum):
    admin = "admin"
    viewer = "viewer"
    serving = "serving"
    features = "features"


@app.command()
def create(name: str, role: Annotated[Role, typer.Option()]) -> None:
    """Make a key and print it as JSON. It cannot be shown again."""
    from service.auth.keys import create_key
    from service.cli.processes import prepare

    with prepare().database.write() as connection:
        print(json.dumps(create_key(connection, name, role.value)))


@app.command("list")
def list_keys() -> None:
    """Print each key's id, name and role, as JSON Lines."""
    from service.auth.keys import LISTING
    from service.cli.processes import prepare

    with prepare().database.read() as connection:
        for row in connection.execute(LISTING).mappings():
            print(json.dumps(dict(row), default=str))


@app.command()
def revoke(key_id: str) -> None:
    """Revoke a key. Every server refuses it within 2 seconds."""
    from service.auth.keys import revoke_key
    from service.cli.processes import prepare

    with prepare().database.write() as connection:
        revoke_key(connection, key_id)
