"""The format number of stored shards, runs and bundles, and reading those of earlier releases."""

from collections.abc import Callable, Mapping
from typing import Any

from rayrec.errors import InputError
from rayrec.storage import Location

FORMAT = 2
Document = dict[str, Any]
Migrations = Mapping[int, Callable[[Document], Document]]  # by the format that each one upgrades from


def read_document(file: Location) -> Document:
    """A JSON manifest as it is stored, if this release knows its format."""
    try:
        document = file.read_json()
        stored_format = document["format"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged.") from None
    if stored_format not in range(1, FORMAT + 1):
        raise InputError(f"{file} has format {stored_format!r}, and this rayrec reads up to {FORMAT}. Upgrade rayrec.")
    return document


def migrated(document: Document, migrations: Migrations) -> Document:
    """The document in today's format. A format with no migration differs only by fields that have defaults."""
    for stored_format in range(document["format"], FORMAT):
        if stored_format in migrations:
            document = migrations[stored_format](document)
    return document | {"format": FORMAT}
