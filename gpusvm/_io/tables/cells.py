"""What the text of a cell means: nothing, a number or a date.

pandas' `thousands` would read 1,5 as fifteen, and its dates would take May for one. So a cell must
first have one of the forms here.
"""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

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

TRUTHS = {"true": 1.0, "false": 0.0}
CURRENCY = "[$€£¥₹]"
UNIT = re.compile(f"%|{CURRENCY}")


def _numeral(decimal: str, thousands: str) -> re.Pattern[str]:
    start = rf"(?:[-+−]?(?:{CURRENCY}\s?)?|{CURRENCY}\s?-)(?=[{decimal}]?\d)"
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands} \u00a0\u202f'’]\d{{3}})+|\d*)"
    return re.compile(rf"{start}{whole}(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?\s?(?:{UNIT.pattern})?")


NUMERALS = {".": _numeral(".", ","), ",": _numeral(",", ".")}
"""By their decimal mark."""

_MONTH, _NAME = r"(0?[1-9]|1[0-2])", r"(?i:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*"
_TIME = r"([ T]\d\d?:\d\d[\d:.]*\s?([AP]M|[ap]m|Z|UTC|[-+][\d:]+)?)?"
_YEAR = rf"(\d\d){{1,2}}{_TIME}"
PLAIN_DATE = re.compile(
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME}|(\d\d?[- ]{_NAME}[- ]|{_NAME} \d\d?,? ){_YEAR}"
)
"""A date that can be read in one way only."""
ORDERS = {
    True: re.compile(rf"(?!\d\.\d\d?\.\d\d$)\d\d?[-/.]{_MONTH}[-/.]{_YEAR}"),
    False: re.compile(rf"{_MONTH}[-/]\d\d?[-/]{_YEAR}"),
}
"""The other dates, by whether they start with the day. 1.2.10 is more likely a version."""
EPOCH = pd.Timestamp("1899-12-30", tz="UTC").as_unit("s")
"""Day 0 of spreadsheets, so that a date which one saved as a number is the same date."""


def is_missing(cell: str) -> bool:
    """Whether a cell stands for a number that is not there."""
    return cell in ABSENT or NO_NUMBER.fullmatch(cell) is not None


def number(cell: str, decimal: str = ".") -> float:
    """A cell's value, which is NaN if it is missing and otherwise STRAY if it is no number."""
    if not NUMERALS[decimal].fullmatch(cell):
        return math.nan if is_missing(cell) else TRUTHS.get(cell.lower(), STRAY)
    bare = re.sub(rf"[^-\deE{decimal}]", "", cell.replace("−", "-")).replace(",", ".")
    return float(bare) / (100 if "%" in cell else 1)


def is_number(cell: str) -> bool:
    """Whether a cell is one with either decimal mark."""
    return any(math.isfinite(number(cell, decimal)) for decimal in NUMERALS)


def is_date(cell: str) -> bool:
    """Whether a cell has the form of one."""
    return any(form.fullmatch(cell) for form in (PLAIN_DATE, *ORDERS.values()))


def clue(cells: Iterable[str], forms: Mapping[Any, re.Pattern[str]]) -> tuple[str, Any]:
    """A cell that has only one of the forms, and that form's key. Else one that has both."""
    doubtful = ""
    for cell in cells:
        keys = [key for key, form in forms.items() if form.fullmatch(cell)]
        if len(keys) == 1:
            return cell, keys[0]
        doubtful = doubtful or (cell if keys else "")
    return doubtful, None


def numbers(cells: list[str], decimal: str) -> np.ndarray:
    """`number` of each cell. One in another unit than the first is STRAY."""
    joined = "".join(cells)
    # Python would read 1_0 as ten, and knows no thousands.
    if "_" not in joined and (decimal == "." or "." not in joined):
        plain = cells if decimal == "." else [cell.replace(",", ".") for cell in cells]
        with suppress(ValueError):
            return np.array(plain, float)
        with suppress(ValueError):
            return np.array(["nan" if cell in ABSENT else cell for cell in plain], float)
    value_of = {cell: number(cell, decimal) for cell in dict.fromkeys(cells)}
    units = {cell: "".join(UNIT.findall(cell)) for cell in value_of if abs(value_of[cell]) > 0}
    usual = next(filter(None, units.values()), "")
    # $5 and 5 are the same, but 5% and 5 may or may not be.
    alike = (usual,) if usual == "%" else (usual, "")
    value_of |= {cell: STRAY for cell in units if units[cell] not in alike}
    return np.array([value_of[cell] for cell in cells])


def dates(cells: list[str], day_first: bool) -> np.ndarray:
    """Each cell in days since EPOCH, in UTC unless it has a zone. A number is a day already."""
    value_of = {cell: number(cell) for cell in set(cells)}
    for form, swap in [(PLAIN_DATE, False), (ORDERS[day_first], day_first)]:
        written = list(filter(form.fullmatch, value_of))
        moments = pd.to_datetime(written, format="mixed", dayfirst=swap, utc=True, errors="coerce")
        days = (moments.as_unit("s") - EPOCH).total_seconds() / (24 * 60 * 60)
        value_of.update(zip(written, days.fillna(STRAY), strict=True))
    return np.array([value_of[cell] for cell in cells])
