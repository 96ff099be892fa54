"""A user's log: its files, what their columns mean, and their rows as typed events."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.config.data import DataConfig, Role
from rayrec.data.reading.cells import NO_VALUE, PRICE, typing_query
from rayrec.data.reading.columns import USUAL_NAMES, assign_roles, missing
from rayrec.data.reading.files import find_files, suffix
from rayrec.data.reading.formats import Table, open_table
from rayrec.data.reading.sql import quoted, sql
from rayrec.data.reading.times import detected_time_sql, stated_time_sql
from rayrec.errors import InputError
from rayrec.storage import Location

ROW_BITS = 40  # a row's number is its file's, then its own


@dataclass(frozen=True)
class Source:
    """One file, with the column that it has for each role."""

    table: Table
    columns: dict[Role, str]
    config: DataConfig

    def texts(self, first_row: int = 0) -> Iterator[pa.Table]:
        """A text column for each role, `wanted` for `data.where`, and `row`, which alone tells the file's order."""
        config = self.config
        user_sql = " ".join([config.where or "", *config.expressions.values()]).casefold()
        names = [name for name in self.table.names if name in self.columns.values() or name.casefold() in user_sql]
        values = {role: quoted(name) for role, name in self.columns.items()} | config.expressions
        roles = ", ".join(f'CAST({values.get(role, "NULL")} AS VARCHAR) AS "{role}"' for role in USUAL_NAMES)
        blank = " AND ".join(f"coalesce({quoted(name)}, '') = ''" for name in names)
        wanted = f"coalesce({config.where or 'true'}, false)"
        query = f"SELECT {roles}, {wanted} AS wanted, {blank} AS blank, _row AS row, _line, _fault FROM rows"
        with _explained(self.table.file):
            for rows in self.table.read(names):
                yield sql(query, rows.append_column("_row", pa.array(first_row + np.arange(len(rows)))))
                first_row += len(rows)


@dataclass(frozen=True)
class Log:
    sources: list[Source]
    config: DataConfig
    time_sql: str = "NULL"

    @classmethod
    def open(cls, path: str, config: DataConfig, setting: str = "data.path") -> "Log":
        """Look at the headers and the first rows, so that most mistakes show at once."""
        unused = {"session": config.sessions != "auto", "event": not config.events}
        roles = [role for role in USUAL_NAMES if not unused.get(role) and role not in config.expressions]
        log = cls([_source(file, roles, config) for file in find_files(path, setting)], config)
        log._check_roles()
        if "time" in log.columns:
            texts = (rows for source in log.sources for rows in source.texts())
            stated = config.time_format and stated_time_sql(config.time_format)
            log = replace(log, time_sql=stated or detected_time_sql(texts, log.columns["time"]))
        if next((rows for index in range(len(log.sources)) for rows in log.events(index) if len(rows)), None) is None:
            raise InputError(f"{setting}: {path} has a header but no rows.")
        return log

    @property
    def columns(self) -> dict[Role, str]:
        return self.sources[0].columns | self.config.expressions

    @property
    def key(self) -> Role:
        """The role whose events belong together."""
        return "session" if "session" in self.columns and self.config.sessions == "auto" else "user"

    @property
    def cuts_when_idle(self) -> bool:
        whole_users = self.config.sessions == "auto" and (
            self.config.split == "leave_one_out" or "time" not in self.columns
        )
        return self.key == "user" and self.config.sessions != "user" and not whole_users

    def events(self, index: int, files_before: int = 0) -> Iterator[pa.Table]:
        """File number `index` as rows of key, user, item, time, price, order, row, and `dropped` with a reason."""
        source = self.sources[index]
        query = typing_query(source.columns | self.config.expressions, self.key, self.time_sql, self.config.events)
        for texts in source.texts(first_row=(files_before + index) << ROW_BITS):
            with _explained(source.table.file):
                events = sql(query, texts)
            unreadable = events.filter(pc.equal(events["dropped"], "unreadable"))
            if len(unreadable) and not self.config.allow_bad_rows:
                first = unreadable.sort_by("_line")
                raise InputError(
                    f"{source.table.file}, line {first['_line'][0]}: {first['fault'][0]}. "
                    "Mend the row, or drop such rows with data.allow_bad_rows=true."
                )
            yield events.drop_columns(["_line", "fault"])

    def _check_roles(self) -> None:
        first, config = self.sources[0].table, self.config
        needs_time = self.cuts_when_idle or config.split == "last_days"
        needed = {
            "item": ("item", True),
            self.key: ("session or user" if config.sessions == "auto" else "user", True),
            "time": ("time", needs_time),
            "event": ("event", bool(config.events)),
        }
        for role, (label, is_needed) in needed.items():
            if is_needed and role not in self.columns:
                raise missing(label, first.names, str(first.file))
        for source in self.sources[1:]:
            if differing := source.columns.keys() ^ self.sources[0].columns.keys():
                raise InputError(
                    f"Only one of {first.file} and {source.table.file} has a column for {', '.join(differing)}."
                )


def price_table(config: DataConfig, log: Log) -> tuple[list[Location], pa.Table | None]:
    """The files of `data.items_path`, or the `.item` file beside a RecBole log, and their items and prices."""
    first = log.sources[0].table.file
    beside = first.parent / (first.name.partition(".inter")[0] + ".item")
    files = [beside] if suffix(first) == ".inter" and beside.exists() else []
    files = find_files(config.items_path, "data.items_path") if config.items_path else files
    tables = []
    for file in files:
        source = _source(file, ["item", "price"], DataConfig(encoding=config.encoding))
        if len(source.columns) == 2:
            tables += [_prices(texts, source, config.allow_bad_rows) for texts in source.texts()]
        elif config.items_path:
            raise InputError(f"data.items_path: {file} needs the columns item_id and price: {source.table.names}.")
    return files, pa.concat_tables(tables) if tables else None


def _prices(texts: pa.Table, source: Source, allow_bad_rows: bool) -> pa.Table:
    stated = f"price NOT IN {NO_VALUE} OR _fault IS NOT NULL"
    prices = sql(f"SELECT *, {PRICE} AS value FROM rows WHERE {stated} ORDER BY row", texts)
    if not allow_bad_rows and (bad := prices.filter(pc.is_null(prices["value"])).slice(0, 1).to_pylist()):
        fault = bad[0]["_fault"] or f"column {source.columns['price']!r}: {bad[0]['price']!r} is not a plain number"
        raise InputError(f"{source.table.file}, line {bad[0]['_line']}: {fault}.")
    return prices.select(["item", "value"]).drop_null()


def _source(file: Location, roles: Sequence[Role], config: DataConfig) -> Source:
    with _explained(file):
        table = open_table(file, config)
    return Source(table, assign_roles(table.names, roles, config, str(file)), config)


@contextmanager
def _explained(file: Location) -> Iterator[None]:
    """Turn what the libraries say of a damaged file, or of the user's SQL, into an input error."""
    try:
        yield
    except (pa.ArrowException, duckdb.Error, OSError, UnicodeError, LookupError) as error:
        hint = " Set data.encoding, for example to cp1252." if "UTF8" in str(error) else ""
        raise InputError(f"Cannot read {file}: {str(error).splitlines()[0].rstrip('.')}.{hint}") from None
