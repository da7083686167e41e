"""Rewrites JSON Lines and workbooks as plain CSV, so that one reader decides every type."""

import csv
import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, time
from itertools import chain, islice
from pathlib import Path
from typing import Any

import openpyxl
import orjson

from models.errors import InputError, listed, shown
from service.datasets.delimited import checked_names, find_encoding, open_bytes
from service.datasets.options import ReadingOptions, refuse_if_swollen

_LONGEST_LINE = 16 * 2**20


def _as_text(value: object) -> object:
    if isinstance(value, float):
        # The exponent keeps 1.234 from being taken for 1,234.
        return repr(value) if "e" in repr(value) or "n" in repr(value) else f"{value!r}e0"
    if isinstance(value, datetime) and value.time() == time():
        return value.date()
    return orjson.dumps(value).decode() if isinstance(value, dict | list) else value


def write_csv(rows: Iterable[Sequence[object]], target: Path) -> None:
    with target.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(_as_text, row) for row in rows)


def json_rows(source: Path, options: ReadingOptions) -> Iterator[Sequence[object]]:
    encoding = find_encoding(source, options)

    def records() -> Iterator[dict[str, Any]]:
        with io.TextIOWrapper(open_bytes(source, options.filename), encoding) as text:
            for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), start=1):
                refuse_if_swollen(source.stat().st_size, text.buffer.tell())
                try:
                    if line.strip():
                        yield {**orjson.loads(line)}
                except (orjson.JSONDecodeError, TypeError):
                    detail = f"Line {number:,} is not one JSON object: {shown(line)}. Correct it."
                    raise InputError("unreadable_file", detail) from None

    names: dict[str, None] = {}
    for record in records():
        if not names.keys() >= record.keys():
            names |= dict.fromkeys(record)
            checked_names([*names])
    yield [*names]
    yield from ([record.get(name) for name in names] for record in records())


def sheet_rows(source: Path, options: ReadingOptions) -> Iterator[Sequence[object]]:
    with zipfile.ZipFile(source) as archive:
        refuse_if_swollen(source.stat().st_size, sum(part.file_size for part in archive.infolist()))
    with source.open("rb") as file:
        try:
            yield from _rows_of(
                openpyxl.load_workbook(file, read_only=True, data_only=True), options.sheet
            )
        except (KeyError, SyntaxError, TypeError, IndexError, ValueError, OSError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                "unreadable_file", f"The workbook is damaged: {shown(error)}."
            ) from None


def _rows_of(book: Any, wanted: str | None) -> Iterator[Sequence[object]]:
    def rows(sheet: Any) -> Iterator[list[object]]:
        # The size that a sheet claims is often wrong.
        sheet.reset_dimensions()
        for row in sheet.iter_rows(values_only=True):
            yield list(
                row[: max((at + 1 for at, cell in enumerate(row) if cell is not None), default=0)]
            )

    sheets = [
        s
        for s in book.worksheets
        if s.title == wanted or (wanted is None and s.sheet_state == "visible")
    ]
    filled = [sheet for sheet in sheets if any(islice(rows(sheet), 200))]
    if len(filled) != 1:
        names = listed(sheet.title for sheet in book.worksheets)
        raise InputError(
            "ambiguous_sheet", f"Name one sheet that has data as `sheet`. There are: {names}."
        )
    remaining = rows(filled[0])
    head = list(islice(remaining, 200))
    width = max(map(len, head))
    return (row + [None] * (width - len(row)) if row else row for row in chain(head, remaining))
