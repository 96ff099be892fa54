"""A checked request for shards, and the cache that may already hold them."""

import hashlib
import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from textwrap import shorten

from rayrec.cluster.session import is_private, ray_session, require_shared
from rayrec.config.data import DataConfig
from rayrec.data.demo import demo_file, demo_items_file
from rayrec.data.forgotten import Forgotten
from rayrec.data.preparation.in_memory import ListedBlocks
from rayrec.data.preparation.inspection import Read
from rayrec.data.preparation.sweep import SHARDS, remove_folder
from rayrec.data.preparation.writing import write_shards
from rayrec.data.reading.files import Found, content_digest, files_below
from rayrec.data.reading.item_table import ItemTable
from rayrec.data.reading.log import Log
from rayrec.data.shards import Shards
from rayrec.errors import InputError
from rayrec.formats import FORMAT, read_document
from rayrec.storage import Location

logger = logging.getLogger(__name__)
READER_VERSION = 4  # raise it whenever the same files and settings would give other shards
EVENTS_PER_SHARD = 2_500_000
SMALL_BYTES = 16 * 2**20  # of all the files, which even compressed hold a few million events at most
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
    item_table: ItemTable | None

    @classmethod
    def check(cls, config: DataConfig, storage: Location) -> "Preparation":
        """Find what can be found wrong without Ray, and without reading the whole log."""
        log = Log.open(config.path or str(demo_file(storage)), config)
        test = Log.open(config.test_path, config, "data.test_path") if config.test_path else None
        if test and (differing := (log.columns.keys() ^ test.columns.keys()) - {"event", "quantity"}):
            raise InputError(f"Only one of data.path and data.test_path has a column for {', '.join(differing)}.")
        if test and (shared := {str(one.file) for one in log.files} & {str(one.file) for one in test.files}):
            raise InputError(f"{min(shared)} is in both data.path and data.test_path.")
        mapping = ", ".join(f"{role}={name}" for role, name in log.columns.items())
        logger.info("Columns: %s%s", mapping, f" (in {len(log.files)} files)" if len(log.files) > 1 else "")
        if others := log.unused_columns:
            logger.info("Columns with no role: %s", shorten(", ".join(others), 200))
        is_demo = config.infer_columns and not (config.path or config.items_path)
        return cls(config, storage, log, test, ItemTable.open(log, str(demo_items_file(storage)) if is_demo else None))

    @classmethod
    def check_whole(cls, config: DataConfig, storage: Location) -> "Preparation":
        """The same log with no split and no rare item dropped, however few days it covers."""
        changes: dict[str, object] = {"min_session_length": config.min_session_length}
        if Log.open(config.path or str(demo_file(storage)), config).keeps_users_whole:
            # Leave-one-out implies this, and is dropped. One new event may continue a long sequence.
            changes = {"sessions": "user"}
        return cls.check(config.whole().model_copy(update=changes), storage)

    def leaves_out_a_filter_of(self, config: DataConfig) -> bool:
        filters = {"min_session_length", "min_item_count", "train_share"}
        return self.config.model_dump(include=filters) != config.model_dump(include=filters)

    def shards(self, events_per_shard: int = EVENTS_PER_SHARD) -> Shards:
        """From the cache, which is keyed by content and settings, or else prepared now."""
        stamps = self._stamps()
        settings = self.config.model_dump_json(exclude={"path", "test_path", "items_path"})
        contents = [[(content_digest(one.file), one.partition) for one in files] for files in self._files]
        identity = [FORMAT, READER_VERSION, settings, contents]
        folder = self.storage / SHARDS / hashlib.sha256(str(identity).encode()).hexdigest()[:24]
        if not _is_whole(folder):
            with self._reader() as read, _attempt(folder) as attempt:
                forgotten = Forgotten(self.storage).digests()
                summary = write_shards(self.log, self.test, self.item_table, attempt, events_per_shard, read, forgotten)
                if self._stamps() != stamps:
                    raise InputError("The log changed while it was being read. Run the command again.")
                (folder / "manifest.json").write_json(summary.model_dump() | {"sizes": _sizes(attempt, folder)})
        with suppress(OSError):  # a cache that is read-only still serves
            (folder / "used").write(b"")
        described = {"source": self.config.path or "demo shop", "synthetic": not self.config.path}
        summary = Shards.open(folder).summary.model_copy(update=described)
        empty = [part for part, queries in summary.queries.items() if not queries]
        if empty and self.config.split != "none":
            names = " and ".join(empty).replace("valid", "validation")
            raise InputError(f"The {names} part has no event to predict. {self._split_advice()}")
        return Shards(folder, summary)

    @property
    def _files(self) -> list[list[Found]]:
        return [table.files if table else [] for table in (self.log, self.test, self.item_table)]

    @contextmanager
    def _reader(self) -> Iterator[Read]:
        if is_private() and sum(size for size, _ in self._stamps()) <= SMALL_BYTES:
            yield ListedBlocks.read
            return
        from rayrec.data.preparation.pipeline import RayBlocks  # a cached log is spared Ray Data's import

        with ray_session():
            require_shared(self.storage)
            yield RayBlocks.read

    def _split_advice(self) -> str:
        if self.test and self.log.cuts_when_idle:
            return "If a user's test events continue their training events, set data.sessions=user."
        return SPLIT_ADVICE[self.config.split]

    def _stamps(self) -> list[tuple[int, int]]:
        return [(info.size, info.mtime_ns) for info in (one.file.info() for files in self._files for one in files)]


@contextmanager
def _attempt(folder: Location) -> Iterator[Location]:
    """A subfolder that no other command uses, and that is gone if this one fails."""
    attempt = folder / uuid.uuid4().hex[:12]
    try:
        yield attempt
    except BaseException:
        with suppress(OSError):
            remove_folder(attempt)
        raise


def _sizes(below: Location, folder: Location) -> dict[str, int]:
    return {info.path[len(folder.path) + 1 :]: info.size for info in files_below(below)}


def _is_whole(folder: Location) -> bool:
    """Whether the manifest can be read, and every file that it lists has the size that it had when written."""
    try:
        Shards.open(folder)
        recorded = read_document(folder / "manifest.json")["sizes"]
    except (FileNotFoundError, InputError, KeyError):
        return False
    return recorded.items() <= _sizes(folder, folder).items()
