"""A checked request for shards, and the cache that may already hold them."""

import hashlib
import logging
from collections import Counter
from dataclasses import dataclass
from textwrap import shorten

import pyarrow as pa

from rayrec.cluster.session import ray_session, require_shared
from rayrec.config.data import DataConfig
from rayrec.data.context import Context
from rayrec.data.demo import demo_file
from rayrec.data.reading.files import content_digest
from rayrec.data.reading.log import Log, price_table
from rayrec.data.shards import Shards, ShardSummary
from rayrec.errors import InputError
from rayrec.formats import FORMAT
from rayrec.storage import Location

logger = logging.getLogger(__name__)
READER_VERSION = 2  # raise it whenever the same files and settings would give other shards
EVENTS_PER_SHARD = 2_500_000
SPLIT_ADVICE = {
    "temporal": "The log needs more sessions, or other data.valid_share and data.test_share.",
    "last_days": "Change data.test_days, or use data.split=temporal.",
    "leave_one_out": "Sequences need four events or more; see data.sessions, or use data.split=temporal.",
}


@dataclass(frozen=True)
class Preparation:
    config: DataConfig
    storage: Location
    log: Log
    test: Log | None
    prices: pa.Table | None
    files: list[Location]

    @classmethod
    def check(cls, config: DataConfig, storage: Location) -> "Preparation":
        """Find what can be found wrong without Ray, and without reading the whole log."""
        log = Log.open(config.path or str(demo_file(storage)), config)
        test = Log.open(config.test_path, config, "data.test_path") if config.test_path else None
        if test and (differing := log.columns.keys() ^ test.columns.keys()):
            raise InputError(f"Only one of data.path and data.test_path has a column for {', '.join(differing)}.")
        files = [source.table.file for one in (log, test) if one for source in one.sources]
        if shared := [name for name, count in Counter(map(str, files)).items() if count > 1]:
            raise InputError(f"{shared[0]} is in both data.path and data.test_path.")
        price_files, prices = price_table(config, log)
        mapping = ", ".join(f"{role}={name}" for role, name in log.columns.items())
        logger.info("Columns: %s%s", mapping, f" (in {len(files)} files)" if len(files) > 1 else "")
        if others := [name for name in log.sources[0].table.names if name not in log.columns.values()]:
            logger.info("Columns with no role: %s", shorten(", ".join(others), 200))
        return cls(config, storage, log, test, prices, files + price_files)

    def shards(self, events_per_shard: int = EVENTS_PER_SHARD) -> Shards:
        """From the cache, which is keyed by content and settings, or else prepared on the running Ray."""
        stamps = self._stamps()
        settings = self.config.model_dump_json(exclude={"path", "test_path", "items_path"})
        identity = [FORMAT, READER_VERSION, settings, len(self.log.sources), *map(content_digest, self.files)]
        folder = self.storage / "shards" / hashlib.sha256(str(identity).encode()).hexdigest()[:24]
        described = {
            "source": self.config.path or "demo shop",
            "synthetic": not self.config.path,
            "columns": self.log.columns,
            "context": Context(self.config.collapse_repeats),
        }
        if not (folder / "manifest.json").exists():
            from rayrec.data.preparation.pipeline import write_shards  # a cached log is spared Ray Data's import

            with ray_session():
                require_shared(self.storage)
                written = write_shards(self.log, self.test, self.prices, folder, events_per_shard)
            if self._stamps() != stamps:
                raise InputError("The log changed while it was being read. Run the command again.")
            (folder / "manifest.json").write_json(ShardSummary(**described, **written).model_dump())
        summary = Shards.open(folder).summary.model_copy(update=described)
        empty = [part for part, queries in summary.queries.items() if not queries]
        if empty and self.config.split != "none":
            names = " and ".join(empty).replace("valid", "validation")
            raise InputError(f"The {names} part has no event to predict. {SPLIT_ADVICE[self.config.split]}")
        return Shards(folder, summary)

    def _stamps(self) -> list[tuple[int, int]]:
        return [(info.size, info.mtime_ns) for info in (file.info() for file in self.files)]
