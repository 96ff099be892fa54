"""Finding the files that a path, folder, glob or URI names."""

import difflib
import hashlib
import logging
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from textwrap import shorten
from urllib.parse import unquote

from pyarrow import fs

from rayrec.data.reading.delta import DELTA_LOG, current_files
from rayrec.errors import InputError
from rayrec.storage import Location

logger = logging.getLogger(__name__)
COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
UNREADABLE = (".7z", ".xz", ".rar", ".tar", ".tgz")
WORKBOOKS = (".xlsx", ".xls", ".ods")
TABLES = (".csv", ".tsv", ".txt", ".dat", ".inter", ".parquet", ".pq", ".json", ".jsonl", ".ndjson", ".zip", *WORKBOOKS)
LEFTOVERS = (".bak", ".old", ".orig", ".tmp", ".crdownload", ".md5", ".sha256")
WILDCARD = re.compile(r"[*?\[]")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Found:
    file: Location
    partition: dict[str, str | None] = field(default_factory=dict)  # columns that are the same for all its rows


def find_files(path: str, setting: str) -> list[Found]:
    """In natural order, so that `day2` comes before `day10`. A path that exists is never read as a glob."""
    where = Location.of(path)
    if where.info().is_file:
        return [Found(where)]
    found = _in_folder(where, where, setting) or _glob(where, setting)
    if not found:
        raise InputError(f"{setting}: {_why_nothing(where)}")
    paths = {one.file.path for one in found}
    packed = {path + ending for path in paths for ending in (*COMPRESSED, ".zip")}
    packed |= {str(PurePosixPath(path).with_suffix(".zip")) for path in paths if suffix(path) != ".zip"}
    if twins := paths & packed:
        raise InputError(f"{setting}: {min(twins)} lies beside its unpacked copy. Name one of them, as with a glob.")
    return found


def files_below(folder: Location) -> list[fs.FileInfo]:
    """One recursive listing, since an object store may not know that a folder exists."""
    found = folder.filesystem.get_file_info(fs.FileSelector(folder.path, recursive=True, allow_not_found=True))
    return [info for info in found if info.is_file]


def suffix(name: str) -> str:
    """The suffix that says what a file holds, behind any that says how it is compressed."""
    path = PurePosixPath(name.lower())
    is_parquet = path.stem.endswith(".parquet") and path.suffix in (".gzip", ".snappy")  # which is compressed within
    return path.with_suffix("").suffix if path.suffix in COMPRESSED or is_parquet else path.suffix


def is_table(name: str) -> bool:
    """An unreadable archive counts, so that it is refused. `clicks.csv.1` is a log, and `clicks.csv.bak` is not."""
    suffixes = set(PurePosixPath(name.lower()).suffixes)
    return not suffixes.isdisjoint((*TABLES, *UNREADABLE)) and suffix(name) not in LEFTOVERS


def natural_order(name: str) -> list[int | str]:
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split("([0-9]+)", name))]


def content_digest(file: Location) -> str:
    digest = hashlib.sha256()
    with file.filesystem.open_input_stream(file.path, compression=None) as stream:
        while block := stream.read(8 << 20):
            digest.update(block)
    return digest.hexdigest()


def _in_folder(folder: Location, root: Location, setting: str) -> list[Found]:
    """The tables below a folder, but for hidden files, markers such as `_SUCCESS` and spreadsheets' lock files."""
    names = sorted((info.path[len(folder.path) :] for info in files_below(folder)), key=natural_order)
    if any(re.search(r"/\.hoodie/|/metadata/.*\.metadata\.json$", name) for name in names):
        raise InputError(f"{setting}: {folder} is an Iceberg or Hudi table, with replaced files. Export it as Parquet.")
    deltas = dict.fromkeys(name.partition(f"/{DELTA_LOG}/")[0] for name in names if f"/{DELTA_LOG}/" in name)
    found = [Found(*one) for name in deltas for one in current_files(folder.at(folder.path + name))]
    inside_delta = tuple(f"{name}/" for name in deltas)
    names = [name for name in names if not re.search("/[._~]", name) and not name.startswith(inside_delta)]
    tables = [name for name in names if suffix(name) == ".inter"] or list(filter(is_table, names))
    if tables and (others := sorted({name.rpartition("/")[2] for name in set(names) - set(tables)})):
        logger.warning("%s: not reading %s. A glob reads any file.", setting, shorten(", ".join(others), 200))
    return found + [_partitioned(folder.at(folder.path + name), root) for name in tables]


def _partitioned(file: Location, root: Location) -> Found:
    """A file with the values of the `key=value` folders between `root` and itself."""
    folders = (name.partition("=") for name in file.path[len(root.path) :].split("/")[:-1])
    values = {unquote(key): None if value == HIVE_NULL else unquote(value) for key, mark, value in folders if mark}
    return Found(file, values)


def _glob(pattern: Location, setting: str) -> list[Found]:
    """The files that match or, if only folders do, the tables in those."""
    root = pattern
    while WILDCARD.search(root.path) and root.info().type != fs.FileType.Directory:
        root = root.parent
    if root.path == pattern.path:
        return []
    matches = [root]
    for part in pattern.path[len(root.path) :].lstrip("/").split("/"):
        folders = [match for match in matches if not match.info().is_file]
        if part == "**":
            matches = list({below.path: below for one in folders for below in _with_descendants(one)}.values())
        else:
            matches = [child for one in folders for child in one.children() if fnmatchcase(child.name, part)]
    matches.sort(key=lambda match: natural_order(match.path))
    files = [_partitioned(match, root) for match in matches if match.info().is_file]
    if (
        files
        and not pattern.path.endswith("**")
        and (others := [one.name for one in matches if not one.info().is_file])
    ):
        logger.warning("%s: not reading the folders %s, as files match too.", setting, shorten(", ".join(others), 200))
    return files or [one for folder in matches for one in _in_folder(folder, root, setting)]


def _with_descendants(where: Location) -> list[Location]:
    children = [] if where.info().is_file else where.children()
    return [where, *(below for child in children for below in _with_descendants(child))]


def _why_nothing(where: Location) -> str:
    if where.info().type == fs.FileType.Directory or where.children():
        return f"{where} holds no file that ends in {', '.join(TABLES)}."
    siblings = [] if where.parent.info().is_file else where.parent.children()
    nearest = difflib.get_close_matches(where.name, [sibling.name for sibling in siblings], n=1)
    return f"{where} does not exist." + (f" Did you mean {nearest[0]!r}?" if nearest else "")
