"""The item table, as it is read: ids, and a column of text for each attribute."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.config.data import Columns, DataConfig
from rayrec.data.attributes import AVAILABLE, PRICE, TITLE, availability
from rayrec.data.reading import cells
from rayrec.data.reading.columns import ATTRIBUTE_NAMES, candidates, first_named, plain
from rayrec.data.reading.files import Found, find_files, suffix
from rayrec.data.reading.formats import Table, explained, tables_in
from rayrec.data.reading.log import Log
from rayrec.data.reading.sql import sql
from rayrec.errors import InputError, unknown

TOTALS = ("Total", "TOTAL", "Grand Total")  # a spreadsheet's last row would become a product


@dataclass(frozen=True)
class ItemTable:
    files: list[Found]
    ids: pa.Array
    columns: dict[str, pa.Array]  # by their role, or else their name. Prices are float32, and all else is text
    names: dict[str, str]  # the file's name for each

    @classmethod
    def open(cls, log: Log, path: str | None = None) -> "ItemTable | None":
        """`path` or `data.items_path`, or the `.item` file beside a RecBole log."""
        config, first = log.config, log.files[0].file
        if path := path or config.items_path:
            return cls.read(find_files(path, "data.items_path"), config)
        beside = first.parent / (first.name.partition(".inter")[0] + ".item")
        return cls.read([Found(beside)], config) if suffix(first.name) == ".inter" and beside.exists() else None

    @classmethod
    def read(cls, files: list[Found], config: DataConfig) -> "ItemTable":
        """An id that has several rows, as for its variants, keeps its first. It is available if any of them is."""
        named = Columns(item=config.item_columns.id, price=config.item_columns.price)
        reading = DataConfig(encoding=config.encoding, quotes=config.quotes, columns=named)
        names, chunks = dict[str, str](), []
        for table in tables_in(files, reading):
            item, own_names = _layout(table, reading, config)
            names |= own_names
            with explained(table.content):
                chunks += [
                    _typed(rows, item, own_names, table, config) for rows in table.read([item, *own_names.values()])
                ]
        if not sum(map(len, chunks)):
            raise InputError(f"The item table {files[0].file} has no rows.")
        rows = pa.concat_tables(chunks, promote_options="default")
        ids = pc.unique(rows[""])
        firsts = rows.take(pc.index_in(ids, rows[""]))
        columns = {name: firsts[name].combine_chunks() for name in names}
        if AVAILABLE in columns:
            in_stock = rows.filter(pc.field(AVAILABLE) == "true")[""].combine_chunks()
            columns[AVAILABLE] = pc.if_else(pc.is_in(ids, in_stock), "true", columns[AVAILABLE])
        return cls(files, ids, columns, names)

    def prices_of(self, items: pa.Array) -> pa.Array:
        """Null for an item with no price."""
        return self.columns[PRICE].take(self.positions(items)) if PRICE in self.columns else pa.nulls(len(items), "f4")

    def positions(self, items: pa.Array) -> pa.Array:
        """Items' rows, or null. `7.0` in either table finds `7` in the other, if it does not find itself."""
        encoded = items.dictionary_encode()
        found = pc.index_in(encoded.dictionary, self.ids)
        if found.null_count:
            bare = map(cells.without_point_zero, (encoded.dictionary, self.ids))
            found = pc.coalesce(found, pc.index_in(*bare))
        return found.take(encoded.indices)


def _layout(table: Table, reading: DataConfig, config: DataConfig) -> tuple[str, dict[str, str]]:
    """The column of ids, and the file's name for each attribute."""
    ids, prices = candidates(table.names, "item", reading), candidates(table.names, "price", reading)
    if not ids and reading.columns.item is None:
        ids = [name for name in table.names if plain(name) == "id"]
    for role, found in (("id", ids), ("price", prices)):
        if len(found) > 1 or (not found and (role == "id" or config.item_columns.price)):
            raise InputError(
                f"Which column of the item table {table.content} is the {role}? "
                f"Choose with data.item_columns.{role}=NAME among: {', '.join(found or table.names):.300}."
            )
    names = {PRICE: prices[0]} if prices else {}
    if not config.infer_columns:
        return ids[0], names
    free = [name for name in table.names if name != ids[0]]
    for role in (TITLE, AVAILABLE):
        given = getattr(config.item_columns, role)
        if name := first_named(free, ATTRIBUTE_NAMES[role].split() if given is None else [plain(given)]):
            names[role] = name
        elif given:
            raise InputError(f"{table.content}: {unknown(f'{role} column', given, table.names)}")
    taken = (ids[0], *names.values(), PRICE, TITLE, AVAILABLE)
    return ids[0], names | {name.partition(":token")[0]: name for name in table.names if name not in taken}


def _typed(rows: pa.Table, item: str, names: dict[str, str], table: Table, config: DataConfig) -> pa.Table:
    """The ids, in a column with no name, and the attributes."""
    # Columns go by their places, as SQL would not tell `Colour` from `colour`.
    rows = rows.rename_columns(["id", *(f"column{index}" for index in range(len(names))), "_line", "_fault"])
    price = f"column{list(names).index(PRICE)}" if PRICE in names else "NULL::VARCHAR"
    texts = ", ".join(f"trim(column{index})" for index in range(len(names)))
    bad_id = cells.complaint("item", item, cells.NOT_AN_ID)
    bad_price = cells.complaint("price", names.get(PRICE, ""), "is not a plain number.")
    query = f"""
        SELECT {cells.id_sql("item", config)} AS item, typed_price AS number, _line,
            list_transform(texts, lambda text: if(text IN {cells.EMPTY}, NULL, text)) AS texts,
            coalesce(_fault || '.', CASE WHEN {cells.MANGLED.format("item")} THEN {bad_id}
                WHEN {cells.IS_BAD_PRICE} THEN {bad_price} END) AS fault
        FROM (SELECT *, {cells.PRICE} AS typed_price FROM (
            SELECT id AS item, {price} AS price, [{texts}]::VARCHAR[] AS texts, _line, _fault FROM rows))
        WHERE NOT ({cells.MANGLED.format("item")}) OR NOT {config.allow_bad_rows}
        ORDER BY _line"""
    typed = sql(query, rows)
    if not config.allow_bad_rows and (bad := typed.filter(pc.is_valid(typed["fault"])).slice(0, 1).to_pylist()):
        raise InputError(f"{table.content}, line {bad[0]['_line']}: {bad[0]['fault']}")
    typed = typed.filter(
        pc.invert(pc.is_in(typed["item"].fill_null(""), pa.array(["", item, *TOTALS, *config.no_item])))
    )
    columns = {name: pc.list_element(typed["texts"], index) for index, name in enumerate(names)}
    if PRICE in names:
        columns[PRICE] = pc.if_else(pc.is_finite(typed["number"]), typed["number"], None)
    if AVAILABLE in names:
        columns[AVAILABLE] = _flags(columns[AVAILABLE].combine_chunks(), names[AVAILABLE], table)
    return pa.table({"": typed["item"]} | columns)


def _flags(texts: pa.Array, name: str, table: Table) -> pa.Array:
    encoded = texts.dictionary_encode()
    try:
        flags = np.array([availability(text) for text in encoded.dictionary.to_pylist()], dtype=object)
    except InputError as error:
        raise InputError(
            f"{table.content}, column {name!r}: {error} data.item_columns.available= ignores it."
        ) from None
    return pa.array(flags, pa.string()).take(encoded.indices)
