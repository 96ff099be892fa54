"""What is known of items beside their events."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import safetensors.numpy

from rayrec.data.text import AttributeEncoder, Kind, folded
from rayrec.errors import InputError, unknown

TITLE, PRICE, AVAILABLE = "title", "price", "available"
YES = ("true", "t", "yes", "y", "in stock", "in_stock", "instock", "active", "preorder")
NO = ("false", "f", "no", "n", "out of stock", "out_of_stock", "outofstock", "sold out", "inactive")
FILES = ("attributes.parquet", "vectors.safetensors", "encoder.safetensors")


@dataclass(frozen=True)
class Attributes:
    """Columns and vectors with a row for each of some items. A number is a float, and all else is text."""

    vectors: np.ndarray  # [items, width]: the encoder's directions, with no columns if there is no encoder
    columns: dict[str, pa.Array] = field(default_factory=dict)
    kinds: dict[str, Kind] = field(default_factory=dict)
    encoder: AttributeEncoder | None = None

    @classmethod
    def none(cls, items: int) -> "Attributes":
        return cls(np.zeros((items, 0), np.int8))

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, rows: np.ndarray) -> "Attributes":
        """-1 gives an item of which nothing is known."""
        places, vectors = pa.array(rows, mask=rows < 0), np.zeros((len(rows), self.vectors.shape[1]), np.int8)
        vectors[rows >= 0] = self.vectors[rows[rows >= 0]]
        return replace(self, vectors=vectors, columns={name: one.take(places) for name, one in self.columns.items()})

    def with_column(self, name: str, kind: Kind, values: pa.Array) -> "Attributes":
        return replace(self, columns=self.columns | {name: values}, kinds=self.kinds | {name: kind})

    def named(self, name: str) -> str:
        """The attribute that a user means, in any case."""
        if found := name if name in self.kinds else self._in_another_case(name):
            return found
        raise unknown("attribute", name[:60], self.kinds)

    def type_of(self, name: str) -> pa.DataType:
        """Of what `values` gives."""
        return pa.bool_() if self.named(name) == AVAILABLE else self.columns[self.named(name)].type

    def values(self, rows: np.ndarray, names: Sequence[str]) -> list[dict[str, Any]]:
        places = pa.array(rows)
        columns = {name: self.columns[self.named(name)].take(places).to_pylist() for name in names}
        for name in columns:
            if self.named(name) == AVAILABLE:
                columns[name] = [flag != "false" for flag in columns[name]]
        return [{name: column[row] for name, column in columns.items()} for row in range(len(rows))]

    @property
    def unavailable(self) -> np.ndarray:
        if AVAILABLE not in self.columns:
            return np.zeros(0, np.int32)
        return pc.indices_nonzero(pc.equal(self.columns[AVAILABLE], "false")).to_numpy().astype(np.int32)

    def changed(self, changes: Mapping[int, Mapping[str, Any]]) -> "Attributes":
        """With new values by row. A name that is left out keeps its value, and None removes it."""
        changed, by_name = self, dict[str, dict[int, Any]]()
        for row, values in changes.items():
            for name, value in values.items():
                by_name.setdefault(self._in_another_case(name) or name, {})[row] = value
        for name, by_row in by_name.items():
            kind = self.kinds.get(name) or _kind_of(name, list(by_row.values()))
            column = self.columns.get(name, pa.nulls(len(self), pa.float64() if kind == "number" else pa.string()))
            new = pa.array([_typed(name, kind, value) for value in by_row.values()], column.type)
            places = np.arange(len(self))
            places[list(by_row)] = len(self) + np.arange(len(new))
            changed = changed.with_column(name, kind, pa.concat_arrays([column, new]).take(places))
        learned = self.encoder.kinds if self.encoder else {}
        if self.encoder and (rows := sorted({row for name in learned for row in by_name.get(name, ())})):
            changed = replace(changed, vectors=self.vectors.copy())
            changed.vectors[rows] = self.encoder.encode({name: changed.columns[name].take(rows) for name in learned})
        return changed

    def to_files(self) -> dict[str, bytes]:
        files = {}
        if self.columns:
            files[FILES[0]] = parquet_bytes(pa.table(self.columns, metadata={"kinds": json.dumps(self.kinds)}))
        if self.encoder:
            files |= {FILES[1]: safetensors.numpy.save({"vectors": self.vectors}), FILES[2]: self.encoder.to_bytes()}
        return files

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], items: int) -> "Attributes":
        attributes = cls.none(items)
        if FILES[0] in files:
            table = pq.read_table(pa.BufferReader(files[FILES[0]]))
            columns = {name: table[name].combine_chunks() for name in table.column_names}
            attributes = replace(attributes, columns=columns, kinds=json.loads(table.schema.metadata[b"kinds"]))
        if FILES[1] in files:
            vectors = safetensors.numpy.load(files[FILES[1]])["vectors"]
            attributes = replace(attributes, vectors=vectors, encoder=AttributeEncoder.from_bytes(files[FILES[2]]))
        return attributes

    def _in_another_case(self, name: str) -> str | None:
        return name if name in self.kinds else next((one for one in self.kinds if folded(one) == folded(name)), None)


def availability(value: Any) -> str:
    """`true` or `false`, from a word or from a count of stock."""
    text = folded(str(value))
    try:
        return as_label(text in YES or (text not in NO and float(text) > 0))
    except ValueError:
        raise InputError(f"{AVAILABLE} must be true, false or a count of stock, and not {value!r:.60}.") from None


def as_label(value: Any) -> str:
    """A JSON value as a table's cell would hold it."""
    if isinstance(value, list | tuple):
        return "|".join(map(as_label, value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_decimals(prices: pa.Array) -> pa.Array:
    """From float32 by way of text, so that 3.04 does not become 3.0399999619."""
    return prices.cast(pa.string()).cast(pa.float64())


def parquet_bytes(table: pa.Table) -> bytes:
    pq.write_table(table, content := pa.BufferOutputStream())
    return content.getvalue().to_pybytes()


def _kind_of(name: str, values: list[Any]) -> Kind:
    if name in (TITLE, AVAILABLE):
        return "text" if name == TITLE else "category"
    are_numbers = {type(value) for value in values if value is not None} in ({int}, {float}, {int, float})
    return "number" if are_numbers or name == PRICE else "category"


def _typed(name: str, kind: Kind, value: Any) -> Any:
    if value is None or value == "" or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, Mapping):
        raise InputError(f"The attribute {name!r:.60} must be text, a number or a list, and not an object.")
    if kind != "number":
        return availability(value) if name == AVAILABLE else as_label(value)
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"The attribute {name!r:.60} must be a number, and not {value!r:.60}.")
