"""Decides each text column's type from all of its cells.

A reader's own guess is never used: those round 1.5 to 2, and turn postcodes into numbers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from models.encoding.columns import unnamed
from models.errors import InputError, shown
from models.problem.arms import MAX_ARMS
from models.threads import thread_map
from service.datasets.spellings import (
    COMMA,
    CURRENCY,
    DAYS,
    DECLARED,
    EMPTY,
    FLOAT,
    FLOAT_OR_COMMA,
    PLAIN,
    POINT,
    SPELLINGS,
    TEXT,
    TIMES,
    WHOLE,
    Spelling,
)

# These mean "missing" only among numbers, booleans or dates: NA is also Namibia.
_MISSING = [
    "",
    "-",
    "–",
    "—",
    ".",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "nan",
    "null",
    "(null)",
    "none",
    "nat",
    "<na>",
    "\\n",
]
# A cell that fits one of these fits those after it too, with the same value.
_IMPLIES = {
    EMPTY: (*SPELLINGS, FLOAT, FLOAT_OR_COMMA),
    WHOLE: (PLAIN, POINT, COMMA, FLOAT, FLOAT_OR_COMMA),
    PLAIN: (POINT,),
    FLOAT: (POINT, FLOAT_OR_COMMA),
} | {day: (time,) for day, time in zip(DAYS, TIMES, strict=True)}
_AMONG_FLOATS = {PLAIN: FLOAT, COMMA: FLOAT_OR_COMMA}
_MAY_HOLD_SIGNS = (POINT, COMMA, FLOAT_OR_COMMA, TEXT)
_SETTLING = {
    "decimal": "`decimal=point` or `decimal=comma`",
    "date_order": "`date_order=dmy` or `date_order=mdy`",
}
_GLANCE = 50
# The years 2000 to 2039, as a spreadsheet counts days.
_LIKELY_SERIALS = (36_526, 51_136)


def _misfit_rows(cells: pl.Series, values: pl.Series) -> pl.Series:
    if values.null_count() == cells.null_count():
        return pl.Series(dtype=pl.UInt32)
    failed = (values.is_null() & cells.is_not_null()).arg_true()
    return failed.filter(~cells.gather(failed).str.to_lowercase().is_in(_MISSING))


def _are_offers(cells: pl.Series) -> bool:
    """A few much-repeated values such as 10% or $5 are names, most likely of arms."""
    marked = cells.str.contains(f"%|{CURRENCY}").sum()
    if marked <= 0.01 * len(cells) or cells.str.contains(r"[.,]\d\d\b").any():
        return False
    return cells.n_unique() <= min(MAX_ARMS, len(cells) / 10)


class _Glance:
    """Tries a spelling on a few rows of all columns at once, since starting is most of its cost."""

    def __init__(self, table: pl.DataFrame) -> None:
        self._rows = table.sample(min(_GLANCE, table.height), seed=0)
        self._counts: dict[Spelling, list[int]] = {}

    def misfits(self, column: int, spelling: Spelling) -> int:
        if spelling not in self._counts:
            height, width = self._rows.shape
            cells = pl.concat(map(unnamed, self._rows), rechunk=True).str.strip_chars()
            rows = _misfit_rows(cells, spelling.read(cells)).to_numpy()
            self._counts[spelling] = np.bincount(rows // height, minlength=width).tolist()
        return self._counts[spelling][column]


@dataclass
class ColumnSurvey:
    name: str
    declared: str | None
    holds_floats: bool
    # The spellings that fit every cell so far.
    viable: list[Spelling] = field(init=False)
    # A cell that two viable spellings read differently.
    ambiguous: str | None = None
    # Why a text column looks as if it was meant for numbers or dates.
    doubt: str | None = None
    # Whether its first numbers could all be a spreadsheet's dates.
    is_serial: bool = False
    _rows: int = 0

    def __post_init__(self) -> None:
        self.viable = list(SPELLINGS)
        if self.declared:
            self.viable = [
                s for s in SPELLINGS + DECLARED if s.type == self.declared and s is not EMPTY
            ]
        if self.holds_floats:
            self.viable = [_AMONG_FLOATS.get(s, s) for s in self.viable]

    def obey(self, conventions: Mapping[str, str]) -> None:
        self.viable = [
            s
            for s in self.viable
            if not s.convention
            or conventions.get(s.convention[0], s.convention[1]) == s.convention[1]
        ]

    def read(self, cells: pl.Series, glance: Callable[[Spelling], int]) -> pl.Series:
        """Narrow the spellings by these cells, and convert them by the first that is left.

        `glance` counts a spelling's misfits in a random sample of the cells.
        """
        cells, before = unnamed(cells), self.viable
        if before[0] in (WHOLE, PLAIN, FLOAT) and not any(self._rivals_of(before[0])):
            # The usual case: clean numbers need no trimming and no second opinion.
            values = before[0].read(cells)
            if values.null_count() == cells.null_count():
                self._rows += len(cells)
                return values.alias(self.name)
        cells = cells.str.strip_chars()
        self.viable, readings = [], dict[Spelling, pl.Series]()
        for spelling in before:
            if any(spelling in _IMPLIES.get(fit, ()) for fit in readings) or (
                readings and spelling is TEXT
            ):
                self.viable.append(spelling)
            elif any(fit.type != spelling.type for fit in readings):
                # No cell is both a number and a date, say.
                continue
            elif not glance(spelling):
                values = spelling.read(cells)
                if _misfit_rows(cells, values).is_empty():
                    self.viable.append(spelling)
                    readings[spelling] = values
        if before[0] is EMPTY and self.viable[0] in _MAY_HOLD_SIGNS and _are_offers(cells):
            self.viable, readings = [TEXT], {TEXT: TEXT.read(cells)}
        elif self.viable in ([], [TEXT]) and before != [TEXT]:
            self._explain(cells, before, glance)
        first, *others = readings.values()
        for other in (other for other in others if other.dtype == first.dtype):
            self.ambiguous = self.ambiguous or cells.filter(first != other).first()  # type: ignore[assignment]
        if before[0] is EMPTY and first.dtype.is_numeric() and first.count():
            self.is_serial = first.is_between(*_LIKELY_SERIALS).all()
        self._rows += len(cells)
        return first.alias(self.name)

    def _rivals_of(self, spelling: Spelling) -> list[Spelling]:
        return [s for s in self.viable if s not in (spelling, TEXT, *_IMPLIES[spelling])]

    def _explain(
        self, cells: pl.Series, before: Sequence[Spelling], glance: Callable[[Spelling], int]
    ) -> None:
        """No spelling but text is left: say which cell broke the one that came nearest."""
        spellings = [s for s in before if s not in (EMPTY, TEXT)]
        # Strays are a tenth at most, and those make half of a glance once in 10¹² times.
        if before[0] is EMPTY and (
            min(map(glance, spellings)) >= _GLANCE / 2 or not cells.str.contains(r"\d").any()
        ):
            return
        tried = ((s, _misfit_rows(cells, s.read(cells))) for s in spellings)
        nearest, rows = min(tried, key=lambda pair: len(pair[1]))
        misfits, row = cells.gather(rows), self._rows + rows[0] + 1
        fault = f"Column {shown(self.name)} has {shown(misfits[0])} in row {row:,}"
        fault += f", which is not a {nearest.type}"
        if self.declared:
            raise InputError("wrong_column_type", f"{fault}. Correct it, or leave out its `type`.")
        is_code = misfits.str.contains(r"^\d+$").any()
        typed = (
            (self._rows if before[0] is not EMPTY else 0)
            + len(cells.filter(cells != ""))
            - len(misfits)
        )
        # A stray among numbers, but not "3+" beside "1" and "2", a postcode, or "maybe".
        varied = cells.n_unique() > 20 or nearest is not WHOLE or before[0] is not EMPTY
        strays = max(0.1 * typed, typed > 2) if varied else 0.01 * typed
        if nearest.type != "boolean" and not is_code and len(misfits) <= strays:
            option = shown(f"type={self.name}:category")
            self.doubt = f"{fault} as the others are. Correct it, or upload again with {option}."

    def conventions(self, option: str) -> set[str]:
        """The values of an option that this column is evidence for."""
        if self.viable[0].convention is None or self.viable[0].convention[0] != option:
            return set()
        return {s.convention[1] for s in self.viable if s.convention}


def read_columns(surveys: Sequence[ColumnSurvey], table: pl.DataFrame) -> list[pl.Series]:
    glance, columns = _Glance(table), table.get_columns()
    return thread_map(
        lambda at: surveys[at].read(columns[at], partial(glance.misfits, at)), range(table.width)
    )


def settle(surveys: Sequence[ColumnSurvey], usual: Mapping[str, str]) -> list[str]:
    """Leave each column's spelling first among its viable ones, and say what was assumed.

    Where a column is ambiguous, the others decide. Failing that, `usual` does for plain numbers.
    """
    assumed = []
    for option, remedy in _SETTLING.items():
        evidence = {
            found for s in surveys if len(values := s.conventions(option)) == 1 for found in values
        }
        for survey in surveys:
            if len(survey.conventions(option)) > 1 and survey.ambiguous:
                known = evidence or (
                    {usual[option]} if option in usual and PLAIN in survey.viable else set()
                )
                if len(known) != 1:
                    cell = f"Column {shown(survey.name)} has {shown(survey.ambiguous)}"
                    detail = f"{cell}, which can be read in two ways. Add {remedy}."
                    raise InputError("ambiguous_value", detail)
                survey.obey({option: next(iter(known))})
            if (
                (spelling := survey.viable[0]).convention
                and spelling is not PLAIN
                and spelling.convention[0] == option
            ):
                assumed.append(
                    f"Column {shown(survey.name)} was read with {option}={spelling.convention[1]}."
                )
    assumed += [
        f"Column {shown(survey.name)} was read as numbers. If they are a spreadsheet's dates, "
        f"add {shown(f'type={survey.name}:date')}."
        for survey in surveys
        if survey.is_serial and survey.viable[0].type == "number"
    ]
    return assumed + [survey.doubt for survey in surveys if survey.doubt]
