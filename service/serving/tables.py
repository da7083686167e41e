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
from service.serving.answers import (
    OUT_OF_RANGE,
    Asked,
    Batch,
    Features,
    answered_arms,
    encode_rows,
    score,
)
from service.serving.questions import User
from service.serving.served import ServedModel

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


def _encode(
    model: ServedModel, question: Asked, table: pl.DataFrame, read_users: ReadUsers
) -> tuple[Batch, pl.Series]:
    """The rows, and each one's warnings as text."""
    names, warnings = (
        model.encoder.names,
        pl.repeat(None, table.height, dtype=pl.String, eager=True),
    )
    if USER_ID in table.columns and not names.issubset(table.columns):
        ids, codes = labels(table[USER_ID])
        given = {name: table[name].to_list() for name in table.columns if name in names}
        rows = [
            User.model_construct(
                user_id=ids[code] if code >= 0 else None,
                # In a table, NaN is a missing value.
                features={
                    name: v if (v := values[at]) == v else None for name, values in given.items()
                },
            )
            for at, code in enumerate(codes.tolist())
        ]
        batch = encode_rows(model, question, rows, read_users(ids))
        texts = [
            "; ".join(dict.fromkeys(n.code for n in found)) for found in batch.notices.values()
        ]
        return batch, warnings.scatter(list(batch.notices), texts) if texts else warnings
    encoded = encode_table(model.encoder.features, table)
    flags = {code: np.zeros(table.height, bool) for code in ("unseen_category", "filled_missing")}
    for notice, concerned in encoded.notices:
        flags[notice.code][concerned] = True
    if encoded.notices:
        texts_by_flags = pl.Series([None, *flags, "; ".join(flags)])
        warnings = texts_by_flags.gather(flags["unseen_category"] + 2 * flags["filled_missing"])
    return Batch(encoded.x, encoded.errors), warnings


def answer_table(
    model: ServedModel, question: Asked, table: pl.DataFrame, read_users: ReadUsers
) -> pl.DataFrame:
    batch, warnings = _encode(model, question, table, read_users)
    scored = score(model, question, batch.x)
    with np.errstate(over="ignore", invalid="ignore"):
        overflowed = np.flatnonzero(~np.isfinite(1e16 * scored.effects.sum(axis=1))).tolist()
    errors = dict.fromkeys(overflowed, OUT_OF_RANGE) | batch.errors
    columns: dict[str, object] = {}
    for k, arm in answered_arms(model, question):
        columns[f"effect.{arm}"] = scored.effects[:, k]
        if scored.low is not None and scored.high is not None:
            columns |= {f"low.{arm}": scored.low[:, k], f"high.{arm}": scored.high[:, k]}
    if scored.best is not None and scored.gain is not None:
        columns["treat"] = treat = scored.gain > 0
        columns["arm"] = pl.Series(model.arms).gather(scored.best * treat)
        columns["gain"] = pl.Series(
            np.where(scored.best > 0, scored.gain, np.nan), nan_to_null=True
        )
    error = pl.repeat(None, table.height, dtype=pl.String, eager=True)
    answer = pl.DataFrame(columns | {"warnings": warnings})
    if errors:
        error = error.scatter(
            list(errors), [f"{fault.code}: {fault.detail}" for fault in errors.values()]
        )
        answer = answer.select(pl.when(error.is_null()).then(pl.all()).name.keep())
    return answer.with_columns(error=error)


def unused_columns(model: ServedModel, table: pl.DataFrame) -> str | None:
    spare = [name for name in table.columns if name not in model.encoder.names and name != USER_ID]
    return unused(spare).detail if spare else None
