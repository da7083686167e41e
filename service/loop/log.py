"""Decisions wait in memory, and a thread writes them in batches."""

import asyncio
import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from service.database.tables import draws
from service.http.metrics import DROPPED_DECISIONS, LOGGED_DECISIONS
from service.installation import Installation
from service.loop import erasure

FLUSH_SECONDS = 0.5
MAX_WAITING = 500_000
_ROWS_PER_STATEMENT = 500
_ROWS_PER_TRANSACTION = 20_000
_EXPIRY_SECONDS = 600
_LAST_TRIES = 5
# The columns of `draws`, in order.
Draw = tuple[str, str, str, float, int, bytes, bytes, str | None]
Record = Callable[[Draw], None]
log = logging.getLogger(__name__)


def _insert(connection: Connection, rows: list[Draw]) -> None:
    """Many rows to a statement, as plain SQL.

    With a call for each row, this thread would queue for the GIL behind the server each time.
    """
    mark = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    names, row = draws.columns.keys(), f"({', '.join([mark] * len(draws.columns))})"
    earlier = ", ".join(f"{name} = excluded.{name}" for name in names[3:])
    for at in range(0, len(rows), _ROWS_PER_STATEMENT):
        part = rows[at : at + _ROWS_PER_STATEMENT]
        connection.exec_driver_sql(
            f"INSERT INTO draws ({', '.join(names)}) VALUES {', '.join([row] * len(part))} "
            f"ON CONFLICT (user_id, id) DO UPDATE SET {earlier} WHERE excluded.time < draws.time",
            tuple(itertools.chain.from_iterable(part)),
        )


class DecisionLog:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._waiting: deque[Draw] = deque()
        self._flushing = threading.Lock()

    def add(self, draw: Draw) -> None:
        if len(self._waiting) < MAX_WAITING:
            self._waiting.append(draw)
        else:
            DROPPED_DECISIONS.inc()

    async def make_room(self) -> None:
        """For a large batch, which must wait for the database rather than overflow."""
        if len(self._waiting) > MAX_WAITING // 2:
            await asyncio.to_thread(self._try_to_flush)

    def flush(self) -> None:
        """Write what was waiting when called. What cannot be written stays."""
        with self._flushing:
            left = len(self._waiting)
            while left:
                taken = [self._waiting.popleft() for _ in range(min(left, _ROWS_PER_TRANSACTION))]
                try:
                    self._write(taken)
                except BaseException:
                    self._waiting.extendleft(reversed(taken))
                    raise
                LOGGED_DECISIONS.inc(len(taken))
                left -= len(taken)

    def _write(self, taken: list[Draw]) -> None:
        first = {draw[1]: draw for draw in reversed(taken)}
        with self._installation.database.write() as connection:
            # In one order everywhere, so that two servers' transactions cannot deadlock.
            _insert(connection, sorted(first.values()))
            erasure.erase_forgotten(connection, since=taken[0][3])

    def _try_to_flush(self) -> bool:
        try:
            self.flush()
        except SQLAlchemyError:
            return False
        return True

    def _keep_writing(self, stopping: threading.Event) -> None:
        failing = False
        while not stopping.wait(FLUSH_SECONDS):
            if not (written := self._try_to_flush()) and not failing:
                log.warning("cannot write the decision log; it waits in memory")
            failing = not written
        for _ in range(_LAST_TRIES):
            if self._try_to_flush():
                return
            time.sleep(1)
        log.error("decisions were lost", extra={"fields": {"count": len(self._waiting)}})

    def _keep_expiring(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                erasure.expire(self._installation, stopping.is_set)
            except SQLAlchemyError:
                log.warning("cannot expire old logs now")
            stopping.wait(min(_EXPIRY_SECONDS, 8_640 * self._installation.settings.log_days))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Everything is written before this ends, unless the database stays away."""
        stopping = threading.Event()
        writer = threading.Thread(target=self._keep_writing, args=(stopping,), daemon=True)
        writer.start()
        threading.Thread(target=self._keep_expiring, args=(stopping,), daemon=True).start()
        try:
            yield
        finally:
            stopping.set()
            writer.join()
