"""Answers a table of users with a table."""

import io
from collections.abc import Callable, Mapping

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from models.encoding.columns import encode_table, labels
from models.encoding.features import unused
from models.errors import InputError
from service.errors import Problem
from service.serving.answerers import Answerer, PolicyDecisions
from service.serving.answers import (
    LARGEST_EFFECT,
    Batch,
    Features,
    encode_rows,
    out_of_range,
    shown_columns,
    user_required,
)
from service.serving.questions import User

ARROW = "application/vnd.apache.arrow.stream"
PARQUET = "application/vnd.apache.parquet"
MAX_TABLE_CELLS = 250_000_000
MAX_TABLE_ROWS = 5_000_000
USER_ID = "user_id"
ReadUsers = Callable[[list[str]], Mapping[str, Features]]


def _refuse_if_large(rows: int, columns: int) -> None:
    if rows > MAX_TABLE_ROWS or rows * columns > MAX_TABLE_CELLS:
        limit = f"{MAX_TABLE_ROWS:,} rows or {MAX_TABLE_CELLS:,} cells"
        raise Problem(
            413, "too_many_rows", f"A table may have up to {limit}. Split it, or use POST /scores."
        )


def read_body(body: bytes, media_type: str) -> pl.DataFrame:
    try:
        if media_type == PARQUET:
            file = pyarrow.parquet.ParquetFile(pa.BufferReader(body))
            _refuse_if_large(file.metadata.num_rows, file.metadata.num_columns)
            table = file.read()
        else:
            reader, batches, rows = pa.ipc.open_stream(body), [], 0
            for batch in reader:
                _refuse_if_large(rows := rows + batch.num_rows, batch.num_columns)
                batches.append(batch)
            table = pa.Table.from_batches(batches, reader.schema)
        table.validate(full=True)
        if len(set(table.column_names)) < table.num_columns:
            raise InputError(
                "duplicate_column", "Two columns of the table have one name. Rename one."
            )
        return pl.DataFrame(table)
    except (pa.ArrowException, OSError, UnicodeError, pl.exceptions.PolarsError) as error:
        raise InputError(
            "unreadable_file", f"The body is not {media_type}: {str(error)[:300]}"
        ) from None


def write_body(table: pl.DataFrame, media_type: str) -> bytes:
    buffer = io.BytesIO()
    if media_type == PARQUET:
        table.write_parquet(buffer, compression="lz4")
    else:
        # Plain strings, which every Arrow reader knows.
        table.write_ipc_stream(buffer, compat_level=pl.CompatLevel.oldest())
    return buffer.getvalue()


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
    rows = [
        # In a table, NaN is a missing value.
        User.model_construct(
            user_id=user_id,
            features={
                name: v if (v := values[at]) == v else None for name, values in given.items()
            },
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
    return Batch(encoded.x, users, [answerer.terms({})], encoded.errors), warnings


def answer_table(answerer: Answerer, table: pl.DataFrame, read_users: ReadUsers) -> pl.DataFrame:
    batch, warnings = _encode(answerer, table, read_users)
    scored = answerer.score(batch.x, batch.terms, batch.users)
    overflowed = np.flatnonzero(~np.all(np.abs(scored.effects) < LARGEST_EFFECT, axis=1))
    errors = dict.fromkeys(overflowed.tolist(), out_of_range()) | batch.errors
    columns: dict[str, object] = {}
    for k, arm in shown_columns(answerer):
        columns[f"effect.{arm}"] = scored.effects[:, k]
        if scored.intervals is not None:
            low, high = scored.intervals
            columns |= {f"low.{arm}": low[:, k], f"high.{arm}": high[:, k]}
    if scored.arm is not None and scored.gain is not None:
        columns |= {
            "treat": scored.arm > 0,
            "arm": pl.Series(answerer.served.arms).gather(scored.arm),
        }
        columns["gain"] = pl.Series(scored.gain).replace(-np.inf, None)
    if scored.decision_id is not None:
        columns["decision_id"] = pl.Series(scored.decision_id, dtype=pl.String)
        columns["probability"] = scored.probability
    answer, error = pl.DataFrame(columns | {"warnings": warnings}), _no_text(table.height)
    if errors:
        error = error.scatter(list(errors), [f"{e.code}: {e.detail}" for e in errors.values()])
        answer = answer.select(pl.when(error.is_null()).then(pl.all()).name.keep())
    return answer.with_columns(error=error)


def unused_columns(answerer: Answerer, table: pl.DataFrame) -> str | None:
    used = answerer.served.encoder.names | {USER_ID}
    spare = [name for name in table.columns if name not in used]
    return unused(spare).detail if spare else None
