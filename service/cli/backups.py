"""The commands that copy an installation and bring it back."""

import typer

app = typer.Typer()
