"""Preparing a small log in this process, even beside a Ray head."""

from contextlib import nullcontext
from pathlib import Path

from rayrec.config.compose import settings_from
from rayrec.data.preparation.cache import Preparation
from rayrec.data.preparation.in_memory import ListedBlocks
from rayrec.data.shards import PARTS
from rayrec.storage import Location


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
