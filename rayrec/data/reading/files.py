"""Finding the files that a path, folder, glob or URI names."""

import difflib
import hashlib
import logging
import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from textwrap import shorten

from pyarrow import fs

from rayrec.errors import InputError
from rayrec.storage import Location

logger = logging.getLogger(__name__)
COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
UNREADABLE = (".xls", ".xlsx", ".zip", ".7z", ".xz")
TABLES = (".csv", ".tsv", ".txt", ".dat", ".inter", ".parquet", ".pq", ".json", ".jsonl", ".ndjson")


def find_files(path: str, setting: str) -> list[Location]:
    """In natural order, so that `day2` comes before `day10`. A path that exists is never read as a glob."""
    where = Location.of(path)
    kind = where.info().type
    if kind == fs.FileType.File:
        return [where]
    if kind == fs.FileType.Directory:
        # An archive is kept so that it is refused, and `clicks.csv.1` is a log too.
        found = _walk(where)
        files = [file for file in found if set(PurePosixPath(file.name.lower()).suffixes) & {*TABLES, *UNREADABLE}]
        files = [file for file in files if suffix(file) == ".inter"] or files
        if files and (others := sorted({file.name for file in found} - {file.name for file in files})):
            logger.warning("%s: not reading %s. A glob reads any file.", setting, shorten(", ".join(others), 200))
    else:
        files = _glob(where)
    if not files:
        raise InputError(f"{setting}: {_why_nothing(where, kind)}")
    paths = {file.path for file in files}
    if twins := paths & {path + ending for path in paths for ending in COMPRESSED}:
        raise InputError(f"{setting}: {min(twins)} lies beside its unpacked copy. Name one of them, as with a glob.")
    return sorted(
        files, key=lambda file: [int(s) if i % 2 else s for i, s in enumerate(re.split("([0-9]+)", file.path))]
    )


def suffix(file: Location) -> str:
    """The suffix that says what a file holds, behind any that says how it is compressed."""
    name = PurePosixPath(file.name.lower())
    return name.with_suffix("").suffix if name.suffix in COMPRESSED else name.suffix


def content_digest(file: Location) -> str:
    digest = hashlib.sha256()
    with file.filesystem.open_input_stream(file.path, compression=None) as stream:
        while block := stream.read(8 << 20):
            digest.update(block)
    return digest.hexdigest()


def _walk(folder: Location) -> list[Location]:
    """All files below a folder, but for hidden ones and markers such as `_SUCCESS`."""
    found = folder.filesystem.get_file_info(fs.FileSelector(folder.path, recursive=True, allow_not_found=True))
    return [
        folder.at(info.path) for info in found if info.is_file and not re.search("/[._]", info.path[len(folder.path) :])
    ]


def _glob(pattern: Location) -> list[Location]:
    folder = pattern
    while folder.info().type != fs.FileType.Directory and folder.parent.path != folder.path:
        folder = folder.parent
    rest = pattern.path[len(folder.path) :].lstrip("/")
    if not re.search(r"[*?\[]", rest):
        return []
    matches = [folder]
    for part in rest.split("/"):
        folders = [match for match in matches if not match.info().is_file]
        if part == "**":
            matches = list({below.path: below for one in folders for below in _with_descendants(one)}.values())
        else:
            matches = [child for one in folders for child in one.children() if fnmatchcase(child.name, part)]
    return [match for match in matches if match.info().is_file]


def _with_descendants(where: Location) -> list[Location]:
    children = [] if where.info().is_file else where.children()
    return [where, *(below for child in children for below in _with_descendants(child))]


def _why_nothing(where: Location, kind: fs.FileType) -> str:
    if kind == fs.FileType.Directory:
        return f"{where} holds no file that ends in {', '.join(TABLES)}."
    siblings = where.parent.children() if where.parent.info().type == fs.FileType.Directory else []
    nearest = difflib.get_close_matches(where.name, [sibling.name for sibling in siblings], n=1)
    return f"{where} does not exist." + (f" Did you mean {nearest[0]!r}?" if nearest else "")
