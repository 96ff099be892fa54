"""Preparing a small log in this process: the product's steps, on blocks that are a plain list."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from rayrec.config.compose import settings_from
from rayrec.data.preparation.blocks import text_hashes
from rayrec.data.preparation.cache import Preparation
from rayrec.data.shards import PARTS
from rayrec.storage import Location


@dataclass(frozen=True)
class ListedBlocks:
    tables: list

    @classmethod
    def read(cls, log, files_before):
        return cls([rows for index in range(len(log.sources)) for rows in log.events(index, files_before)])

    def survey(self, look):
        return (look(table) for table in self.tables if len(table))

    def map(self, step):
        return ListedBlocks(list(self.survey(step)))

    def grouped(self, key, count):
        whole = pa.concat_tables(self.tables)
        shares = text_hashes(whole[key]) % count
        return ListedBlocks([whole.filter(shares == share) for share in range(count)])

    def union(self, other):
        return ListedBlocks(self.tables + other.tables)


class WithoutRay(Preparation):
    def _reader(self):
        return nullcontext(ListedBlocks.read)


def checked(path, storage=None, kind=WithoutRay, data=None, **settings):
    """Keywords are `data.` settings, and `data` is a preset."""
    values = {f"data.{key}": str(value) if isinstance(value, Path) else value for key, value in settings.items()}
    values |= {"data.path": str(path)} | ({"data": data} if data else {})
    all_settings = settings_from(values)
    return kind.check(all_settings.data, Location.of(storage or all_settings.storage))


def prepare(path, events_per_shard=10**7, **settings):
    return checked(path, **settings).shards(events_per_shard)


def contents(shards, field="item"):
    """For each part, a field of each session's events."""
    rows = {
        part: [row for name in shards.summary.files[part] for row in shards.read_file(name).to_pylist()]
        for part in PARTS
    }
    return {
        part: {row["session"]: [event[field] for event in row["events"]] for row in own} for part, own in rows.items()
    }


def finding(shards, kind):
    return next((one for one in shards.summary.findings if one.kind == kind), None)
