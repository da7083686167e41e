"""Adds the pages to the app."""

from fastapi import FastAPI

from service.auth.keyring import Keyring


def add_pages(app: FastAPI, keyring: Keyring) -> None:
    app.state.keyring = keyring
