"""Tables in memory. They are saved as Parquet, and from there on are logs like any other."""

import itertools
import os
import uuid
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rayrec.data.reading.files import content_digest
from rayrec.errors import InputError
from rayrec.storage import Location


def as_path(log: Any, storage: Location) -> str:
    if isinstance(log, str | os.PathLike):
        return str(log)
    tables = _tables(log)
    if (first := next(tables, None)) is None:
        raise InputError("The dataset is empty.")
    aside = storage / "inputs" / f".{uuid.uuid4().hex}"
    storage.filesystem.create_dir(aside.parent.path)
    with pq.ParquetWriter(aside.path, first.schema, filesystem=storage.filesystem) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(first.schema))
    file = aside.parent / f"{content_digest(aside)[:16]}.parquet"
    storage.filesystem.move(aside.path, file.path)
    return str(file)


def _tables(log: Any) -> Iterator[pa.Table]:
    if isinstance(log, pd.DataFrame):
        frame = log.reset_index() if any(log.index.names) else log
        mixed = [name for name, column in frame.items() if pd.api.types.infer_dtype(column).startswith("mixed")]
        yield pa.Table.from_pandas(frame.astype(dict.fromkeys(mixed, "string")), preserve_index=False)
    elif isinstance(log, pa.Table):
        yield log
    elif hasattr(log, "iter_batches"):
        ordered = log.copy(log, _deep_copy=True)
        ordered.context.execution_options.preserve_order = True  # row order may be the only order there is
        yield from ordered.iter_batches(batch_size=None, batch_format="pyarrow")
    else:
        raise InputError(f"A log is a path, a pandas frame, an Arrow table or a Ray dataset, not {type(log).__name__}.")
