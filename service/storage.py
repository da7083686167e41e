"""Large files: data sets and held-out tables. Every name is an id that we made."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import fsspec

from service.settings import Settings


def new_id() -> str:
    return uuid.uuid4().hex


class Storage:
    def __init__(self, settings: Settings) -> None:
        self._scratch = settings.folder("scratch")
        self._files, self._root = fsspec.url_to_fs(
            settings.storage_url or str(settings.folder("files"))
        )
        self._files.makedirs(self._root, exist_ok=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A local path that is gone afterwards, whatever happens."""
        path = self._scratch / new_id()
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    @contextmanager
    def adding(self, path: Path, name: str) -> Iterator[None]:
        """Store a file durably, and remove it again unless the block records it in the database."""
        try:
            self._put(path, name)
            yield
        except BaseException:
            self.delete(name)
            raise

    def _put(self, path: Path, name: str) -> None:
        if "file" in self._files.protocol:
            self._files.mv(str(path), f"{self._root}/{name}")
            with self.open(name) as file:
                os.fsync(file.fileno())
        else:
            self._files.put_file(str(path), f"{self._root}/{name}")

    def open(self, name: str) -> IO[bytes]:
        file: IO[bytes] = self._files.open(f"{self._root}/{name}", "rb")
        return file

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._files.rm_file(f"{self._root}/{name}")
