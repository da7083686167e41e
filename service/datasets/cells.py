"""Decides a text column's type from all of its cells, and converts it strictly.

A reader's own guess is never used: those round 1.5 to 2, and turn postcodes into numbers.
"""

from typing import Literal

import polars as pl

from models.encoding.columns import unnamed
from models.encoding.values import FALSE_WORDS, TRUE_WORDS

Kind = Literal["empty", "boolean", "integer", "number", "date", "time", "text"]
# These mean "missing" only among numbers, booleans or dates: NA is also Namibia.
_MISSING_WORDS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "<na>", "\\n"]
_TRUTH = dict.fromkeys(TRUE_WORDS, True) | dict.fromkeys(FALSE_WORDS, False)
_WIDER: dict[Kind, tuple[Kind, ...]] = {
    "empty": ("empty", "integer", "number", "boolean", "date", "time"),
    "boolean": ("boolean",),
    "integer": ("integer", "number"),
    "number": ("number",),
    "date": ("date", "time"),
    "time": ("time",),
    "text": (),
}
# A leading zero marks a code, and a long run of digits an id that a float would round.
_LEADING_ZERO = r"^[+-]?0[0-9]"
_LONG_ID = r"^[0-9]{19,}$"


def _convert(cells: pl.Series, kind: Kind) -> pl.Series:
    """Null wherever a cell is not of that kind."""
    match kind:
        case "integer":
            return cells.cast(pl.Int64, strict=False)
        case "number":
            return cells.cast(pl.Float64, strict=False).fill_nan(None)
        case "boolean":
            return cells.str.to_lowercase().replace_strict(
                _TRUTH, default=None, return_dtype=pl.Boolean
            )
        case "date":
            return cells.str.to_date("%Y-%m-%d", strict=False)
        case "time":
            spaced = pl.first().str.replace("T", " ", literal=True).str.replace("Z$", "+00:00")
            forms = (
                "%Y-%m-%d %H:%M:%S%.f%#z",
                "%Y-%m-%d %H:%M:%S%.f",
                "%Y-%m-%d %H:%M",
                "%Y-%m-%d",
            )
            tries = (
                spaced.str.to_datetime(f, time_unit="us", time_zone="UTC", strict=False)
                for f in forms
            )
            return cells.to_frame().select(pl.coalesce(tries)).to_series()
        case _:
            return pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)


def read_cells(cells: pl.Series, at_least: Kind) -> tuple[Kind, pl.Series]:
    """The narrowest kind, from `at_least` up, that every cell fits; and the cells as that kind."""
    name, cells = cells.name, unnamed(cells).str.strip_chars()
    for kind in _WIDER[at_least]:
        converted = _convert(cells, kind)
        failed = cells.filter(converted.is_null()).drop_nulls()
        if not failed.str.to_lowercase().is_in(_MISSING_WORDS).all():
            continue
        coded = f"{_LEADING_ZERO}|{_LONG_ID}" if kind == "number" else _LEADING_ZERO
        if kind not in ("integer", "number") or not cells.str.contains(coded).any():
            return kind, converted.alias(name)
    return "text", cells.replace("", None).alias(name)
