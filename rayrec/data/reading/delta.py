"""Which files of a Delta table hold its rows today."""

import tempfile
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from rayrec.errors import InputError
from rayrec.storage import Location

DELTA_LOG = "_delta_log"


def current_files(table: Location) -> list[tuple[Location, dict[str, str | None]]]:
    """Each file with its partition's values, oldest first."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise InputError(f"{table} is a Delta table. Install rayrec[delta] to read it.") from None
    # The log is copied so that a bucket is reached with Arrow's credentials alone.
    with tempfile.TemporaryDirectory() as copy:
        (log := Path(copy, DELTA_LOG)).mkdir()
        fs.copy_files((table / DELTA_LOG).path, str(log), table.filesystem, fs.LocalFileSystem())
        try:
            delta = DeltaTable(copy)
            added, metadata = pa.table(delta.get_add_actions(flatten=True)), delta.metadata()
        except DeltaError as error:
            raise InputError(f"Cannot read the Delta table {table}: {str(error).splitlines()[0]}") from None
        is_mapped = metadata.configuration.get("delta.columnMapping.mode", "none") != "none"
        if is_mapped or "deletionVectors" in (delta.protocol().reader_features or ()):
            raise InputError(f"{table} uses deletion vectors or column mapping. Export it as Parquet.")
    added = added.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    partitions = {name: added[f"partition.{name}"].cast(pa.string()) for name in metadata.partition_columns}
    return [
        (table / unquote(path), {name: values[index].as_py() for name, values in partitions.items()})
        for index, path in enumerate(added["path"].to_pylist())
    ]
