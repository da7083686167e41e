"""Turns an uploaded file into typed Parquet, a batch at a time."""

import csv
import gzip
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from models.encoding.columns import column_type
from models.errors import InputError, listed, shown
from service.datasets.cells import Kind, read_cells

MAX_COLUMNS = 5_000
_BATCH_ROWS = 65_536
_SEPARATORS = {".csv": ",", ".tsv": "\t"}


@dataclass
class Summary:
    rows: int = 0
    columns: list[dict[str, Any]] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)


def file_format(filename: str) -> str:
    ending = Path(filename.lower().removesuffix(".gz")).suffix
    if ending in _SEPARATORS or filename.lower().endswith(".parquet"):
        return ending
    raise InputError(
        "unknown_format",
        f"The name {shown(filename)} must end in .csv, .tsv (either may add .gz) or .parquet.",
    )


def convert(source: Path, filename: str, target: Path) -> Summary:
    ending = file_format(filename)
    try:
        if ending == ".parquet":
            return write_parquet(_parquet_batches(source), target)
        return _convert_text(source, filename.lower().endswith(".gz"), _SEPARATORS[ending], target)
    except (pa.ArrowException, UnicodeError, csv.Error, gzip.BadGzipFile, EOFError) as error:
        detail = f"{shown(filename)} cannot be read as its name says: {str(error)[:300]}"
        raise InputError("unreadable_file", detail) from None


def write_parquet(batches: Iterable[pl.DataFrame], target: Path) -> Summary:
    summary, writer = Summary(), None
    try:
        for batch in batches:
            table = batch.to_arrow()
            if writer is None:
                writer = pyarrow.parquet.ParquetWriter(target, table.schema, compression="lz4")
                summary.columns = [
                    {"name": name, "type": _type_name(name, dtype), "missing": 0}
                    for name, dtype in batch.schema.items()
                ]
            writer.write_table(table)
            summary.rows += batch.height
            for column, missing in zip(summary.columns, batch.null_count().row(0), strict=True):
                column["missing"] += missing
    finally:
        if writer is not None:
            writer.close()
    if not summary.rows:
        raise InputError("empty_file", "The file has no rows of data.")
    return summary


def _type_name(name: str, dtype: pl.DataType) -> str:
    try:
        return column_type(name, dtype)
    except InputError:
        return "other"


def _checked_names(header: Sequence[str]) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise InputError(
            "too_many_columns", f"The file has over {MAX_COLUMNS:,} columns. Drop some."
        )
    names = [name.strip() or f"column {at}" for at, name in enumerate(header, start=1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            "duplicate_column", f"Several columns are named {listed(repeated)}. Rename them."
        )
    return names


def _parquet_batches(source: Path) -> Iterator[pl.DataFrame]:
    with pyarrow.parquet.ParquetFile(source) as file:
        names = _checked_names(file.schema_arrow.names)
        for batch in file.iter_batches(_BATCH_ROWS):
            yield pl.DataFrame(batch.rename_columns(names)).with_columns(
                pl.selectors.float().fill_nan(None)
            )


def _convert_text(source: Path, gzipped: bool, separator: str, target: Path) -> Summary:
    kinds: dict[str, Kind] = {}
    settled = False

    def batches() -> Iterator[pl.DataFrame]:
        """Yields until a column turns out wider than it began; after that it only surveys."""
        nonlocal settled
        settled = True
        for number, cells in enumerate(_text_batches(source, gzipped, separator)):
            columns = []
            for column in cells:
                before = kinds.get(column.name, "empty")
                kinds[column.name], converted = read_cells(column, before)
                settled &= number == 0 or kinds[column.name] == before
                columns.append(converted)
            if settled:
                yield pl.DataFrame(columns)

    summary = write_parquet(batches(), target)
    return summary if settled else write_parquet(batches(), target)


def _text_batches(source: Path, gzipped: bool, separator: str) -> Iterator[pl.DataFrame]:
    def opened(mode: str, **options: Any) -> Any:
        return (gzip.open if gzipped else open)(source, mode, **options)

    with opened("rt", encoding="utf-8-sig", newline="") as text:
        header = next(filter(None, csv.reader(text, delimiter=separator)), None)
    if header is None:
        return
    names = _checked_names(header)
    with opened("rb") as file:
        reader = pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(block_size=16 * 2**20, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(header, pa.string())),
        )
        yield from (pl.DataFrame(batch.rename_columns(names)) for batch in reader)
