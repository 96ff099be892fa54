"""What a file holds: itself, the members of a zip archive, or the sheets of a workbook."""

import csv
import io
import re
import zipfile
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import pyarrow as pa
from python_calamine import CalamineWorkbook

from rayrec.data.reading.files import COMPRESSED, UNREADABLE, WORKBOOKS, is_table, natural_order, suffix
from rayrec.errors import InputError
from rayrec.storage import Location


@dataclass(frozen=True)
class Content:
    """The bytes of one table."""

    file: Location
    member: str = ""
    sheet: bytes | None = field(default=None, repr=False)  # as CSV

    def __str__(self) -> str:
        return f"{self.file} ({self.member})" if self.member else str(self.file)

    @property
    def suffix(self) -> str:
        return ".csv" if self.sheet is not None else suffix(self.member or self.file.name)

    def open(self, seekable: bool = False) -> pa.NativeFile:
        filesystem, path = self.file.filesystem, self.file.path
        if self.sheet is not None:
            return pa.BufferReader(self.sheet)
        if self.member:
            return pa.PythonFile(zipfile.ZipFile(filesystem.open_input_file(path)).open(self.member), mode="r")
        if seekable:
            return filesystem.open_input_file(path)
        return filesystem.open_input_stream(path, COMPRESSED.get(PurePosixPath(path).suffix.lower()))


def contents_of(file: Location, encoding: str) -> list[Content]:
    kind = suffix(file.name)
    if kind in UNREADABLE:
        raise InputError(f"{file}: unpack it, or save it as CSV or Parquet.")
    if kind in WORKBOOKS:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
        return [Content(file, name, _as_csv(rows).encode(encoding)) for name, rows in sheets.items()]
    if kind != ".zip":
        return [Content(file)]
    with file.filesystem.open_input_file(file.path) as packed, zipfile.ZipFile(packed) as archive:
        members = [name for name in archive.namelist() if is_table(name) and not re.search("(^|/)[._][^/]", name)]
        try:
            for name in members:
                archive.open(name).close()
        except RuntimeError:
            raise InputError(f"{file}: unpack it, as it has a password or an unusual compression.") from None
    if packed_twice := [name for name in members if name.lower().endswith((".zip", *COMPRESSED, *WORKBOOKS))]:
        raise InputError(f"{file}: unpack it, as {packed_twice[0]} is packed once more.")
    return [Content(file, name) for name in sorted(members, key=natural_order)]


def _as_csv(rows: list) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell_text, row) for row in rows)
    return text.getvalue()


def _cell_text(value: object) -> object:
    """A sheet keeps every number as a float of 15 digits. Longer ones stay in a form that is refused as an id."""
    if isinstance(value, float) and value.is_integer():
        return int(value) if abs(value) < 1e15 else f"{value:.15E}"
    return value
