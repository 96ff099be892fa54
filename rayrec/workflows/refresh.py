"""Bringing a run's current model up to date with a whole log, or with a file of just the new days."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from rayrec.artifacts.bundle import MANIFEST, Bundle, find_bundle
from rayrec.artifacts.run import Run, Source
from rayrec.cluster.session import ray_session, require_shared
from rayrec.config.data import DataConfig
from rayrec.config.settings import Settings
from rayrec.data.catalogue import Catalogue
from rayrec.data.extending import extended, period_of
from rayrec.data.preparation.cache import Preparation
from rayrec.data.preparation.sweep import SHARDS, sweep
from rayrec.data.rows import events_of
from rayrec.data.shards import Shards
from rayrec.data.streaming import ItemCounts
from rayrec.errors import InputError, refusal
from rayrec.storage import Location

if TYPE_CHECKING:
    from rayrec.workflows.updating import Refreshed

logger = logging.getLogger(__name__)
MIN_EVENT_RATIO = 0.5  # of a whole log, against the one that the current model learned from
MIN_KNOWN_SHARE = 0.1  # of a log's events


@dataclass(frozen=True)
class Refresh:
    run: Run
    settings: Settings
    retrain: bool = False
    force: bool = False

    def finish(self) -> "Refreshed | None":
        """None if the current model has already learned this log."""
        # The papers' rule for test sets would drop the very items that a refresh is for.
        data = self.settings.data.model_copy(update={"known_items_only": False, "test_path": None})
        preparation = Preparation.check_whole(self._with_earlier_ties(data), self._storage)
        with ray_session(), self.run.exclusive():
            require_shared(self.run.folder)
            slot, current = self._current()
            log, source = preparation.shards(), self.run.current_source()
            if not self.force:
                _refuse_other_ids(log, current.catalogue)
            is_known = source is not None and source.files_fingerprint == log.summary.fingerprint
            everything = (is_known and shards_of(source, self._storage)) or self._everything(
                log, data, current, preparation
            )
            is_learned = slot == "live" and everything.summary.fingerprint == current.training.fingerprint
            if is_learned and not (self.retrain or self.force):
                return None
            del current
            source = Source(data=data, files_fingerprint=log.summary.fingerprint, shards=everything.folder.name)
            refreshed = self.learn(slot, everything, source)
        sweep_shards(self._storage)
        return refreshed

    def learn(self, slot: str, everything: Shards, source: Source) -> "Refreshed":
        """From the bundle in `slot`. The run must be locked."""
        from rayrec.training.checkpoints import remove_checkpoints
        from rayrec.tune.stages import run_stage  # these import Ray
        from rayrec.workflows.updating import update

        logger.info("Refreshing on %s", everything.summary.one_line())
        work = partial(update, self.run, slot, everything, self.retrain, self.force)
        before = self.run.sources()
        # Recorded first, so that no published model is ever without its log.
        self.run.add_source(everything.summary.fingerprint, source)
        try:
            refreshed = run_stage("refresh", work, self.settings, everything, None)
        except InputError:
            self.run.set_sources(before)
            raise
        remove_checkpoints(self.run.folder / "scratch")
        return refreshed

    @property
    def _storage(self) -> Location:
        return Location.of(self.settings.storage)

    def _with_earlier_ties(self, data: DataConfig) -> DataConfig:
        """A single day may be too short to show that the export sorts its baskets."""
        earlier = shards_of(self.run.current_source(), self._storage)
        is_known = data.ties == "auto" and earlier is not None and earlier.summary.baskets
        return data.model_copy(update={"ties": "shuffle"}) if is_known else data

    def _current(self) -> tuple[str, Bundle]:
        folder = find_bundle(self.run.folder)
        try:
            return folder.name, Bundle.load(folder)
        except InputError as error:
            if folder.name == "best":
                raise
            if not self.force:
                raise InputError(f"{error} Use --force to replace it, starting from the tested model.") from None
            return "best", Bundle.load(self.run.folder / "best")

    def _everything(self, log: Shards, data: DataConfig, current: Bundle, preparation: Preparation) -> Shards:
        """The log, after the earlier events that it lacks."""
        first, last = period_of(log)
        known_until, timed = current.catalogue.last_time, bool(current.catalogue.shape.days)
        is_older = timed and (last < known_until or not log.summary.has_times)
        if is_older and not self.force:
            raise refusal("this log ends before the last event that it knows, or has no times")
        if timed and not is_older:
            earlier = self._earlier_shards(current)
            # A log that covers under half of the earlier one's time before its end is a window of the newest days.
            begins = period_of(earlier)[0] if earlier else known_until
            if first > begins + (known_until - begins) // 2 or first >= known_until:
                if earlier is None:
                    raise InputError("The shards of the run's earlier log are gone, so give the whole log this time.")
                return extended(earlier, log, continues=preparation.log.keeps_users_whole)
        if log.summary.events < MIN_EVENT_RATIO * current.training.events and not self.force:
            raise refusal(f"this log has {log.summary.events:,} events, against {current.training.events:,}")
        return Preparation.check(data, self._storage).shards() if preparation.leaves_out_a_filter_of(data) else log

    def _earlier_shards(self, current: Bundle) -> Shards | None:
        """From the cache, or else prepared again if the files are still as they were."""
        source, original = self.run.current_source(), self.run.config().settings.data
        shards = shards_of(source, self._storage)
        with suppress(InputError):
            shards = shards or Preparation.check(source.data if source else original, self._storage).shards()
        if shards is None or shards.summary.fingerprint != current.training.fingerprint:
            return None
        return shards.without("test") if original.test_path else shards


def shards_of(source: Source | None, storage: Location) -> Shards | None:
    folder = source and storage / SHARDS / source.shards
    return Shards.open(folder) if folder and (folder / MANIFEST).exists() else None


def sweep_shards(storage: Location) -> None:
    """Delete the cached shards that none of the storage's runs builds on, once they have long been unused."""
    runs = [Run(folder) for folder in storage.children() if not folder.info().is_file]
    sweep(storage, kept={name for run in runs for name in run.needed_shards()})


def _refuse_other_ids(log: Shards, catalogue: Catalogue) -> None:
    counts = ItemCounts()
    for _, table in log.tables():
        counts.add(events_of(table, "item"))
    items, events = counts.totals()
    if (share := events[catalogue.items.encode(items.ids) >= 0].sum() / events.sum()) < MIN_KNOWN_SHARE:
        theirs, ours = items.ids[events.argmax()].as_py(), catalogue.items.ids[catalogue.popularity.argmax()].as_py()
        raise refusal(
            f"it knows the items of {share:.0%} of this log's events. The log has ids such as {theirs!r:.60}, and the "
            f"model {ours!r:.60}; data.expressions.item can respell them"
        )
