"""Transactions for reading and for writing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson
from sqlalchemy import Connection, create_engine, event

_BUSY_SECONDS = 30


def _to_json(value: object) -> str:
    """NaN and infinity become null, which every database can hold."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def _prepare_sqlite(driver: Any, _: object) -> None:
    # The driver's own transactions skip SELECT and DDL, so we begin them ourselves.
    driver.isolation_level = None
    for pragma in (f"busy_timeout={1000 * _BUSY_SECONDS}", "journal_mode=WAL", "foreign_keys=ON"):
        driver.execute(f"PRAGMA {pragma}")


class Database:
    def __init__(self, url: str) -> None:
        self.engine = create_engine(
            url,
            json_serializer=_to_json,
            json_deserializer=orjson.loads,
            pool_size=8,
            max_overflow=40,
            # Errors are logged, and their parameters are users' data.
            hide_parameters=True,
        )
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        if self.is_sqlite:
            event.listen(self.engine, "connect", _prepare_sqlite)

    def read(self) -> Connection:
        """Each statement sees whatever was committed before it."""
        return self.engine.connect()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            if self.is_sqlite:
                # Else a transaction that reads first fails at once if another has written.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
