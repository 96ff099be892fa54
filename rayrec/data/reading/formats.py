"""CSV, JSON Lines and Parquet files, each as column names and a stream of Arrow tables.

Every table has a `_line` column for error messages, and `_fault` for a row that could not be split into columns.
"""

import csv
import io
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from rayrec.config.data import DataConfig
from rayrec.data.reading.columns import USUAL_NAMES, candidates
from rayrec.data.reading.files import UNREADABLE, suffix
from rayrec.data.reading.sql import literal, quoted, sql
from rayrec.errors import InputError
from rayrec.storage import Location

BLOCK_BYTES = 16 << 20
SEPARATORS = ",;\t|"
RAGGED = "_ragged"  # the column that holds the text of a row with too few or too many cells
WHOLE_LINES: dict[str, object] = {"delimiter": "\x1f", "quote_char": False}  # JSON never holds a raw control character


class Table(Protocol):
    file: Location
    names: list[str]

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]: ...


def open_table(file: Location, config: DataConfig) -> Table:
    if suffix(file) in (".parquet", ".pq"):
        return Parquet(file)
    if suffix(file) in UNREADABLE:
        raise InputError(f"{file}: unpack it, or save it as CSV or Parquet.")
    with io.TextIOWrapper(file.filesystem.open_input_stream(file.path), config.encoding, errors="replace") as text:
        head = [line.lstrip("\ufeff") for line in itertools.islice(iter(lambda: text.readline(1 << 22), ""), 200)]
    first = next((line.strip() for line in head if line.strip()), None)
    if first is None:
        raise InputError(f"{file} is empty.")
    if "\0" in first:
        raise InputError(f"{file} is not {config.encoding} text. Set data.encoding, for example to utf-16.")
    if first.startswith("{") and first.endswith("}"):
        return JsonLines(file, head, config)
    if suffix(file) in (".json", ".jsonl", ".ndjson"):
        raise InputError(f"{file} is not JSON Lines: it must have one object on each line, and starts {first!r:.40}.")
    return Delimited(file, head, config)


class Delimited:
    """The header is the early line, and the separator the one, that shows the most known columns."""

    def __init__(self, file: Location, head: list[str], config: DataConfig) -> None:
        self.file, self.encoding = file, config.encoding

        def evidence(choice: tuple[int, str]) -> tuple[int, int]:
            cells = _cells(head[choice[0]], choice[1])
            return sum(bool(candidates(cells, role, config)) for role in USUAL_NAMES), len(cells)

        lines = [number for number, line in enumerate(head[:30]) if line.strip()][: 1 if config.header else None]
        line, self.separator = max(itertools.product(lines, config.separator or SEPARATORS), key=evidence)
        self.skipped = line + (not config.header)
        cells = config.header or _cells(head[line], self.separator)
        # A repeated name stays recognisable, so that a role with two such columns is refused.
        self.names = [
            cell + " " * cells[:index].count(cell) if cell else f"_{index}" for index, cell in enumerate(cells)
        ]

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        options = {"delimiter": self.separator, "newlines_in_values": True}
        for rows in _read_text(self.file, self.encoding, self.skipped, self.names, names, options):
            for name in rows.drop_columns(["_line", "_fault"]).column_names:
                self._refuse_swallowed_rows(rows, name)
            cleaned = ", ".join(f"{_unpadded(quoted(name))} AS {quoted(name)}" for name in names)
            yield sql(f"SELECT {cleaned}, _line, _fault FROM rows", rows.select([*names, "_line", "_fault"]))

    def _refuse_swallowed_rows(self, rows: pa.Table, name: str) -> None:
        """A quote that is never closed turns the rows after it into one cell, which has their separators."""
        rows = rows.select([name, "_line"]).filter(pc.match_substring(rows[name], "\n"))
        if not len(rows):
            return
        lines, per_row = pc.split_pattern(rows[name], "\n"), len(self.names) - 1
        is_row = pc.count_substring(pc.list_flatten(lines), self.separator).to_numpy() == per_row
        whole_rows = np.bincount(pc.list_parent_indices(lines), is_row)
        swallowed = pc.count_substring_regex(rows[name], r"\n[^\r\n]").to_numpy()
        all_fit = pc.count_substring(rows[name], self.separator).to_numpy() == swallowed * per_row
        most_fit = whole_rows > np.maximum(swallowed / 2, 2)
        if suspects := rows["_line"].filter((swallowed > 0) & (all_fit | most_fit)):
            holder = "the row" if name == RAGGED else f"column {name!r}"
            raise InputError(f"{self.file}, line {suspects[0]}: {holder} opens a quote and does not close it.")


class JsonLines:
    """Values are read as text, so that ids keep their spelling. One list of objects is unfolded into rows."""

    def __init__(self, file: Location, head: list[str], config: DataConfig) -> None:
        self.file, self.encoding = file, config.encoding
        outer: dict[str, None] = {}
        nested: dict[str, dict[str, None]] = {}
        for line in head:
            try:
                record = dict(json.loads(line))
            except (ValueError, TypeError):
                continue  # reported, with its number, when the file is read
            for key, value in record.items():
                if isinstance(value, list) and value and isinstance(value[0], dict):
                    nested.setdefault(key, {}).update(dict.fromkeys(value[0]))
                elif not isinstance(value, list | dict):
                    outer[key] = None
        holders = [key for key, inner in nested.items() if candidates(list(inner), "item", config)]
        self.holder = holders[0] if holders else None
        self.inner = list(nested[holders[0]]) if holders else []
        self.names = list(outer | dict.fromkeys(self.inner))

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        structure: dict[str, object] = {name: "VARCHAR" for name in names if name not in self.inner}
        event = "NULL"
        if self.holder:
            structure[self.holder] = [dict.fromkeys(self.inner, "VARCHAR")]
            event = f"unnest(coalesce(record.{quoted(self.holder)}, [NULL]))"
        record = f"json_transform(if(valid, line, '{{}}'), {literal(json.dumps(structure))})"
        fields = ", ".join(f"{'event' if name in self.inner else 'record'}.{quoted(name)}" for name in names)
        query = f"""
            WITH parsed AS (SELECT *, json_valid(line) AS valid, {record} AS record FROM rows)
            SELECT {fields}, _line, if(valid OR trim(line) = '', _fault, 'not valid JSON') AS _fault
            FROM (SELECT *, {event} AS event FROM parsed)"""
        for rows in _read_text(self.file, self.encoding, 0, ["line"], ["line"], WHOLE_LINES):
            yield sql(query, rows)


class Parquet:
    def __init__(self, file: Location) -> None:
        self.file = file
        self.names = pq.read_schema(file.path, filesystem=file.filesystem).names

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        first = 1
        with pq.ParquetFile(self.file.path, filesystem=self.file.filesystem) as parquet:
            for batch in parquet.iter_batches(500_000, columns=list(names)):
                rows = _numbered(batch, first + np.arange(len(batch)))
                first += len(batch)
                texts = ", ".join(f"{_as_text(field)} AS {quoted(field.name)}" for field in batch.schema)
                yield sql(f"SELECT {texts}, _line, _fault FROM rows", rows)


def _read_text(
    file: Location, encoding: str, skipped: int, header: list[str], names: Sequence[str], options: dict[str, object]
) -> Iterator[pa.Table]:
    ragged: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    try:
        reader = pyarrow.csv.open_csv(
            file.filesystem.open_input_stream(file.path),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=BLOCK_BYTES, skip_rows=skipped, column_names=header, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(ignore_empty_lines=False, invalid_row_handler=set_aside, **options),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(header, pa.binary()) | dict.fromkeys(names, pa.string())
            ),
        )
    except pa.ArrowInvalid as error:
        if "Empty CSV file" in str(error) or "Could not skip" in str(error):
            return
        raise
    line = skipped + 1
    for batch in reader:
        holes = np.array([row.number for row in ragged if row.number >= line], dtype=np.int64)
        lines = np.setdiff1d(line + np.arange(len(batch) + len(holes)), holes, assume_unique=True)[: len(batch)]
        line = lines[-1] + 1 if len(lines) else line
        yield _numbered(batch, lines)
    if ragged:
        blank = pa.record_batch([pa.nulls(len(ragged), pa.string())] * len(names), names=list(names))
        faults = [_fault_of(row) for row in ragged]
        texts = pa.array([row.text for row in ragged])
        yield _numbered(blank.append_column(RAGGED, texts), np.array([row.number for row in ragged]), faults)


def _fault_of(row: pyarrow.csv.InvalidRow) -> str | None:
    if not row.text.strip(SEPARATORS + " "):
        return None
    return f"{row.actual_columns} columns, where the header has {row.expected_columns}: {row.text!r:.80}"


def _numbered(batch: pa.RecordBatch, lines: np.ndarray, faults: list[str | None] | None = None) -> pa.Table:
    fault_column = pa.array(faults, pa.string()) if faults else pa.nulls(len(batch), pa.string())
    return pa.table(batch).append_column("_line", pa.array(lines)).append_column("_fault", fault_column)


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line[:50_000]], delimiter=separator, skipinitialspace=True), [])]


def _unpadded(column: str) -> str:
    """A cell without the spaces around it, or the quotes that a space before them hid from the parser."""
    padded = f"starts_with({column}, ' ') OR ends_with({column}, ' ')"
    return f"""CASE WHEN {padded} THEN regexp_replace(trim({column}), '^"(.*)"$', '\\1') ELSE {column} END"""


def _as_text(field: pa.Field) -> str:
    text = f"CAST({quoted(field.name)} AS VARCHAR)"
    # pandas turns whole-number ids into floats as soon as one is missing.
    return rf"nullif(regexp_replace({text}, '\.0$', ''), 'nan')" if pa.types.is_floating(field.type) else text
