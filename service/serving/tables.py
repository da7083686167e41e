"""Answers a table of users with a table."""

from collections.abc import Callable, Mapping

import numpy as np
import polars as pl

from models.encoding.columns import encode_table, labels
from models.encoding.features import unused
from service.serving.answerers import Answerer, PolicyDecisions
from service.serving.answers import (
    LARGEST_EFFECT,
    NO_TERMS,
    Batch,
    Features,
    Row,
    encode_rows,
    out_of_range,
    shown_columns,
    user_required,
)
from service.serving.recording import log_decisions

ARROW = "application/vnd.apache.arrow.stream"
PARQUET = "application/vnd.apache.parquet"
USER_ID = "user_id"
ReadUsers = Callable[[list[str]], Mapping[str, Features]]


def _no_text(rows: int) -> pl.Series:
    return pl.repeat(None, rows, dtype=pl.String, eager=True)


def _user_ids(table: pl.DataFrame) -> list[str | None]:
    if USER_ID not in table.columns:
        return [None] * table.height
    ids, codes = labels(table[USER_ID])
    return [ids[code] if code >= 0 else None for code in codes.tolist()]


def _with_stored_users(
    answerer: Answerer, table: pl.DataFrame, read_users: ReadUsers
) -> tuple[Batch, pl.Series]:
    ids, names = _user_ids(table), answerer.served.encoder.names
    given = {column.name: column.to_list() for column in table if column.name in names}
    rows: list[Row] = [
        # In a table, NaN is a missing value.
        (
            user_id,
            {name: v if (v := cells[at]) == v else None for name, cells in given.items()},
            NO_TERMS,
        )
        for at, user_id in enumerate(ids)
    ]
    batch = encode_rows(answerer, rows, read_users([one for one in set(ids) if one is not None]))
    texts = ["; ".join(dict.fromkeys(n.code for n in found)) for found in batch.notices.values()]
    warnings = _no_text(table.height)
    return batch, warnings.scatter(list(batch.notices), texts) if texts else warnings


def _encode(
    answerer: Answerer, table: pl.DataFrame, read_users: ReadUsers
) -> tuple[Batch, pl.Series]:
    """The rows, and the codes of each one's warnings."""
    encoder = answerer.served.encoder
    if answerer.needs_user and USER_ID not in table.columns:
        raise user_required()
    if USER_ID in table.columns and not encoder.names.issubset(table.columns):
        return _with_stored_users(answerer, table, read_users)
    encoded = encode_table(encoder.features, table)
    users = _user_ids(table) if isinstance(answerer, PolicyDecisions) else []
    if answerer.needs_user:
        encoded.errors |= {at: user_required() for at, user in enumerate(users) if user is None}
    flags = {code: np.zeros(table.height, bool) for code in ("unseen_category", "filled_missing")}
    for notice, concerned in encoded.notices:
        flags[notice.code][concerned] = True
    texts = pl.Series([None, *flags, "; ".join(flags)])
    warnings = texts.gather(flags["unseen_category"] + 2 * flags["filled_missing"])
    batch = Batch(encoded.x, users, [answerer.terms({})], encoded.errors)
    if isinstance(answerer, PolicyDecisions):
        warned = warnings.is_not_null().arg_true()
        batch.altered = dict(zip(warned, table[warned].iter_rows(named=True), strict=True))
    return batch, warnings


def answer_table(answerer: Answerer, table: pl.DataFrame, read_users: ReadUsers) -> pl.DataFrame:
    batch, warnings = _encode(answerer, table, read_users)
    scored = answerer.score(batch.x, batch.terms, batch.users)
    overflowed = np.flatnonzero(~np.all(np.abs(scored.effects) < LARGEST_EFFECT, axis=1))
    errors = dict.fromkeys(overflowed.tolist(), out_of_range()) | batch.errors
    columns: dict[str, object] = {}
    offer = answerer.offer
    for k, arm in shown_columns(answerer):
        columns[f"effect.{arm}"] = scored.effects[:, k]
        if scored.intervals is not None:
            low, high = scored.intervals
            columns |= {f"low.{arm}": low[:, k], f"high.{arm}": high[:, k]}
        if arm in offer.unseen:
            columns[f"unseen.{arm}"] = np.ones(table.height, bool)
    if scored.option is not None and scored.gain is not None:
        columns["treat"] = scored.option > 0
        columns["arm"] = pl.Series(offer.arms).gather(offer.arm_of_option[scored.option])
        if offer.doses:
            columns["dose"] = offer.dose_of_option[scored.option]
        columns["gain"] = pl.Series(scored.gain).replace(-np.inf, None)
    if scored.decision_id is not None and scored.chances is not None:
        columns["decision_id"] = pl.Series(scored.decision_id, dtype=pl.String)
        columns["probability"] = scored.chances[np.arange(table.height), scored.option]
        log_decisions(answerer, batch.x, batch.users, scored, batch.altered, errors)
    answer, error = pl.DataFrame(columns | {"warnings": warnings}), _no_text(table.height)
    if errors:
        error = error.scatter(list(errors), [f"{e.code}: {e.detail}" for e in errors.values()])
        answer = answer.select(pl.when(error.is_null()).then(pl.all()).name.keep())
    return answer.with_columns(error=error)


def unused_columns(answerer: Answerer, table: pl.DataFrame) -> str | None:
    used = answerer.served.encoder.names | {USER_ID}
    spare = [name for name in table.columns if name not in used]
    return unused(spare).detail if spare else None
