"""Reading times. All become microseconds since 1970 in UTC, and a time with no zone is taken as UTC."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
    *("%d-%b-%y", "%b %d %Y", "%a, %d %b %Y", "%A, %B %d, %Y"),
]
CLOCKS = [" %H:%M:%S", " %H:%M", "", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p"]
CLOCKS += [" %I:%M:%S.%f %p", " %H:%M:%S%z", " %H:%M:%S.%f%z", " %H:%M:%S UTC", " %H:%M:%S GMT"]
# Without the comma or "at" before the clock, the space before an offset, and no-break spaces.
TIDY = r"""regexp_replace(regexp_replace(regexp_replace(time, '\p{Z}+', ' ', 'g'), '(,| at) (\d+:)', ' \2'),
    ' ([-+]\d\d:?\d\d)$', '\1')"""
NUMBER = "TRY_CAST(time AS DOUBLE) AS number"  # the SQL below reads this column as well as `time`
# Since 1973, the size of a Unix time gives away its unit.
UNIX_TIME = """number * CASE WHEN abs(number) < 1e11 THEN 1e6 WHEN abs(number) < 1e14 THEN 1e3
    WHEN abs(number) < 1e17 THEN 1 ELSE 1e-3 END"""
# A zone must be UTC or an offset, because abbreviations are ambiguous: BST is both British and Bangladeshi.
ISO_SHAPE = r"^\d{4}[-/]\d+[-/]\d+([T ]+[:.\d]+([-+][:\d]+)?)? ?(Z|UTC|GMT)?$"
# What a spreadsheet leaves of a long number: six digits at most.
ROUNDED = r"contains(time, '+') AND regexp_matches(time, '^\d(([.,]\d{1,5})?E|\.\d{5}e)\+\d+$')"


def _iso(text: str) -> str:
    return f"CASE WHEN regexp_matches({text}, '{ISO_SHAPE}') THEN epoch_us(TRY_CAST({text} AS TIMESTAMPTZ)) END"


def _strptime(*dates: str) -> str:
    """A format that names a date alone may be followed by any usual time of day."""
    formats = [date + clock for date in dates for clock in ([""] if "%M" in date else CLOCKS)]
    listed = ", ".join(map(literal, formats))
    return f"epoch_us(coalesce(try_strptime(time, [{listed}]), try_strptime({TIDY}, [{listed}])))"


UNIX_OR_ISO = f"""coalesce(TRY_CAST({UNIX_TIME} AS BIGINT), {_iso("time")}, {_iso(TIDY)},
    CASE WHEN regexp_matches(time, '^[0-9]{{4}}[-/]') THEN {_strptime("%Y-%m-%d", "%Y/%m/%d")} END)"""


def stated_time_sql(time_format: str) -> str:
    if time_format in MICROSECONDS:
        return f"TRY_CAST(number {MICROSECONDS[time_format]} AS BIGINT)"
    return _strptime(time_format)


def detected_time_sql(tables: Iterable[pa.Table], column: str) -> str:
    """SQL that reads the text column `time`. Tables are consumed only until one reading fits better than the rest."""
    fits = np.zeros(len(DATES), dtype=np.int64)
    for table in tables:
        sample = sql(f"SELECT time, {NUMBER} FROM rows", table.filter(pc.not_equal(table["time"], "")).slice(0, 1000))
        if not len(sample):
            continue
        if not fits.any() and (settled := _without_ambiguity(sample, column)):
            return settled
        days = sql(rf"SELECT DISTINCT regexp_replace({TIDY}, ' +\d+:.*', '') AS time FROM rows", table)
        counts = ", ".join(f"count(*) FILTER ({_fits(date)})" for date in DATES)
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
    raise InputError(f"Every date in column {column!r} can be read in several ways. Give its format: {choices}.")


def _fits(date: str) -> str:
    """A year of two digits that would lie in the future is rather a day."""
    latest = "year(now())" if "%y" in date else "9999"
    return f"year(try_strptime(time, '{date}')) BETWEEN 1901 AND {latest}"


def _without_ambiguity(sample: pa.Table, column: str) -> str | None:
    def holds_for_most(condition: str) -> bool:
        return sql(f"SELECT count(*) FILTER ({condition}) * 2 > count(*) FROM rows", sample)[0][0].as_py()

    for compact, digits in (("%Y%m%d", 8), ("%Y%m%d%H%M", 12), ("%Y%m%d%H%M%S", 14)):
        if holds_for_most(f"length(time) = {digits} AND year(try_strptime(time, '{compact}')) BETWEEN 1990 AND 2100"):
            return _strptime(compact)
    if sql("SELECT min(number) > 32000 AND max(number) < 55000 FROM rows", sample)[0][0].as_py():
        raise InputError(f"Column {column!r} may hold spreadsheet dates or seconds. Set data.time_format=excel or s.")
    return UNIX_OR_ISO if holds_for_most(f"{UNIX_OR_ISO} IS NOT NULL") else None
