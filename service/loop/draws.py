"""Reads a policy version's draws back, a batch at a time, each with its outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import orjson
import polars as pl
from sqlalchemy import Connection, func, select, union_all

from models.arrays import Floats, Ints, Mask
from models.encoding.columns import decode_column
from service.database.tables import draw_outcomes, draws, user_outcomes
from service.loop.erasure import source_of
from service.loop.outcomes import complete_through
from service.policies.stored_policies import StoredPolicy

_BATCH_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Draws:
    policy: StoredPolicy
    ids: pl.Series
    users: pl.Series
    time: Floats
    choice: Ints
    chances: Floats  # rows × options
    x: Floats  # encoded, but with nothing filled in
    unseen: dict[int, dict[str, str]]
    outcomes: dict[str, Floats]  # so far; they are final only where `mature`
    mature: Mask

    @cached_property
    def features(self) -> pl.DataFrame:
        """As the requests gave them."""
        columns = []
        for feature, encoded in zip(self.policy.card.features, self.x.T, strict=True):
            column = decode_column(feature, encoded)
            texts = {
                at: row[feature.name] for at, row in self.unseen.items() if feature.name in row
            }
            column = column.scatter(list(texts), list(texts.values())) if texts else column
            columns.append(column.alias(feature.name))
        return pl.DataFrame(columns)


@dataclass
class Logs:
    """`connection` should see one moment, or a late draw could pass for one with no outcome."""

    connection: Connection
    policy: StoredPolicy
    since: float = 0.0

    def __post_init__(self) -> None:
        self.complete_through = complete_through(self.connection, self.policy.name)
        self._source = source_of(self.policy.id)

    @cached_property
    def _outcomes(self) -> pl.DataFrame:
        """A row for each draw and outcome that has a report."""
        by_draw, by_user = draw_outcomes.c, user_outcomes.c
        # Written so that no index but the user's applies. SQLite would pair every event with every
        # draw of its period.
        in_window = (by_user.time - draws.c.time).between(0, self.policy.card.outcome_window)
        mine = draws.c.source.concat("") == self._source
        theirs = (by_user.user_id == draws.c.user_id) & (by_user.policy == self.policy.name)
        reports = union_all(
            select(by_draw.draw, by_draw.outcome, by_draw.value).where(
                by_draw.source == self._source
            ),
            select(draws.c.id, by_user.outcome, by_user.value).where(mine, theirs, in_window),
        ).subquery()
        sums = select(*reports.c[:2], func.sum(reports.c[2])).group_by(*reports.c[:2])
        schema = {"id": pl.String, "outcome": pl.String, "value": pl.Float64}
        rows = self.connection.execute(sums.execution_options(yield_per=_BATCH_ROWS))
        parts = (
            pl.DataFrame([*map(tuple, part)], schema, orient="row") for part in rows.partitions()
        )
        return pl.concat([pl.DataFrame(schema=schema), *parts])

    def unmatched(self) -> int:
        """Decisions that have an outcome but no draw: mistyped, or lost in a crash."""
        mine = draw_outcomes.c.source == self._source
        reported = select(draw_outcomes.c.draw).where(mine, draw_outcomes.c.time >= self.since)
        lost = reported.except_(select(draws.c.id).where(draws.c.source == self._source))
        return self.connection.execute(
            select(func.count()).select_from(lost.subquery())
        ).scalar_one()

    def batches(self) -> Iterator[Draws]:
        card, reported = self.policy.card, self._outcomes
        query = (
            select(draws)
            .where(draws.c.source == self._source, draws.c.time >= self.since)
            .order_by(draws.c.time)
        )
        for rows in self.connection.execute(
            query.execution_options(yield_per=_BATCH_ROWS)
        ).partitions():
            users, ids, _, times, choices, chances, x, unseen = zip(*rows, strict=True)
            batch, outcomes = pl.DataFrame({"id": ids}).with_row_index(), {}
            found = reported.join(batch, on="id")
            for name in card.outcomes:
                mine, outcomes[name] = found.filter(pl.col("outcome") == name), np.zeros(len(rows))
                outcomes[name][mine["index"]] = mine["value"]
            time = np.array(times)
            yield Draws(
                self.policy,
                batch["id"],
                pl.Series(users).replace("", None),
                time,
                np.array(choices),
                np.frombuffer(b"".join(chances), "<f8").reshape(len(rows), -1),
                np.frombuffer(b"".join(x), "<f8").reshape(len(rows), -1),
                {at: orjson.loads(text) for at, text in enumerate(unseen) if text},
                outcomes,
                time + card.outcome_window < (self.complete_through or 0),
            )
