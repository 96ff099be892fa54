"""Files on a local disk or in an object store, behind one small path type."""

import json
import os
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pyarrow import ArrowException, fs

from rayrec.errors import InputError


@dataclass(frozen=True)
class Location:
    filesystem: fs.FileSystem
    path: str
    scheme: str = ""
    options: str = ""  # a URI's query, such as an S3 endpoint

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
        return cls(_filesystem(f"{scheme}://{path.split('/')[0]}?{options}"), path.rstrip("/"), scheme, options)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}{'?' if self.options else ''}{self.options}" if self.scheme else self.path

    def __truediv__(self, name: str) -> "Location":
        return self.at(f"{self.path}/{name}")

    def at(self, path: str) -> "Location":
        return Location(self.filesystem, path, self.scheme, self.options)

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
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [self.at(path) for path in sorted(info.path for info in found) if "/." not in path[len(self.path) :]]

    def read(self) -> bytes:
        with self.filesystem.open_input_file(self.path) as file:
            return file.read()

    def write(self, content: bytes) -> None:
        """Readers see the old file or the new one, never a part. An object store does that by itself."""
        aside = self if self.scheme else self.parent / f".{uuid.uuid4().hex}"
        if not self.scheme:
            self.filesystem.create_dir(self.parent.path)
        with self.filesystem.open_output_stream(aside.path, compression=None) as file:
            file.write(content)
        if not self.scheme:
            self.filesystem.move(aside.path, self.path)

    def read_json(self) -> Any:
        return json.loads(self.read())

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False).encode() + b"\n")

    def remove(self) -> None:
        kind = self.info().type
        if kind != fs.FileType.NotFound:
            (self.filesystem.delete_file if kind == fs.FileType.File else self.filesystem.delete_dir)(self.path)


@cache
def _filesystem(uri: str) -> fs.FileSystem:
    try:
        return fs.FileSystem.from_uri(uri)[0]
    except (ArrowException, OSError) as error:
        raise InputError(f"Cannot open {uri.partition('?')[0]}: {error}") from None
