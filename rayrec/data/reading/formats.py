"""A file of any format as column names and a stream of Arrow tables of text.

Every table has a `_line` column for error messages, and `_fault` for a row that could not be split into columns.
"""

import io
import itertools
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol

import duckdb
import pyarrow as pa
from python_calamine import CalamineError

from rayrec.config.data import DataConfig
from rayrec.data.reading.columns import candidates
from rayrec.data.reading.containers import Content, contents_of
from rayrec.data.reading.delimited import Delimited
from rayrec.data.reading.files import Found
from rayrec.data.reading.nested import HEAD_RECORDS, Json, Parquet
from rayrec.errors import InputError
from rayrec.storage import Location


class Table(Protocol):
    content: Content
    names: list[str]

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]: ...


class Partitioned:
    """A table with further columns, which its folders' names give."""

    def __init__(self, table: Table, partition: Mapping[str, str | None]) -> None:
        self.table, self.content = table, table.content
        self.partition = {name: value for name, value in partition.items() if name not in table.names}
        self.names = [*table.names, *self.partition]

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        for rows in self.table.read([name for name in names if name not in self.partition] or self.names[:1]):
            for name, value in self.partition.items():
                rows = rows.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(rows)))
            yield rows.select([*names, "_line", "_fault"])


def tables_in(files: Sequence[Found], config: DataConfig) -> list[Table]:
    return [
        Partitioned(table, found.partition) if found.partition and config.infer_columns else table
        for found in files
        for table in open_tables(found.file, config)
    ]


def open_table(file: Location, config: DataConfig) -> Table:
    """The one table in a file."""
    tables = open_tables(file, config)
    if len(tables) != 1:
        members = ", ".join(table.content.member for table in tables)
        raise InputError(f"{file} holds several tables: {members}." if tables else f"{file} is empty.")
    return tables[0]


def open_tables(file: Location, config: DataConfig) -> list[Table]:
    """None for an empty file. Of a workbook or an archive, those with an item column, if any has one."""
    with explained(file):
        tables = [table for content in contents_of(file, config.encoding) if (table := _table(content, config))]
    return [table for table in tables if candidates(table.names, "item", config)] or tables


@contextmanager
def explained(file: object) -> Iterator[None]:
    """Turn what the libraries say of a damaged file, or of the user's SQL, into an input error."""
    damaged = (pa.ArrowException, duckdb.Error, zipfile.BadZipFile, CalamineError)
    try:
        yield
    except (*damaged, OSError, UnicodeError, LookupError) as error:
        is_encoding = "UTF8" in str(error) or isinstance(error, UnicodeError)
        hint = " Set data.encoding, for example to cp1252." if is_encoding else ""
        raise InputError(f"Cannot read {file}: {str(error).splitlines()[0].rstrip('.')}.{hint}") from None


def _table(content: Content, config: DataConfig) -> Table | None:
    if content.suffix in (".parquet", ".pq"):
        return Parquet(content, config)
    with io.TextIOWrapper(content.open(), config.encoding, errors="replace") as text:
        lines = iter(lambda: text.readline(1 << 22), "")
        first = next(lines, "").lstrip("\ufeff")
        # An array on one line may be the whole file, and is not read by lines.
        head = [first, *itertools.islice(lines, 0 if first.startswith("[{") else HEAD_RECORDS - 1)]
    first = next((line.strip() for line in head if line.strip()), "")
    if not first:
        return None
    if "\0" in first:
        raise InputError(f"{content} is not {config.encoding} text. Set data.encoding, for example to utf-16.")
    if content.suffix in (".json", ".jsonl", ".ndjson") or first == "[" or first.startswith(('{"', "[{", '["')):
        table = Json(content, head, config)
        return table if table.names or table.is_lines else None
    return Json(content, head, config) if first[0] + first[-1] == "{}" else Delimited(content, head, config)
