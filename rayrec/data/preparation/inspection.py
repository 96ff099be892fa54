"""What only a whole log's rows can show: stray times, guests who share an id, and ids spelled two ways."""

import math
import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.data.event_types import MAX_TYPES
from rayrec.data.preparation.blocks import Blocks
from rayrec.data.reading.cells import WHOLE_FLOAT
from rayrec.data.reading.log import Log
from rayrec.data.sessions import DAY, SECOND
from rayrec.errors import InputError

Read = Callable[[Log, int], Blocks]  # a log's rows, given the number of files before it
ERROR = "error: "  # a row dropped for such a reason stands for an error in reading
QUARTER_HOUR = 900 * SECOND  # every zone's midnight is a multiple of it
DECADE = 3650
GUEST_IDS = ("0", "0.0", "-1", "-1.0", "guest", "anonymous", "unknown", "undefined", "(not set)", str(UUID(int=0)))
ID_COLUMNS = ("item", "user", "key")
SAMPLED_IDS = 200  # of each block


@dataclass(frozen=True)
class RowCounts:
    rows: int
    dropped: Counter[str]
    days: Counter[int]
    exact_times: int  # rows whose time is more than a date
    guests: Counter[str]  # events of each user whose id may mean nobody
    rivals: Counter[str]  # events of the busiest other users, in the blocks where such an id occurs
    floats: list[tuple[str, str]]  # a sample of the columns and ids that end in `.0`
    types: Counter[str]  # events of each block's commonest types

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Inspected:
    log: Log  # which now knows its period and its guests
    rows: Blocks
    counts: RowCounts


def inspect(log: Log, read: Read, files_before: int = 0) -> Inspected:
    """Read a log. If it turns out to have strays or guests, read it again, so that errors name their lines."""
    rows = read(log, files_before)
    counts = _count(rows)
    period = _period(counts.days) if log.config.check_times and counts.days else None
    # Among a handful of users, one may well be far the busiest.
    busiest = max(counts.rivals.values()) if len(counts.rivals) >= 5 else math.inf
    guests = tuple(name for name, events in counts.guests.items() if events > 3 * busiest)
    typing = replace(log.typing, period=period, guests=log.typing.guests + guests * (log.config.guests is None))
    if typing != log.typing:
        del rows
        log = replace(log, typing=typing)
        counts = _count(rows := read(log, files_before))
    return Inspected(log, rows, counts)


def refuse_two_spellings(logs: list[Inspected]) -> None:
    """pandas writes whole numbers as floats on any day that lacks one."""
    if not (floats := [one for log in logs for one in log.counts.floats]):
        return
    bare = {column: [name.removesuffix(".0") for own, name in floats if own == column] for column in ID_COLUMNS}
    for log in logs:
        for column, name in filter(None, log.rows.survey(partial(_first_of, ids=bare))):
            raise InputError(
                f"The {log.log.key if column == 'key' else column} column has both {name!r} and '{name}.0'. "
                "Set data.point_zero=strip if they are one id, or data.point_zero=keep if they are two."
            )


def _count(rows: Blocks) -> RowCounts:
    counts = reduce(add, rows.survey(_count_block))
    if errors := [reason for reason in counts.dropped if reason.startswith(ERROR)]:
        raise InputError(errors[0].removeprefix(ERROR))
    return counts


def _count_block(rows: pa.Table) -> RowCounts:
    dropped = _counter(pc.value_counts(rows["dropped"].drop_null()))
    if dropped.total() == len(rows):
        return RowCounts(len(rows), dropped, Counter(), 0, Counter(), Counter(), [], Counter())
    kept = rows.filter(pc.is_null(rows["dropped"])) if dropped else rows
    times = kept["time"].drop_null().to_numpy()
    floats = [(column, name) for column in ID_COLUMNS for name in _commonest_floats(kept[column])]
    days, exact_times = _counter(pc.value_counts(times // DAY)), np.count_nonzero(times % QUARTER_HOUR)
    types = Counter[str]()
    if "event" in kept.column_names:
        types = _commonest(kept["event"].drop_null(), MAX_TYPES + 1)
    return RowCounts(len(rows), dropped, days, int(exact_times), *_guests(kept["user"]), floats, types)


def _counter(value_counts: pa.StructArray) -> Counter:
    return Counter(dict(zip(*(field.to_pylist() for field in value_counts.flatten()), strict=True)))


def _commonest(values: pa.ChunkedArray, count: int) -> Counter[str]:
    return _counter(pc.value_counts(values).sort("descending", by="counts")[:count])


def _guests(users: pa.ChunkedArray) -> tuple[Counter[str], Counter[str]]:
    users = users.drop_null()
    is_suspect = pc.is_in(pc.ascii_lower(users), pa.array(GUEST_IDS))
    if not (guests := _counter(pc.value_counts(users.filter(is_suspect)))):
        return guests, Counter()
    return guests, _commonest(users.filter(pc.invert(is_suspect)), SAMPLED_IDS)


def _commonest_floats(ids: pa.ChunkedArray) -> list[str]:
    commonest = _commonest(ids.filter(pc.ends_with(ids, ".0")), SAMPLED_IDS)
    return [name for name in commonest if re.fullmatch(WHOLE_FLOAT, name)]


def _first_of(rows: pa.Table, ids: dict[str, list[str]]) -> tuple[str, str] | None:
    kept = rows.filter(pc.is_null(rows["dropped"]))
    for column, names in ids.items():
        if names and len(found := kept[column].filter(pc.is_in(kept[column], pa.array(names)))):
            return column, found[0].as_py()
    return None


def _period(rows_by_day: Counter[int]) -> tuple[int, int] | None:
    """The times between the strays, if there are any.

    Rows are strays beyond a gap of ten years; in the future, unless the whole log is; and if a few of them come after
    a gap that is longer than both a month and the log itself, where they would make up the whole of a test.
    """
    days, rows = np.array(sorted(rows_by_day.items())).T
    middle = days[np.searchsorted(rows.cumsum(), rows.sum() / 2)]
    eras = np.cumsum(np.diff(days, prepend=days[0]) > DECADE)
    is_kept = eras == eras[days == middle]
    if middle <= (tomorrow := time.time() * SECOND // DAY + 1):
        is_kept &= days <= tomorrow
    kept, rows = days[is_kept], rows[is_kept]
    rows_after = rows.sum() - rows.cumsum()[:-1]
    are_few = rows_after <= max(rows.sum() / 100, min(3, rows.sum() / 10))
    before_strays = kept[:-1][are_few & (np.diff(kept) > np.maximum(kept[:-1] - kept[0], 30))]
    first, last = kept[0], np.append(before_strays, kept[-1])[0]
    return None if (first, last) == (days[0], days[-1]) else (int(first) * DAY, int(last + 1) * DAY - 1)
