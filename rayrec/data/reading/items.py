"""The item table."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from rayrec.config.data import Columns, DataConfig
from rayrec.data.reading.cells import EMPTY, PRICE, id_sql
from rayrec.data.reading.columns import candidates, plain
from rayrec.data.reading.files import Found, find_files, suffix
from rayrec.data.reading.formats import Table, open_tables
from rayrec.data.reading.layout import Layout
from rayrec.data.reading.log import Log, Source
from rayrec.data.reading.sql import quoted, sql
from rayrec.errors import InputError


@dataclass(frozen=True)
class ItemTable:
    files: list[Found]
    rows: pa.Table  # item and price

    @classmethod
    def open(cls, log: Log) -> "ItemTable | None":
        """`data.items_path`, or the `.item` file beside a RecBole log."""
        config, first = log.config, log.files[0].file
        beside = first.parent / (first.name.partition(".inter")[0] + ".item")
        files = [Found(beside)] if suffix(first.name) == ".inter" and beside.exists() else []
        files = find_files(config.items_path, "data.items_path") if config.items_path else files
        named = Columns(item=config.item_columns.id, price=config.item_columns.price)
        reading = DataConfig(encoding=config.encoding, quotes=config.quotes, columns=named)
        tables = [table for found in files for table in open_tables(found.file, reading)]
        sources = [source for table in tables if (source := _source(table, reading, bool(config.items_path)))]
        rows = [_prices(texts, source, config) for source in sources for texts in source.texts()]
        if config.items_path and not sum(map(len, rows)):
            raise InputError(f"data.items_path: {config.items_path} has no rows.")
        return cls(files, pa.concat_tables(rows)) if rows else None

    def prices_of(self, items: pa.Array) -> pa.Array:
        """Null for an item with no price. `7.0` in either table finds `7` in the other, if it does not find itself."""
        priced = self.rows.filter(pc.is_valid(self.rows["price"])).combine_chunks()
        return priced["price"].take(_positions(items, priced["item"])).combine_chunks()

    def count_missing(self, items: pa.ChunkedArray) -> int:
        return _positions(items.combine_chunks(), self.rows["item"]).null_count


def _positions(items: pa.Array, among: pa.ChunkedArray) -> pa.Array:
    encoded = items.dictionary_encode()
    found = pc.index_in(encoded.dictionary, among)
    if found.null_count:
        bare, bare_among = (
            pc.replace_substring_regex(ids, r"^(\d+)\.0$", r"\1") for ids in (encoded.dictionary, among)
        )
        found = pc.coalesce(found, pc.index_in(bare, bare_among))
    return found.take(encoded.indices)


def _source(table: Table, reading: DataConfig, is_required: bool) -> Source | None:
    ids, prices = candidates(table.names, "item", reading), candidates(table.names, "price", reading)
    if not ids and reading.columns.item is None:
        ids = [name for name in table.names if plain(name) == "id"]
    for role, found in (("id", ids), ("price", prices)):
        if len(found) != 1 and is_required:
            raise InputError(
                f"data.items_path: which column of {table.content} is the {role}? "
                f"Choose with data.item_columns.{role}=NAME among: {', '.join(found or table.names):.300}."
            )
    if len(ids) != 1 or len(prices) != 1:
        return None
    (item,), (price,) = ids, prices
    layout = Layout({"item": item, "price": price}, {"item": quoted(item), "price": quoted(price)}, [], [item, price])
    return Source(table, layout)


def _prices(texts: pa.Table, source: Source, config: DataConfig) -> pa.Table:
    query = f"""SELECT {id_sql("item", config)} AS item, price AS text, {PRICE} AS value, _line, _fault,
        _fault IS NOT NULL OR (price NOT IN {EMPTY} AND NOT coalesce(isfinite(value), false)) AS is_bad
        FROM rows ORDER BY row"""
    rows = sql(query, texts)
    if not config.allow_bad_rows and (bad := rows.filter(rows["is_bad"]).slice(0, 1).to_pylist()):
        fault = (
            bad[0]["_fault"] or f"column {source.layout.columns['price']!r}: {bad[0]['text']!r} is not a plain number"
        )
        raise InputError(f"{source.table.content}, line {bad[0]['_line']}: {fault}.")
    prices = pc.if_else(pc.is_finite(rows["value"]), rows["value"], None)
    return pa.table({"item": rows["item"], "price": prices}).filter(pc.is_valid(rows["item"]))
