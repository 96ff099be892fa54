"""Reading times. All become microseconds since 1970 in UTC, and a time with no zone is taken as UTC."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from rayrec.data.reading.sql import literal, sql
from rayrec.data.sessions import DAY
from rayrec.errors import InputError

MICROSECONDS = {"s": "* 1e6", "ms": "* 1e3", "us": "", "ns": "/ 1e3", "excel": f"* {DAY} - {25569 * DAY}"}
DATES = [
    *(
        mark.join(order)
        for mark in "/.-"
        for year in ("%Y", "%y")
        for order in (("%d", "%m", year), ("%m", "%d", year))
    ),
    *("%y/%m/%d", "%y-%m-%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
]
CLOCKS = [" %H:%M:%S", " %H:%M", "", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p"]
NUMBER = "TRY_CAST(time AS DOUBLE)"
# Since 1973, the size of a Unix time gives away its unit.
UNIX_TIME = f"""{NUMBER} * CASE WHEN abs({NUMBER}) < 1e11 THEN 1e6 WHEN abs({NUMBER}) < 1e14 THEN 1e3
    WHEN abs({NUMBER}) < 1e17 THEN 1 ELSE 1e-3 END"""
# A zone must be UTC or an offset, because abbreviations are ambiguous: BST is both British and Bangladeshi.
ISO_SHAPE = r"^\d{4}[-/][-+/:.T \d]+(Z|UTC|GMT)?$"
ISO_TIME = f"CASE WHEN regexp_matches(time, '{ISO_SHAPE}') THEN epoch_us(TRY_CAST(time AS TIMESTAMPTZ)) END"
UNIX_OR_ISO = f"coalesce(TRY_CAST({UNIX_TIME} AS BIGINT), {ISO_TIME})"


def stated_time_sql(time_format: str) -> str:
    if time_format in MICROSECONDS:
        return f"TRY_CAST({NUMBER} {MICROSECONDS[time_format]} AS BIGINT)"
    return _strptime(time_format)


def detected_time_sql(tables: Iterable[pa.Table], column: str) -> str:
    """SQL that reads the text column `time`. Tables are consumed only until one reading fits better than the rest."""
    fits = np.zeros(len(DATES), dtype=np.int64)
    for table in tables:
        sample = sql("SELECT time FROM rows WHERE time <> '' LIMIT 1000", table)
        if not len(sample):
            continue
        if not fits.any() and (settled := _without_ambiguity(sample, column)):
            return settled
        days = sql(r"SELECT DISTINCT regexp_replace(time, ' +\d+:.*', '') AS time FROM rows", table)
        counts = ", ".join(f"count(*) FILTER (year(try_strptime(time, '{date}')) > 1900)" for date in DATES)
        fits += [count[0].as_py() for count in sql(f"SELECT {counts} FROM rows", days).columns]
        if not fits.any():
            break
        if np.count_nonzero(fits == fits.max()) == 1:
            return _strptime(DATES[fits.argmax()])
    if not fits.any():
        return UNIX_OR_ISO  # reading then fails on the first row, with its line number
    choices = " or ".join(
        f"'data.time_format={date}'" for date, fit in zip(DATES, fits, strict=True) if fit == fits.max()
    )
    raise InputError(
        f"Every date in column {column!r} reads both day-first and month-first. Give its format: {choices}."
    )


def _without_ambiguity(sample: pa.Table, column: str) -> str | None:
    def holds_for_most(condition: str) -> bool:
        return sql(f"SELECT count(*) FILTER ({condition}) * 2 > count(*) FROM rows", sample)[0][0].as_py()

    for compact, digits in (("%Y%m%d", 8), ("%Y%m%d%H%M", 12), ("%Y%m%d%H%M%S", 14)):
        if holds_for_most(f"length(time) = {digits} AND year(try_strptime(time, '{compact}')) BETWEEN 1990 AND 2100"):
            return _strptime(compact)
    if sql(f"SELECT min({NUMBER}) > 32000 AND max({NUMBER}) < 55000 FROM rows", sample)[0][0].as_py():
        raise InputError(f"Column {column!r} may hold spreadsheet dates or seconds. Set data.time_format=excel or s.")
    return UNIX_OR_ISO if holds_for_most(f"{UNIX_OR_ISO} IS NOT NULL") else None


def _strptime(date: str) -> str:
    """A format that names a date alone may be followed by any usual time of day."""
    formats = [date] if "%M" in date else [date + clock for clock in CLOCKS]
    return f"epoch_us(try_strptime(time, [{', '.join(map(literal, formats))}]))"
