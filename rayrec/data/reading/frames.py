"""Tables in memory. The columns that rayrec uses are saved as Parquet, and from there on are logs like any other."""

import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from rayrec.config.data import DataConfig
from rayrec.data.reading.columns import missing
from rayrec.data.reading.containers import Content
from rayrec.data.reading.files import content_digest
from rayrec.data.reading.formats import explained
from rayrec.data.reading.layout import layout_of
from rayrec.data.reading.nested import Fields, as_texts, shape_of
from rayrec.errors import InputError
from rayrec.storage import Location

FRAMES = "frames"  # the storage's folder for them
ROWS_PER_BATCH = 500_000


class InMemory:
    """The first rows of a frame, for choosing its columns as those of a file are chosen."""

    def __init__(self, rows: pa.Table, config: DataConfig) -> None:
        self.rows, self.content = rows, Content(Location(fs.LocalFileSystem(), "the frame"))
        self.fields = Fields(shape_of(pa.struct(rows.schema)), config)
        self.names = self.fields.names

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        return as_texts(self.rows.to_batches(ROWS_PER_BATCH), self.fields, names)


def as_path(log: Any, config: DataConfig, storage: Location) -> str:
    """A frame's file is for its owner alone, and is swept away with the last shards that were made from it."""
    if isinstance(log, str | os.PathLike):
        return str(log)
    tables = (table for table in _tables(log) if len(table))
    if (first := next(tables, None)) is None:
        raise InputError("The dataset is empty.")
    head = InMemory(first, config)
    layout = layout_of([head], config)
    if "item" not in layout.columns:
        raise missing("item", head.names, str(head.content))
    if layout.columns.keys().isdisjoint(("session", "user", "visitor")):
        raise missing("session or user", head.names, str(head.content))
    batches = (batch for table in itertools.chain([first], tables) for batch in table.to_batches(ROWS_PER_BATCH))
    return str(_save(as_texts(batches, head.fields, layout.used), layout.used, storage / FRAMES))


def _save(tables: Iterator[pa.Table], names: list[str], folder: Location) -> Location:
    if not folder.scheme:
        Path(folder.path).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=None if folder.scheme else folder.path) as private:
        (aside := Path(private, "frame")).touch(mode=0o600)
        with pq.ParquetWriter(aside, pa.schema(dict.fromkeys(names, pa.string()))) as writer:
            for table in _explaining(tables):
                writer.write_table(table.select(names))
        file = folder / f"{content_digest(Location.of(aside))[:16]}.parquet"
        if folder.scheme:
            fs.copy_files(str(aside), file.path, fs.LocalFileSystem(), folder.filesystem)
        elif not file.exists():  # another command may be reading it, and would take a new file for a change
            aside.replace(file.path)
    return file


def _explaining(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    with explained("the frame"):
        yield from tables


def _column(values: pd.Series) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # of mixed types, such as the ids 7 and "7A"
        return pa.array(values.astype("string"))


def _tables(log: Any) -> Iterator[pa.Table]:
    if isinstance(log, pd.DataFrame):
        levels = [name for name in log.index.names if name and name not in log.columns]
        frame = log.reset_index(levels) if levels else log
        yield pa.table([_column(column) for _, column in frame.items()], list(map(str, frame.columns)))
    elif isinstance(log, pa.Table):
        yield log
    elif hasattr(log, "iter_batches"):
        ordered = log.copy(log, _deep_copy=True)
        ordered.context.execution_options.preserve_order = True  # row order may be the only order there is
        yield from ordered.iter_batches(batch_size=None, batch_format="pyarrow")
    else:
        raise InputError(f"A log is a path, a pandas frame, an Arrow table or a Ray dataset, not {type(log).__name__}.")
