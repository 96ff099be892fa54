"""Files on a local disk or in an object store, behind one small path type."""

import errno
import json
import os
import re
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from pyarrow import ArrowException, NativeFile, fs

from rayrec.errors import InputError

ABANDONED_AFTER_NS = 60 * 10**9


@dataclass(frozen=True)
class Location:
    filesystem: fs.FileSystem
    path: str
    scheme: str = ""
    options: str = ""  # a URI's query, such as an S3 endpoint
    user: str = ""  # "anonymous@" for a bucket that takes no credentials

    @classmethod
    def of(cls, where: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(where, Location):
            return where
        scheme, is_uri, rest = str(where).partition("://")
        if not is_uri or scheme == "file":
            local = Path(rest or where)
            return cls(
                fs.LocalFileSystem(), str((local.expanduser() if local.parts[:1] == ("~",) else local).absolute())
            )
        path, options = rest.rsplit("?", 1) if "=" in rest.partition("?")[2] else (rest, "")
        # Only the bucket goes through URI parsing, so that a key is taken as typed.
        bucket = path.split("/")[0]
        user = "anonymous@" if bucket.startswith("anonymous@") else ""
        if "@" in bucket[len(user) :]:  # runs and reports record their storage
            raise InputError(f"Give the credentials for {scheme}:// in the environment, and not in the URI.")
        return cls(_filesystem(f"{scheme}://{bucket}?{options}"), path[len(user) :].rstrip("/"), scheme, options, user)

    def __str__(self) -> str:
        query = f"?{self.options}" if self.options else ""
        return f"{self.scheme}://{self.user}{self.path}{query}" if self.scheme else self.path

    def __truediv__(self, name: str) -> "Location":
        return self.at(f"{self.path}/{name}")

    def at(self, path: str) -> "Location":
        return replace(self, path=path)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return self.at(self.path.rpartition("/")[0] or "/")

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def children(self) -> list["Location"]:
        """What a folder holds, without hidden names."""
        # Google's store lists a folder only if it has a marker object, so there it is known by the files below it.
        found = self._list(recursive=self.filesystem.type_name == "gcs")
        names = {info.path[len(self.path) :].lstrip("/").partition("/")[0] for info in found}
        return [self.at(f"{self.path.rstrip('/')}/{name}") for name in sorted(names) if name and name[0] != "."]

    def read(self) -> bytes:
        with self.filesystem.open_input_file(self.path) as file:
            return file.read()

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """The file itself, or a passing copy of one in a bucket."""
        if not self.scheme:
            yield Path(self.path)
            return
        with tempfile.NamedTemporaryFile() as copy, self.filesystem.open_input_file(self.path) as file:
            file.download(copy.name)
            yield Path(copy.name)

    def write(self, content: bytes) -> None:
        with self.writing() as file:
            file.write(content)

    @contextmanager
    def writing(self) -> Iterator[NativeFile]:
        """Readers see the old file or the new one, never a part. An object store does that by itself."""
        if self.scheme:
            with self._open() as file:
                yield file
            return
        aside = self.parent / f".{uuid.uuid4().hex}"
        try:
            self.filesystem.create_dir(self.parent.path)
            with aside._open() as file:
                yield file
            self.filesystem.move(aside.path, self.path)
        except BaseException as error:
            with suppress(OSError):
                aside.remove()
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise InputError(f"The disk is full, so {self} could not be written. Free some space.") from None
            raise

    def read_json(self) -> Any:
        return json.loads(self.read())

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False).encode() + b"\n")

    def remove(self) -> None:
        """Delete a file, or a folder with all that it holds, if it is there."""
        if self.info().is_file:
            return self.filesystem.delete_file(self.path)
        if self.filesystem.type_name == "gcs":  # which refuses to delete a folder that has no marker object
            for info in self._list(recursive=True):
                if info.is_file:
                    self.filesystem.delete_file(info.path)
        with suppress(FileNotFoundError):
            if self.exists():
                self.filesystem.delete_dir(self.path)

    def remove_unfinished_writes(self) -> None:
        """Delete what killed processes left half written below this folder."""
        for info in [] if self.scheme else self._list(recursive=True):
            if re.fullmatch(r"\.[0-9a-f]{32}", info.base_name) and time.time_ns() - info.mtime_ns > ABANDONED_AFTER_NS:
                self.at(info.path).remove()

    def _list(self, recursive: bool) -> list[fs.FileInfo]:
        return self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive))

    def _open(self) -> NativeFile:
        return self.filesystem.open_output_stream(self.path, compression=None)


@cache
def _filesystem(uri: str) -> fs.FileSystem:
    try:
        return fs.FileSystem.from_uri(uri)[0]
    except (ArrowException, OSError) as error:
        raise InputError(f"Cannot open {uri.partition('?')[0]}: {error}") from None
