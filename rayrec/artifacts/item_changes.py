"""Items that were added or changed since training. Each change is a file, so writers need no lock, in a bucket too."""

import logging
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import pydantic_core
from pydantic import TypeAdapter, ValidationError

from rayrec.artifacts.releases import ReleaseStore
from rayrec.errors import InputError
from rayrec.storage import Location

logger = logging.getLogger(__name__)
Row = dict[str, Any]
ROWS = TypeAdapter(list[Row])
MAX_FILES, SETTLED_SECONDS = 50, 60


class TakesItems(Protocol):
    @property
    def attributes(self) -> dict[str, str]: ...

    def set_items(self, rows: Iterable[Mapping[str, Any]]) -> None: ...


@dataclass(frozen=True)
class ItemChanges:
    store: ReleaseStore

    @property
    def folder(self) -> Location:
        return self.store.folder / "items"

    def files(self) -> list[Location]:
        """Oldest first."""
        return self.folder.children()

    def add(self, rows: list[Row]) -> None:
        """Named after every earlier change, even if another machine's clock is ahead."""
        self.store.require_present()
        files = self.files()
        moment = max([time.time_ns(), *(_moment(file) + 1 for file in files[-1:])])
        (self.folder / f"{moment:020}-{uuid.uuid4().hex[:8]}.json").write(pydantic_core.to_json(rows))
        settled = [file for file in files if _moment(file) < moment - SETTLED_SECONDS * 10**9]
        if len(settled) > MAX_FILES:
            with suppress(OSError, InputError):  # the change itself is stored
                self._merge(settled)

    def _merge(self, files: list[Location]) -> None:
        """Into the last one's place, so a reader that misses one of the others finds its rows there."""
        files[-1].write(pydantic_core.to_json(read_changes(files, allow_merged=False)))
        for file in files[:-1]:
            file.remove()


def read_changes(files: Iterable[Location], allow_merged: bool = True) -> list[Row]:
    """A row for each item, with the newest value of each attribute."""
    items: dict[str, Row] = {}
    for file in files:
        try:
            for row in ROWS.validate_json(file.read()):
                items.setdefault(str(row["id"]), {}).update(row)
        except FileNotFoundError:
            if not allow_merged:
                raise
        except (ValidationError, KeyError):
            raise InputError(f"{file} is damaged. Delete it, and send its items again.") from None
    return list(items.values())


def apply_changes(model: TakesItems, rows: list[Row]) -> None:
    """They were checked against the model of their day. To this one, an attribute that was text may be a number."""
    numbers = {name.casefold() for name, kind in model.attributes.items() if kind == "number"}
    fitting = [
        {name: value for name, value in row.items() if name.casefold() not in numbers or _suits_a_number(value)}
        for row in rows
    ]
    if fitting != rows:
        logger.warning("Some stored changes of items are passed over, as this model needs numbers there.")
    if fitting:
        model.set_items(fitting)


def _suits_a_number(value: Any) -> bool:
    try:
        return value in (None, "") or abs(float(value)) < float("inf")
    except (TypeError, ValueError, OverflowError):
        return False


def _moment(file: Location) -> int:
    return int(file.name.partition("-")[0])
