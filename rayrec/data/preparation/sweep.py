"""Keeping the cache of shards from growing without bound."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from pyarrow import fs

from rayrec.data.reading.files import files_below
from rayrec.data.reading.frames import FRAMES
from rayrec.data.shards import Shards
from rayrec.errors import InputError
from rayrec.storage import Location

SHARDS = "shards"  # the storage's folder for them
SPARE_ENTRIES = 3
GRACE_SECONDS = 86_400  # another command may still be at work on anything younger


def sweep(storage: Location, kept: Collection[str], spare: int = SPARE_ENTRIES) -> None:
    """Delete what was last used over a day ago, but for the `kept` entries and the `spare` latest of the others."""
    entries = _by_folder(storage / SHARDS)
    whole = [name for name, files in entries.items() if any(info.base_name == "manifest.json" for info in files)]
    others = sorted(set(whole) - set(kept), key=lambda name: _last_change(entries[name]), reverse=True)
    staying = {*kept, *others[:spare], *(name for name, files in entries.items() if _is_recent(files))}
    for name in entries.keys() - staying:
        remove_folder(storage / SHARDS / name)
    sources = set()
    for name in staying.intersection(whole):
        with suppress(InputError, FileNotFoundError):  # a later release's, or just now swept by another command
            shards = Shards.open(storage / SHARDS / name)
            sources.add(shards.summary.source.partition("?")[0].rpartition("/")[2])
            _remove_abandoned_attempts(shards)
    for info in files_below(storage / FRAMES):
        if info.base_name not in sources and not _is_recent([info]):
            storage.at(info.path).remove()


def remove_folder(folder: Location) -> None:
    """File by file, since an object store may not know the folder. A manifest goes first, so it is never wrong."""
    for info in sorted(files_below(folder), key=lambda info: info.base_name != "manifest.json"):
        with suppress(FileNotFoundError):
            folder.filesystem.delete_file(info.path)
    with suppress(FileNotFoundError):
        folder.remove()


def _remove_abandoned_attempts(shards: Shards) -> None:
    listed = {name.partition("/")[0] for names in shards.summary.files.values() for name in names}
    for attempt, files in _by_folder(shards.folder).items():
        if attempt not in listed and not _is_recent(files):
            remove_folder(shards.folder / attempt)


def _by_folder(root: Location) -> dict[str, list[fs.FileInfo]]:
    folders = defaultdict(list)
    for info in files_below(root):
        name, is_inside, _ = info.path[len(root.path) + 1 :].partition("/")
        if is_inside:
            folders[name].append(info)
    return folders


def _last_change(files: Iterable[fs.FileInfo]) -> float:
    return max(info.mtime_ns for info in files) / 1e9


def _is_recent(files: Iterable[fs.FileInfo]) -> bool:
    return time.time() - _last_change(files) < GRACE_SECONDS
