"""What the text of a cell means: nothing, a number or a date."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

ABSENT = frozenset(
    ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"]
)
"""A missing value in any column. pandas reads them so, and its frames must give the same rows."""
NO_NUMBER = re.compile(r"n/?a|n\.a\.|nan|null|\\n|[-–—.?]+|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
"""How else programs and people mark a number as missing or failed."""
STRAY = math.inf
"""The value of a cell that is neither missing nor what its column should hold."""
MOST_SLIPS = 20
"""Cells of text after which a column is no longer searched for its decimal mark."""

TRUTHS = {"true": 1.0, "false": 0.0}
CURRENCY = "[$€£¥₹]"


def _numeral(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} \u00a0\u202f'’]\d{{3}})+"
    return re.compile(
        rf"(?P<sign>[-+−]?)(?:{CURRENCY}\s?(?P<late_sign>-?))?"
        rf"(?=[{decimal}]?\d)(?P<whole>{grouped}|\d*)(?:[{decimal}](?P<fraction>\d*))?"
        rf"(?:[eE](?P<exponent>[-+]?\d{{1,4}}))?(?:\s?(?P<unit>%|{CURRENCY}))?"
    )


NUMERALS = {".": _numeral(".", ","), ",": _numeral(",", ".")}
"""By their decimal mark."""

_TIME = r"(?:[ T]\d\d?:\d\d[\d:.]*\s?(?:[AP]M|Z|UTC|[-+][\d:]+)?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_YEAR = r"(?:\d\d){1,2}"
YEAR_LAST = re.compile(rf"(?!\d\.\d\d?\.\d\d$)(\d\d?)([-/.])(\d\d?)\2{_YEAR}{_TIME}", re.IGNORECASE)
"""A date that may start with its day or its month. 1.2.10 is more likely a version."""
_IN_WORDS = rf"\d\d?[- ]{_MONTH}[- ]{_YEAR}|{_MONTH} \d\d?,? \d{{4}}"
PLAIN_DATE = re.compile(rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_IN_WORDS}){_TIME}", re.IGNORECASE)
"""A date that can be read in one way only."""
EPOCH = pd.Timestamp("1899-12-30", tz="UTC").as_unit("s")
"""Day 0 of spreadsheets, so that a date which one saved as a number is the same date."""


def is_missing(cell: str) -> bool:
    """Whether a cell stands for a number that is not there."""
    return cell in ABSENT or NO_NUMBER.fullmatch(cell) is not None


def number(cell: str, decimal: str = ".") -> float:
    """A cell's value, which is NaN if it is missing and otherwise STRAY if it is no number."""
    if (found := NUMERALS[decimal].fullmatch(cell)) is None:
        return math.nan if is_missing(cell) else TRUTHS.get(cell.lower(), STRAY)
    whole = re.sub(r"\D", "", found["whole"])
    exponent = int(found["exponent"] or 0) - (2 if found["unit"] == "%" else 0)
    size = float(f"{whole}.{found['fraction'] or 0}e{exponent}")
    return -size if found["sign"] in ("-", "−") or found["late_sign"] else size


def is_number(cell: str) -> bool:
    """Whether a cell is one with either decimal mark."""
    return any(math.isfinite(number(cell, decimal)) for decimal in NUMERALS)


def numbers(cells: list[str], decimal: str) -> np.ndarray:
    """`number` of each cell."""
    joined = "".join(cells)
    # Python would read 1_0 as ten, and knows no thousands.
    if "_" not in joined and (decimal == "." or "." not in joined):
        plain = ["nan" if cell in ABSENT else cell for cell in cells]
        with suppress(ValueError):
            return np.array(
                plain if decimal == "." else [c.replace(",", ".") for c in plain], float
            )
    value_of = {cell: number(cell, decimal) for cell in set(cells)}
    return np.array([value_of[cell] for cell in cells])


def decimal_clue(cells: Iterable[str]) -> tuple[str, str | None]:
    """A cell that shows a column's decimal mark, and that mark.

    Failing that, it is a cell like 1,234 that needs the mark, or an empty one if none does.
    """
    doubtful, strays = "", 0
    for cell in cells:
        if ("." in cell or "," in cell) and not is_missing(cell):
            marks = [mark for mark, numeral in NUMERALS.items() if numeral.fullmatch(cell)]
            if len(marks) == 1:
                return cell, marks[0]
            if marks:
                doubtful = doubtful or cell
            elif (strays := strays + 1) > MOST_SLIPS:
                return "", None
    return doubtful, None


def is_date(cell: str) -> bool:
    """Whether a cell has the form of one."""
    return bool(PLAIN_DATE.fullmatch(cell) or YEAR_LAST.fullmatch(cell))


def order_clue(cells: Iterable[str]) -> tuple[str, bool | None]:
    """Like `decimal_clue`, for whether a column's dates start with the day."""
    doubtful = ""
    for cell in cells:
        if found := YEAR_LAST.fullmatch(cell):
            first, second = int(found[1]), int(found[3])
            if max(first, second) > 12 or found[2] == ".":
                return cell, second <= 12
            if first != second:
                doubtful = doubtful or cell
        elif not is_missing(cell):
            break
    return doubtful, None


def days(moments: pd.Series | pd.Index) -> np.ndarray:
    """Moments as days since EPOCH. One without a time zone is taken as UTC."""
    seconds = pd.DatetimeIndex(pd.to_datetime(moments, utc=True)).as_unit("s")
    return np.array((seconds - EPOCH) / pd.Timedelta(days=1).as_unit("s"), float)


def dates(cells: list[str], day_first: bool) -> np.ndarray:
    """Each cell in days. A number is a day already."""
    value_of = {cell: number(cell) for cell in set(cells)}
    plain = list(filter(PLAIN_DATE.fullmatch, value_of))
    # pandas would swap the day and the month of a date that does not suit the order.
    month = 3 if day_first else 1
    matches = filter(None, map(YEAR_LAST.fullmatch, value_of))
    ordered = [found[0] for found in matches if int(found[month]) <= 12]
    for written, swap in [(plain, False), (ordered, day_first)]:
        moments = pd.to_datetime(written, format="mixed", dayfirst=swap, utc=True, errors="coerce")
        value_of.update(zip(written, np.nan_to_num(days(moments), nan=STRAY), strict=True))
    return np.array([value_of[cell] for cell in cells])
