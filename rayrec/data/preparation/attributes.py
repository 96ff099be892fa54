"""From the item table and the log's own columns to typed attributes, and the choice of those to learn from."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.config.data import DataConfig
from rayrec.data.attributes import AVAILABLE, PRICE, TITLE, Attributes, as_decimals
from rayrec.data.catalogue import Vocabulary
from rayrec.data.items import Items
from rayrec.data.preparation.blocks import Blocks
from rayrec.data.reading.cells import without_point_zero
from rayrec.data.reading.columns import plain
from rayrec.data.reading.files import find_files
from rayrec.data.reading.item_table import ItemTable
from rayrec.data.reading.log import Log
from rayrec.data.reading.sql import sql
from rayrec.data.text import Kind
from rayrec.errors import unknown

LABEL_ENDINGS = (
    "code",
    "category",
    "categoryid",
    "brandid",
    "categories",
    "brand",
    "type",
    "colour",
    "color",
    "group",
    "genre",
    "tags",
)
NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d\d?)?$"  # a leading zero or more digits make it a code
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_OR_LINK = rf"(?i)^\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|^(\w+,? )?(\d\d?[- ])?{MONTH}[-., ]+\d|^https?://"
# Such as `$1,200`, `1.2k sold` or `4.1 out of 5`.
FORMATTED_NUMBER = r"^[-\d\p{Sc}\p{Z}.,%']+([kKmM]|/(5|10)|out of \d+)?\+?( \pL+)?$"
ONE_ASCII_WORD = r"^[!-{]+$"
SAMPLE = 20_000


def logged_attributes(log: Log, rows: Blocks) -> pa.Table | None:
    """Each item's first and newest value of each attribute in the log's own columns, and the time of the first."""
    if not log.attributes:
        return None
    cells = f"""SELECT item, unnest(attributes) AS value, unnest(range({len(log.attributes)})) AS attribute,
        [coalesce(time, row), row] AS moment FROM rows WHERE dropped IS NULL"""
    of_block = f"""SELECT item, attribute, min(entry) AS first, max(entry) AS newest
        FROM (SELECT *, struct_pack(moment, value) AS entry FROM ({cells})) WHERE value IS NOT NULL GROUP BY ALL"""
    merged = "SELECT item, attribute, min(first) AS first, max(newest) AS newest FROM rows GROUP BY ALL"
    found = reduce(lambda *both: sql(merged, pa.concat_tables(both)), rows.survey(lambda block: sql(of_block, block)))
    values = "first['value'] AS first, first['moment'][1] AS since, newest['value'] AS newest"
    return sql(f"SELECT item, attribute, {values} FROM rows", found)


def described_items(
    log: Log,
    table: ItemTable | None,
    logged: pa.Table | None,
    clicked: pa.Array,
    trained_on: pa.Array,
    trained_until: int,
) -> Items:
    """The table's items, spelled as the log spells them, and those that the log describes.

    A title that changes in the log must not reach an earlier query, so a log that is split is learned by first titles.
    One that a known item only gains after training would show that it is clicked then, and is not learned.
    """
    listed, from_table = clicked[:0], {}
    if table:
        spelled = _spelled_as(clicked, table)
        listed = pc.unique(spelled)  # a table may have both 7 and 7.0
        from_table = {name: values.take(pc.index_in(listed, spelled)) for name, values in table.columns.items()}
    ids = Vocabulary.of(pa.chunked_array([listed, *(logged["item"].sort().chunks if logged else [])], pa.string()))
    is_listed = np.arange(len(ids)) < len(listed)
    from_table = _padded(from_table, len(ids))
    is_known = is_listed | (Vocabulary.of(trained_on).encode(ids.ids) >= 0)
    from_log = [name for name in log.attributes if plain(name) not in map(plain, from_table)]
    if logged is not None:
        is_late = is_known[ids.encode(logged["item"].combine_chunks())] & (logged["since"].to_numpy() > trained_until)
        logged = logged.append_column("in_training", pc.if_else(is_late, None, logged["first"]))
    first, newest = (
        _typed({name: _logged(log, logged, name, ids, when) for name in from_log} | from_table, len(ids))
        for when in ("in_training", "newest")
    )
    names = {name: name for name in first.kinds} | log.attributes | (table.names if table else {})
    learned = {name: first.kinds[name] for name in _learned(first, names, log.config)}
    to_learn = Items(ids, is_listed, newest if log.config.split == "none" else first, tuple(from_log))
    encoded = to_learn.encoded(learned, log.config.text_encoder, is_known)
    shown = newest if newest.kinds == first.kinds else to_learn.attributes
    attributes = replace(encoded.attributes, columns=shown.columns, kinds=shown.kinds)
    return replace(encoded, attributes=attributes) if len(ids) else Items.none()


def read_item_rows(
    path: str, config: DataConfig | None = None, attributes: Collection[str] = ()
) -> list[dict[str, Any]]:
    """A table's rows, typed as for training. An empty cell changes nothing.

    A column that is one of the model's `attributes`, as `description` may be, stays that and plays no role.
    """
    table = ItemTable.read(find_files(path, "--file"), config or DataConfig())
    columns = {own if (own := table.names[name]) in attributes else name: one for name, one in table.columns.items()}
    rows = pa.table(_typed(columns, len(table.ids)).columns | {"id": table.ids}).to_pylist()
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


def _spelled_as(clicked: pa.Array, table: ItemTable) -> pa.Array:
    spellings = pc.index_in(pa.array(np.arange(len(table.ids), dtype=np.int32)), table.positions(clicked))
    unclicked = table.ids
    if pc.all(pc.ends_with(clicked, ".0")).as_py():
        unclicked = pc.replace_substring_regex(table.ids, r"^(\d+)$", r"\1.0")
    elif not pc.any(pc.match_substring(clicked, ".")).as_py():
        unclicked = without_point_zero(table.ids)
    return pc.if_else(pc.is_in(table.ids, clicked), table.ids, pc.coalesce(clicked.take(spellings), unclicked))


def _padded(columns: Mapping[str, pa.Array], size: int) -> dict[str, pa.Array]:
    return {name: pa.concat_arrays([one, pa.nulls(size - len(one), one.type)]) for name, one in columns.items()}


def _logged(log: Log, logged: pa.Table | None, name: str, ids: Vocabulary, when: str) -> pa.Array:
    assert logged is not None
    own = logged.filter(pc.equal(logged["attribute"], list(log.attributes).index(name)))
    return own[when].take(pc.index_in(ids.ids, own["item"].cast(ids.ids.type))).combine_chunks()


def _typed(columns: Mapping[str, pa.Array], items: int) -> Attributes:
    attributes = Attributes.none(items)
    for name, values in columns.items():
        if (kind := _kind_of(name, values)) == "number":
            values = as_decimals(values)
        elif kind == "category":
            values = without_point_zero(values)
        attributes = attributes.with_column(name, kind, values)
    return attributes


def _kind_of(name: str, values: pa.Array) -> Kind:
    if name == TITLE:
        return "text"
    if pa.types.is_floating(values.type):
        return "number"
    if name == AVAILABLE or _is_label(name):
        return "category"
    if _share_like(values, NUMBER, len(values)) == 1:
        return "number"
    is_prose = _distinct_share(values) > 0.5 and _share_like(values, r"\|") < 0.5
    return "text" if is_prose else "category"


def _learned(attributes: Attributes, names: Mapping[str, str], config: DataConfig) -> list[str]:
    """`names` has the files' name for each attribute."""
    if config.item_attributes is None:
        return [name for name, values in attributes.columns.items() if _describes(name, attributes.kinds[name], values)]
    by_name = {plain(spelling): name for name in attributes.kinds for spelling in (names[name], name)}
    for name in config.item_attributes:
        if plain(name) not in by_name:
            raise unknown("column in data.item_attributes", name, attributes.kinds)
    return list(dict.fromkeys(by_name[plain(name)] for name in config.item_attributes))


def _describes(name: str, kind: Kind, values: pa.Array) -> bool:
    """Whether it tells what an item is. A count or a date may tell its future instead, and a code tells nothing."""
    if name in (TITLE, PRICE):
        return values.null_count < len(values)
    if kind == "number" or name == AVAILABLE or values.null_count == len(values):
        return False
    is_code = _distinct_share(values) > 0.9 and _share_like(values, ONE_ASCII_WORD) > 0.9
    is_figure = not _is_label(name) and _share_like(values, FORMATTED_NUMBER) > 0.5
    return not (is_code or is_figure or _share_like(values, DATE_OR_LINK) > 0.5)


def _is_label(name: str) -> bool:
    """Whether a column's name shows that even its numbers are codes."""
    return plain(name).endswith(LABEL_ENDINGS) or bool(re.search(r"([\W_](id|Id|ID)|[a-z](Id|ID))$", name))


def _share_like(values: pa.Array, pattern: str, most: int = SAMPLE) -> float:
    return pc.mean(pc.match_substring_regex(values.drop_null()[:most], pattern)).as_py() or 0


def _distinct_share(values: pa.Array) -> float:
    sample = values.drop_null()[:SAMPLE]
    return len(pc.unique(sample)) / max(len(sample), 1)
