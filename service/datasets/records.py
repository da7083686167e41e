"""Rewrites JSON Lines and workbooks as plain CSV, so that one reader decides every type."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, time
from itertools import chain, islice
from pathlib import Path
from typing import Any

from models.errors import InputError, listed, shown
from service.datasets.delimited import (
    LONGEST_ROW,
    checked_names,
    find_encoding,
    open_bytes,
    row_too_long,
)
from service.datasets.options import ReadingOptions, refuse_if_swollen

_HEAD_ROWS = 200
_PADDED = re.compile(r"00+")


def _as_text(value: object) -> object:
    if isinstance(value, float):
        # The exponent keeps 1.234 from being taken for 1,234.
        return repr(value) if "e" in repr(value) or "n" in repr(value) else f"{value!r}e0"
    if isinstance(value, datetime) and value.time() == time():
        return value.date()
    return (
        json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        if isinstance(value, dict | list)
        else value
    )


def write_csv(rows: Iterable[Sequence[object]], target: Path) -> None:
    with target.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(_as_text, row) for row in rows)


def json_rows(source: Path, options: ReadingOptions) -> Iterator[Sequence[object]]:
    encoding = find_encoding(source, options)

    def records() -> Iterator[dict[str, Any]]:
        with io.TextIOWrapper(open_bytes(source, options.filename), encoding) as text:
            for number, line in enumerate(iter(lambda: text.readline(LONGEST_ROW), ""), start=1):
                if len(line) == LONGEST_ROW:
                    raise row_too_long(f"Line {number:,}")
                try:
                    if line.strip():
                        # Unlike orjson, it takes the NaN that Python writes, and rounds no long id.
                        yield {**json.loads(line)}
                except (ValueError, TypeError, RecursionError):
                    detail = f"Line {number:,} is not one JSON object: {shown(line)}. Correct it."
                    raise InputError("unreadable_file", detail) from None

    names: dict[str, None] = {}
    for record in records():
        if not names.keys() >= record.keys():
            names |= dict.fromkeys(record)
            checked_names([*names])
    yield [*names]
    yield from ([record.get(name) for name in names] for record in records())


def sheet_rows(
    source: Path, options: ReadingOptions, assumed: list[str]
) -> Iterator[Sequence[object]]:
    import openpyxl  # Slow to import, and few files need it.

    with zipfile.ZipFile(source) as archive:
        refuse_if_swollen(source.stat().st_size, sum(part.file_size for part in archive.infolist()))
    with source.open("rb") as file:
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet = _chosen_sheet(book, options.sheet)
            assumed.append(f"The sheet {shown(sheet.title)} was read.")
            remaining = _rows_of(sheet)
            head = list(islice(remaining, _HEAD_ROWS))
            width = max(map(len, head))
            for row in chain(head, remaining):
                yield row + [None] * (width - len(row)) if row else row
        except (KeyError, SyntaxError, TypeError, IndexError, ValueError, OSError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                "unreadable_file", f"The workbook is damaged: {shown(error)}."
            ) from None


def _value_of(cell: Any) -> object:
    # A postcode is kept as the number 1234, with a format that shows it as 01234.
    if type(cell.value) is int and _PADDED.fullmatch(cell.number_format):
        return f"{cell.value:0{len(cell.number_format)}}"
    return cell.value


def _rows_of(sheet: Any) -> Iterator[list[object]]:
    # The size that a sheet claims is often wrong.
    sheet.reset_dimensions()
    for cells in sheet.iter_rows():
        row = [*map(_value_of, cells)]
        yield row[: max((at + 1 for at, cell in enumerate(row) if cell is not None), default=0)]


def _chosen_sheet(book: Any, wanted: str | None) -> Any:
    heads = {
        sheet: list(islice(_rows_of(sheet), _HEAD_ROWS))
        for sheet in book.worksheets
        if sheet.title == wanted or (wanted is None and sheet.sheet_state == "visible")
    }
    # A cover, or a page of notes, is one column of text.
    tables = [sheet for sheet, head in heads.items() if sum(len(row) > 1 for row in head) > 1]
    filled = tables or [sheet for sheet, head in heads.items() if any(head)]
    if len(filled) != 1:
        names = listed(sheet.title for sheet in book.worksheets)
        raise InputError(
            "ambiguous_sheet", f"Name one sheet that has data as `sheet`. There are: {names}."
        )
    return filled[0]
