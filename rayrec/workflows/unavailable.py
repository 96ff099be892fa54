"""Changing an application's list of unavailable items, from ids as people have them."""

import csv
import io
import json
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq

from rayrec.artifacts.bundle import Manifest
from rayrec.artifacts.item_changes import ItemChanges, read_changes
from rayrec.artifacts.releases import Release, ReleaseStore
from rayrec.config.data import DataConfig
from rayrec.data.reading.columns import candidates, missing, plain
from rayrec.data.reading.formats import Table, explained, open_table
from rayrec.errors import InputError
from rayrec.storage import Location


@dataclass(frozen=True)
class Change:
    matched: int
    unmatched: list[str]
    listed: int  # the list's length afterwards


def served_items(store: ReleaseStore, history: list[Release]) -> set[str]:
    """The ids that the models of the current release know or were given; with no release, those of any stored model."""
    ids = {str(row["id"]) for row in read_changes(ItemChanges(store).files())}
    served = {version for last in history[-1:] for arm in last.arms.values() for version in arm.versions.values()}
    folders = map(store.bundle, served) if served else (store.folder / "bundles").children()
    for folder in folders:
        content = (folder / Manifest.read(folder).file_name("items.parquet")).read()
        ids.update(pq.read_table(pa.BufferReader(content), columns=["id"])["id"].to_pylist())
    return ids


def change_unavailable(
    store: ReleaseStore, ids: list[str], how: Literal["replace", "add", "remove"], known: Set[str]
) -> Change:
    """Ids that no model knows are listed too, as the next refresh may bring them. At least one must match."""
    given = dict.fromkeys(ids)
    with store.locked():
        before = [] if how == "replace" else store.unavailable()
        expected = set(before) if how == "remove" else known
        unmatched = [one for one in given if one not in expected]
        if given and len(unmatched) == len(given):
            among = "on the list" if how == "remove" else "an item of the served model"
            example = f", whose ids look like {min(expected)!r:.60}" if expected else ""
            raise InputError(f"None of these ids, such as {ids[0]!r:.60}, is {among}{example}. The former list stays.")
        after = [one for one in before if one not in given] + ([] if how == "remove" else list(given))
        store.set_unavailable(after)
    return Change(len(given) - len(unmatched), unmatched, len(after))


def read_ids(file: Location, config: DataConfig, known: Set[str]) -> list[str]:
    """From a table's item column, a JSON list, or a text with one id on each line."""
    if not file.info().is_file:
        raise InputError(f"--file: {file} {'is a folder' if file.exists() else 'does not exist'}.")
    text = _text(file, config)
    if (listed := _json_list(text)) is not None:
        return listed
    table = open_table(file, config)
    column = _item_column(file, table.names, config)
    if column is None or len(table.names) == 1:
        if not known.isdisjoint(lines := _lines(text, config, known)):  # a line's commas may belong to its id
            return lines
        if column is None:
            raise missing("item", table.names, str(file))
    lacks_header = table.names == [column] and column in known
    return ([column] if lacks_header else []) + _cells(file, table, column)


def _text(file: Location, config: DataConfig) -> str:
    """Nothing for a binary file, such as Parquet."""
    with explained(file), file.filesystem.open_input_stream(file.path) as stream, suppress(UnicodeError):
        return io.TextIOWrapper(stream, config.encoding).read().lstrip("\ufeff")
    return ""


def _json_list(text: str) -> list[str] | None:
    try:
        entries = json.loads(text, parse_int=str, parse_float=str)
    except ValueError:
        return None
    return entries if isinstance(entries, list) and all(isinstance(entry, str) for entry in entries) else None


def _item_column(file: Location, names: list[str], config: DataConfig) -> str | None:
    found = candidates(names, "item", config)
    if not found and not config.columns.item:
        found = [name for name in names if plain(name) == "id" or len(names) == 1]
    if len(found) > 1:
        raise InputError(
            f"{file}: {' and '.join(map(repr, found))} could each be the item. Set data.columns.item=NAME."
        )
    return found[0] if found else None


def _lines(text: str, config: DataConfig, known: Set[str]) -> list[str]:
    """Each line is an id as it stands, or else one in quotes. The first may be a header."""
    lines = filter(None, map(str.strip, text.split("\n")))
    ids = [line if line in known or not line[0] == '"' == line[-1] else _unquoted(line) for line in lines]
    has_header = ids and ids[0] not in known and (plain(ids[0]) == "id" or candidates(ids[:1], "item", config))
    return ids[1:] if has_header else ids


def _unquoted(line: str) -> str:
    cells = next(csv.reader([line]))
    return cells[0] if len(cells) == 1 else line


def _cells(file: Location, table: Table, column: str) -> list[str]:
    with explained(file):
        rows = [row for part in table.read([column]) for row in part.to_pylist()]
    if faulty := next((row for row in rows if row["_fault"]), None):
        raise InputError(f"{file}, line {faulty['_line']}: {faulty['_fault']}.")
    return [row[column] for row in rows if row[column]]
