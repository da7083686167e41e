"""What every process of one installation shares."""

from dataclasses import dataclass

from service.database.connection import Database
from service.settings import Settings
from service.storage import Storage


@dataclass(frozen=True)
class Installation:
    settings: Settings
    database: Database
    storage: Storage


def open_installation(settings: Settings) -> Installation:
    url = settings.database_url or f"sqlite:///{settings.folder('database') / 'registry.db'}"
    return Installation(settings, Database(url), Storage(settings))
