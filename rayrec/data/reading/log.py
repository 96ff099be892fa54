"""A user's log: its files, what their columns mean, and their rows as typed events."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.config.data import DataConfig, Role
from rayrec.data.reading.cells import EMPTY, Typing
from rayrec.data.reading.columns import missing
from rayrec.data.reading.files import Found, find_files
from rayrec.data.reading.formats import Table, explained, tables_in
from rayrec.data.reading.layout import Layout, layout_of
from rayrec.data.reading.sql import quoted, sql
from rayrec.data.reading.times import detected_time_sql, stated_time_sql
from rayrec.errors import InputError

ROW_BITS = 40  # a row's number is its file's, then its own
FIRST_ROWS = 20_000


@dataclass(frozen=True)
class Source:
    """One table, with the way its columns give each role."""

    table: Table
    layout: Layout
    where: str | None = None

    def texts(self, first_row: int = 0, attributes: Collection[str] = ()) -> Iterator[pa.Table]:
        """A text column for each role, `wanted` for `data.where`, `attributes`, and `row`, which tells the order."""
        layout = self.layout
        roles = ", ".join(f'CAST({value} AS VARCHAR) AS "{role}"' for role, value in layout.values.items())
        if attributes:
            cells = (quoted(layout.attributes[name]) if name in layout.attributes else "NULL" for name in attributes)
            values = (f"if(trim({cell}) IN {EMPTY}, NULL, trim({cell}))" for cell in cells)
            roles += f", [{', '.join(values)}] AS attributes"
        blank = " AND ".join(f"coalesce({quoted(name)}, '') = ''" for name in layout.used)
        detail = f"hash({', '.join(map(quoted, layout.details))}) % 65521" if layout.details else "0"
        query = f"""SELECT {roles}, coalesce({self.where or "true"}, false) AS wanted, {blank} AS blank,
            CAST({detail} AS USMALLINT) AS detail, _row AS row, _line, _fault FROM rows"""
        with explained(self.table.content):
            for rows in self.table.read(layout.used):
                yield sql(query, rows.append_column("_row", pa.array(first_row + np.arange(len(rows)))))
                first_row += len(rows)


@dataclass(frozen=True)
class Log:
    files: list[Found]
    sources: list[Source]
    typing: Typing

    @classmethod
    def open(cls, path: str, config: DataConfig, setting: str = "data.path") -> "Log":
        """Look at the headers and the first rows, so that most mistakes show at once."""
        files = find_files(path, setting)
        if not (sources := _sources_of(files, config)):
            raise InputError(f"{setting}: {path} is empty.")
        typing = Typing(config, _key(sources[0].layout, config), guests=tuple(config.guests or ()))
        log = cls(files, sources, typing)
        log._check_roles()
        tables = ((source, texts) for source in sources for texts in source.texts() if len(texts))
        if (first := next(tables, None)) is None:
            raise InputError(f"{setting}: {path} has a header but no rows.")
        if "time" in log.columns:
            times = (texts for _, texts in itertools.chain([first], tables))
            stated = config.time_format and stated_time_sql(config.time_format)
            log = replace(log, typing=replace(typing, time_sql=stated or detected_time_sql(times, log.columns["time"])))
        log._typed(first[0], first[1].slice(0, FIRST_ROWS))
        return log

    @property
    def config(self) -> DataConfig:
        return self.typing.config

    @cached_property
    def columns(self) -> dict[Role, str]:
        return _union(source.layout.columns for source in self.sources)

    @cached_property
    def attributes(self) -> dict[str, str]:
        """The log's own name for each column that describes the item."""
        return _union(source.layout.attributes for source in self.sources)

    @property
    def has_event_types(self) -> bool:
        return "event" in self.columns and self.config.infer_columns

    @property
    def unused_columns(self) -> list[str]:
        return [name for name in self.sources[0].table.names if name not in self.sources[0].layout.used]

    @property
    def key(self) -> Role:
        """The role whose events belong together."""
        return self.typing.key

    @property
    def cuts_when_idle(self) -> bool:
        return self.key != "session" and _cuts_when_idle(self.sources[0].layout, self.config)

    @property
    def keeps_users_whole(self) -> bool:
        return self.key != "session" and not self.cuts_when_idle

    def events(self, index: int, files_before: int = 0) -> Iterator[pa.Table]:
        """Source number `index` as rows of key, user, item, time, price, order, detail, row and `dropped`.

        A log may have `attributes` and `event` too.
        """
        source = self.sources[index]
        first_row = (files_before + index) << ROW_BITS
        return (self._typed(source, texts) for texts in source.texts(first_row, self.attributes))

    def _typed(self, source: Source, texts: pa.Table) -> pa.Table:
        with explained(source.table.content):
            extras = {"attributes"}.intersection(texts.column_names).union(["event"] * self.has_event_types)
            events = sql(self.typing.query(source.layout.columns, extras), texts)
        unreadable = events.filter(pc.equal(events["dropped"], "unreadable"))
        if len(unreadable) and not self.config.allow_bad_rows:
            first = unreadable.sort_by("_line")
            raise InputError(f"{source.table.content}, line {first['_line'][0]}: {first['fault'][0]}")
        return events.drop_columns(["_line", "fault"])

    def _check_roles(self) -> None:
        first, columns, config = self.sources[0].table, self.sources[0].layout.columns, self.config
        needs_time = self.cuts_when_idle or config.split == "last_days" or config.split_by == "time"
        needed = {
            "item": ("item", True),
            self.key: ("session or user" if config.sessions == "auto" else "user", True),
            "time": ("time", needs_time),
            "event": ("event", bool(config.events)),
        }
        for role, (label, is_needed) in needed.items():
            if is_needed and role not in columns:
                raise missing(label, first.names, str(first.content))
        for source in self.sources[1:]:
            if differing := (source.layout.columns.keys() ^ columns.keys()) - {"quantity", "event"}:
                raise InputError(
                    f"Only one of {first.content} and {source.table.content} has a column for {', '.join(differing)}."
                )


def _sources_of(files: Sequence[Found], config: DataConfig) -> list[Source]:
    """Tables with the same column names are read the same way."""
    tables = tables_in(files, config)
    alike = defaultdict(list)
    for table in tables:
        alike[tuple(table.names)].append(table)
    layouts = {names: layout_of(some, config) for names, some in alike.items()}
    return [Source(table, layouts[tuple(table.names)], config.where) for table in tables]


def _union[K](columns: Iterable[dict[K, str]]) -> dict[K, str]:
    """A column that only some files have, as when a tracker has gained one, goes by its name in the first of them."""
    union: dict[K, str] = {}
    for own in columns:
        union |= own | union
    return union


def _key(layout: Layout, config: DataConfig) -> Role:
    columns = layout.columns
    if "session" in columns and config.sessions == "auto":
        return "session"
    by_visitor = "visitor" in columns and ("user" not in columns or _cuts_when_idle(layout, config))
    return "visitor" if by_visitor else "user"


def _cuts_when_idle(layout: Layout, config: DataConfig) -> bool:
    if config.sessions == "auto":
        return config.split != "leave_one_out" and "time" in layout.columns
    return config.sessions == "idle"
