"""JSON and Parquet, whose records may nest.

A field of an inner object is the column `outer.inner`. The one list that holds the items is unfolded into rows.
"""

import io
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import ijson
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rayrec.config.data import DataConfig
from rayrec.data.reading.columns import ROLES, candidates, plain
from rayrec.data.reading.containers import Content
from rayrec.data.reading.delimited import numbered, read_text
from rayrec.data.reading.sql import literal, quoted, sql
from rayrec.errors import InputError

Shape = Any  # as DuckDB describes JSON: a dict of shapes, a list of one shape, or the name of a type
Path = tuple[str, ...]
HEAD_RECORDS = 2000
WHOLE_LINES = {"delimiter": "\x1f", "quote_char": False}  # JSON never holds a raw control character


class Fields:
    """The columns that records of one shape give."""

    def __init__(self, shape: dict[str, Shape], config: DataConfig) -> None:
        leaves = dict(_leaves(shape))
        self.outer = {".".join(path): (path, kind) for path, kind in leaves.items() if not isinstance(kind, list)}
        lists = {path: _inner_fields(path, kind[0], config) for path, kind in leaves.items() if isinstance(kind, list)}
        own = candidates([name for name, (_, kind) in self.outer.items() if kind], "item", DataConfig())
        holders = [path for path, inner in lists.items() if _holds_items(path, list(inner), own, config)]
        self.holder = holders[0] if holders else ()
        self.inner = lists[self.holder] if holders else {}
        for path, kind in leaves.items():  # such as an item's tags, which become `a|b`
            has_role = any(candidates([".".join(path)], role, config) for role in ROLES)
            if kind == ["VARCHAR"] and path != self.holder and not has_role:
                self.outer[".".join(path)] = path, kind
        self.names = list(self.outer | self.inner)

    def roots(self, names: Sequence[str]) -> list[str]:
        """The top-level fields that these columns lie in."""
        return list(dict.fromkeys(self.holder[0] if name in self.inner else self.outer[name][0][0] for name in names))

    def query(self, names: Sequence[str], records: str) -> str:
        """These columns as text, from a relation with `record`, `_line` and `_fault`."""
        columns = []
        for name in names:
            source, (path, kind) = ("entry", self.inner[name]) if name in self.inner else ("record", self.outer[name])
            text = f"CAST({_field(source, path)} AS VARCHAR)"
            if isinstance(kind, list):
                text = f"array_to_string({_field(source, path)}, '|')"
            elif kind == "DOUBLE":  # pandas turns whole-number ids into floats as soon as one is missing
                text = rf"nullif(regexp_replace({text}, '\.0$', ''), 'nan')"
            columns.append(f"{text} AS {quoted(name)}")
        if not self.inner.keys().isdisjoint(names):
            entries = _field("record", self.holder)
            records = f"SELECT *, unnest(if(len({entries}) > 0, {entries}, [NULL])) AS entry FROM ({records})"
        return f"SELECT {', '.join(columns)}, _line, _fault FROM ({records})"


class Json:
    """JSON Lines, or else an array or a series of objects laid out freely. Values keep their spelling."""

    def __init__(self, content: Content, head: list[str], config: DataConfig) -> None:
        self.content, self.encoding = content, config.encoding
        first = next(line.strip() for line in head if line.strip())
        self.is_array, self.is_lines = first.startswith("["), first.startswith("{") and first.endswith("}")
        records = []
        for line in head if self.is_lines else itertools.islice(self._records(), HEAD_RECORDS):
            with suppress(ValueError, TypeError):  # reported, with its number, when the file is read
                records.append(dict(json.loads(line)))
        self.shape: dict[str, Shape] = reduce(_widened, records, {})
        self.fields = Fields(self.shape, config)
        self.names, holder = self.fields.names, self.fields.holder
        if holder and any((value := _at(record, holder)) and not isinstance(value, list) for record in records):
            raise InputError(f"{content}: {'.'.join(holder)!r} is a list in some records only. Make it one in all.")

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        wanted = literal(json.dumps({root: _settled(self.shape[root]) for root in self.fields.roots(names)}))
        records = f"""
            SELECT json_transform(if(valid, line, '{{}}'), {wanted}) AS record, _line,
                if(valid OR trim(line) = '', _fault, 'not valid JSON') AS _fault
            FROM (SELECT *, json_valid(line) AS valid FROM rows)"""
        for rows in self._lines():
            yield sql(self.fields.query(names, records), rows)

    def _lines(self) -> Iterator[pa.Table]:
        if self.is_lines:
            return read_text(self.content, self.encoding, 0, ["line"], ["line"], WHOLE_LINES)
        records = self._records()
        batches = iter(lambda: list(itertools.islice(records, 50_000)), [])
        return _numbered_in_turn(pa.record_batch({"line": lines}) for lines in batches)

    def _records(self) -> Iterator[str]:
        """Each record as one line. An array of plain values is a column of items."""
        with io.TextIOWrapper(self.content.open(), self.encoding) as text:
            stream = ijson.from_iter(iter(lambda: text.read(1 << 16).removeprefix("\ufeff").encode(), b""))
            try:
                for record in ijson.items(stream, "item" if self.is_array else "", multiple_values=True):
                    if isinstance(record, list):
                        raise InputError(f"{self.content} holds arrays where it should hold objects with named fields.")
                    yield json.dumps(record if isinstance(record, dict) else {"item": record}, default=str)
            except ijson.JSONError as error:
                raise InputError(f"{self.content} is not valid JSON: {' '.join(str(error).split()):.200}") from None


class Parquet:
    def __init__(self, content: Content, config: DataConfig) -> None:
        self.content = content
        with content.open(seekable=True) as file:
            self.fields = Fields(shape_of(pa.struct(pq.read_schema(file))), config)
        self.names = self.fields.names

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        with self.content.open(seekable=True) as file:
            batches = pq.ParquetFile(file).iter_batches(500_000, columns=self.fields.roots(names))
            yield from as_texts(batches, self.fields, names)


def as_texts(batches: Iterable[pa.RecordBatch], fields: Fields, names: Sequence[str]) -> Iterator[pa.Table]:
    roots = fields.roots(names)
    record = ", ".join(f"{literal(root)}: {quoted(root)}" for root in roots)
    query = fields.query(names, f"SELECT {{{record}}} AS record, _line, _fault FROM rows")
    return (sql(query, rows) for rows in _numbered_in_turn(batch.select(roots) for batch in batches))


def shape_of(kind: pa.DataType) -> Shape:
    if pa.types.is_struct(kind):
        return {field.name: shape_of(field.type) for field in kind}
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return [shape_of(kind.value_type)]
    return "DOUBLE" if pa.types.is_floating(kind) else "VARCHAR"


def _widened(shape: Shape, value: Any) -> Shape:
    """A shape that has room for one more JSON value. None stands for nothing but nulls."""
    if isinstance(value, dict):
        known = shape if isinstance(shape, dict) else {}
        return known | {key: _widened(known.get(key), inner) for key, inner in value.items()}
    if value == []:  # which PHP also writes for an empty object
        return shape or [None]
    if isinstance(value, list):
        entry = shape[0] if isinstance(shape, list) else None
        for inner in value[:HEAD_RECORDS]:
            entry = _widened(entry, inner)
        return [entry]
    if value is None or (shape and shape != [None]):
        return shape
    return "VARCHAR"


def _at(value: Any, path: Path) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _settled(shape: Shape) -> Shape:
    """A shape that DuckDB accepts: where no value was seen, text is expected."""
    if isinstance(shape, list):
        return [_settled(shape[0])]
    return {key: _settled(inner) for key, inner in shape.items()} if shape and isinstance(shape, dict) else "VARCHAR"


def _leaves(shape: Shape, path: Path = ()) -> Iterator[tuple[Path, Shape]]:
    if not isinstance(shape, dict):
        yield path, shape
        return
    for key, inner in shape.items():
        yield from _leaves(inner, (*path, key))


def _inner_fields(holder: Path, entry: Shape, config: DataConfig) -> dict[str, tuple[Path, Shape]]:
    """The columns of a list's entries. Each goes by its own name, unless the user has given its path or the list's."""
    leaves = {".".join(path): (path, kind) for path, kind in _leaves(entry) if not isinstance(kind, list)}
    prefix, given = ".".join(holder), [plain(name) for _, name in config.columns if name]
    names = {name: f"{prefix}.{name}" for name in leaves if plain(prefix + name) in given} | {"": prefix}
    if plain(prefix) == plain(config.columns.item or ""):
        names |= dict.fromkeys(candidates(list(leaves), "item", DataConfig())[:1], prefix)
    return {names.get(name, name): leaf for name, leaf in leaves.items()}


def _holds_items(path: Path, names: list[str], own: list[str], config: DataConfig) -> bool:
    """A list that repeats the record's `own` item column may hold other items, such as those that were shown."""
    found = candidates(names, "item", config)
    repeated = [name for name in found if name in own]
    if repeated and not config.columns.item:
        raise InputError(
            f"{repeated[0]!r} and {'.'.join((*path, repeated[0]))!r} could each be the item. "
            "Choose with data.columns.item=NAME, or for an item table with data.item_columns.id=NAME."
        )
    return bool(found) and not repeated


def _field(source: str, path: Path) -> str:
    return source + "".join(f"[{literal(key)}]" for key in path)


def _numbered_in_turn(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    first = 1
    for batch in batches:
        yield numbered(batch, first + np.arange(len(batch)))
        first += len(batch)
