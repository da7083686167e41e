"""The ways that logs end: by age, with their user, or with their policy's version."""

import time
from collections.abc import Callable

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, select, tuple_

from service.database.statements import upsert
from service.database.tables import draw_outcomes, draws, forgotten, names, user_outcomes, versions
from service.installation import Installation

SOURCE_LENGTH = 12
_ROWS_AT_ONCE = 20_000
# Longer than a decision can wait in memory for a database that is away.
_FORGOTTEN_SECONDS = 86_400
# For clocks that differ, and for a deletion that was committed beside a write.
_MARGIN_SECONDS = 10


def source_of(identifier: str) -> str:
    """Of a policy's version, or of one of its decisions."""
    return identifier[:SOURCE_LENGTH]


def _erase_draws(connection: Connection, which: ColumnElement[bool]) -> int:
    ids = select(draws.c.id).where(which)
    connection.execute(delete(draw_outcomes).where(draw_outcomes.c.draw.in_(ids)))
    return connection.execute(delete(draws).where(which)).rowcount


def forget_user(connection: Connection, user_id: str) -> bool:
    """Whether anything of theirs was logged."""
    connection.execute(upsert(connection, forgotten).values(user_id=user_id, time=time.time()))
    events = connection.execute(delete(user_outcomes).where(user_outcomes.c.user_id == user_id))
    return bool(_erase_draws(connection, draws.c.user_id == user_id) + events.rowcount)


def erase_forgotten(connection: Connection, since: float) -> None:
    """Draws that were made before their user's deletion, and written after it."""
    lately = forgotten.c.time > since - _MARGIN_SECONDS
    if connection.execute(select(exists().where(lately))).scalar():
        deleted_at = select(forgotten.c.time).where(forgotten.c.user_id == draws.c.user_id)
        theirs = draws.c.user_id.in_(select(forgotten.c.user_id).where(lately))
        _erase_draws(connection, theirs & (draws.c.time <= deleted_at.scalar_subquery()))


def has_logs(connection: Connection, version_id: str) -> bool:
    logged = exists().where(draws.c.source == source_of(version_id))
    return bool(connection.execute(select(logged)).scalar())


def erase_version(connection: Connection, version_id: str) -> None:
    for table in (draws, draw_outcomes):
        connection.execute(delete(table).where(table.c.source == source_of(version_id)))


def expire(installation: Installation, stopped: Callable[[], bool]) -> None:
    """Draws go first, and no outcome is older than its draw, so none is left looking like a 0."""
    database, now = installation.database, time.time()
    cutoff = now - 86_400 * installation.settings.log_days

    def erase(table: Table, which: ColumnElement[bool]) -> None:
        keys = select(*table.primary_key).where(which, table.c.time < cutoff).limit(_ROWS_AT_ONCE)
        while not stopped():
            with database.read() as connection:
                if connection.execute(keys.limit(1)).first() is None:
                    return
            with database.write() as connection:
                connection.execute(delete(table).where(tuple_(*table.primary_key).in_(keys)))

    with database.read() as connection:
        ids = connection.scalars(select(versions.c.id).where(versions.c.kind == "policy")).all()
        policies = connection.scalars(select(names.c.name).where(names.c.kind == "policy")).all()
        any_forgotten = connection.execute(select(forgotten).limit(1)).first()
    for table in (draws, draw_outcomes):
        for version_id in ids:
            erase(table, table.c.source == source_of(version_id))
    for policy in policies:
        erase(user_outcomes, user_outcomes.c.policy == policy)
    if any_forgotten:
        with database.write() as connection:
            erase_forgotten(connection, since=0)
            connection.execute(delete(forgotten).where(forgotten.c.time < now - _FORGOTTEN_SECONDS))
