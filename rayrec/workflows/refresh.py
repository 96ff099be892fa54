"""Bringing a run's current model up to date with a whole log, a file of just the new days, or the logged events."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow.compute as pc

from rayrec.artifacts.bundle import MANIFEST, Bundle, Training, find_bundle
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
from rayrec.workflows import logged_events
from rayrec.workflows.inherited import settings_for

if TYPE_CHECKING:
    from rayrec.workflows.updating import Refreshed

logger = logging.getLogger(__name__)
MIN_EVENT_RATIO = 0.5  # of a whole log, against the one that the current model learned from
MIN_KNOWN_SHARE = 0.1  # of a log's events
KEPT_BY_SHARDS = ("target_events", "event_weights", "item_attributes")  # settings that a window cannot change
STAGES = {"rerank", "retrieval"}  # settings that change a model which has no new event to learn
SHARDS_ARE_GONE = "The shards of the run's earlier log are gone, so give the whole log this time."


@dataclass(frozen=True)
class WholeLog:
    """All the events that the next model is to know."""

    shards: Shards
    source: Source
    first_added: int | None = None  # of the events that a window added, which may be older than the model's last


@dataclass(frozen=True)
class Refresh:
    run: Run
    settings: Settings
    retrain: bool = False
    force: bool = False
    from_events: bool = False

    @classmethod
    def check(cls, target: str, values: Mapping[str, Any], retrain: bool, force: bool, from_events: bool) -> "Refresh":
        find_bundle(target)
        run = Run(Location.of(target))
        if not (run.folder / "best" / MANIFEST).exists():
            raise InputError(f"{run.folder} is a bundle. Name its run, which knows how to read the log.")
        settings = settings_for(values, target)
        if settings.model or settings.train:
            raise InputError("refresh keeps the winning settings. To change model.* or train.*, use train or tune.")
        if from_events and "data.path" in values:
            raise InputError("A refresh learns from a log or from the logged events. For both, refresh twice.")
        return cls(run, settings, retrain, force, from_events)

    def finish(self) -> "Refreshed | None":
        """None if the current model has already learned this log."""
        # The papers' rule for test sets would drop the very items that a refresh is for.
        data = self.settings.data.model_copy(update={"known_items_only": False, "test_path": None})
        files = None if self.from_events else Preparation.check_whole(self._with_earlier_ties(data), self._storage)
        with ray_session(), self.run.exclusive():
            require_shared(self.run.folder)
            slot, catalogue, training = self._current()
            if files is None:
                log = self._with_logged_events(data, catalogue, training)
            else:
                log = self._whole_log(self._shards(files, catalogue), data, files, catalogue, training)
            is_learned = log.shards.summary.fingerprint == training.fingerprint and not self.run.is_as_tested(slot)
            changes_a_stage = self.settings.model_dump(include=STAGES) != self._former_stages
            if is_learned and not (self.retrain or self.force or changes_a_stage):
                return None
            refreshed = self.learn(slot, log)
        sweep_shards(self._storage)
        return refreshed

    def learn(self, slot: str, log: WholeLog) -> "Refreshed":
        """Make `live/` from the bundle in `slot`. The run must be locked."""
        from rayrec.training.checkpoints import remove_checkpoints
        from rayrec.tune.stages import run_stage  # which imports Ray
        from rayrec.workflows.updating import update

        logger.info("Refreshing on %s", log.shards.summary.one_line())
        work = partial(update, self.run, slot, log.shards, log.first_added, self.retrain, self.force)
        before = self.run.sources()
        self._record(log, self._former_stages)  # first, so that no model is without its log
        try:
            refreshed = run_stage("refresh", work, self.settings, log.shards, None)
        except InputError:
            self.run.set_sources(before)
            raise
        self._record(log, self.settings.model_dump(include=STAGES))
        remove_checkpoints(self.run.folder / "scratch")
        return refreshed

    def _record(self, log: WholeLog, stages: dict[str, Any]) -> None:
        self.run.add_source(log.shards.summary.fingerprint, log.source.model_copy(update={"stages": stages}))

    @property
    def _storage(self) -> Location:
        return Location.of(self.settings.storage)

    @property
    def _former_stages(self) -> dict[str, Any]:
        return settings_for({}, self.run.folder).model_dump(include=STAGES)

    def _with_earlier_ties(self, data: DataConfig) -> DataConfig:
        """A single day may be too short to show that the export sorts its baskets."""
        earlier = cached_log(self.run.current_source(), self._storage)
        is_known = data.ties == "auto" and earlier is not None and earlier.shards.summary.baskets
        return data.model_copy(update={"ties": "shuffle"}) if is_known else data

    def _current(self) -> tuple[str, Catalogue, Training]:
        folder = find_bundle(self.run.folder)
        try:
            bundle = Bundle.load(folder)
        except InputError as error:
            if folder.name == "best":
                raise
            if not self.force:
                raise InputError(f"{error} Use --force to replace it, starting from the tested model.") from None
            bundle = Bundle.load(folder := self.run.folder / "best")
        return folder.name, bundle.catalogue, bundle.training

    def _shards(self, preparation: Preparation, catalogue: Catalogue) -> Shards:
        shards = preparation.shards()
        if not self.force:
            _refuse_other_ids(shards, catalogue)
        return shards

    def _with_logged_events(self, data: DataConfig, catalogue: Catalogue, training: Training) -> WholeLog:
        """The earlier log and the events after it. Its files stay the run's, for a later refresh from an export."""
        if not catalogue.shape.days:
            raise InputError("The run's log has no times, so there is no telling which events are new to it.")
        earlier = cached_log(self.run.current_source(), self._storage) or self._prepared_again(training)
        if earlier is None:
            raise InputError(SHARDS_ARE_GONE)
        has_no_sessions = data.sessions == "auto" and "session" not in earlier.shards.summary.columns
        has_users_whole = data.sessions == "user" or (has_no_sessions and data.split == "leave_one_out")
        if (events := logged_events.events_after(self.run, catalogue, has_users_whole)) is None:
            return earlier
        with logged_events.prepared(events, data, has_users_whole, self._storage) as preparation:
            source = earlier.source.model_copy(update={"data": data})  # which may name another item table
            return _with_window(earlier, self._shards(preparation, catalogue), source, has_users_whole)

    def _whole_log(
        self, given: Shards, data: DataConfig, preparation: Preparation, catalogue: Catalogue, training: Training
    ) -> WholeLog:
        """The given log, or the earlier one with it if it is only a window of the newest days."""
        source = Source(data=data, files_fingerprint=given.summary.fingerprint, shards=given.folder.name)
        earlier, (first, last) = cached_log(self.run.current_source(), self._storage), period_of(given)
        if earlier and earlier.source.files_fingerprint == source.files_fingerprint:
            return earlier
        if catalogue.shape.days and (last < catalogue.last_time or not given.summary.has_times):
            if not self.force:
                raise refusal("this log ends before the last event that it knows, or has no times")
        elif catalogue.shape.days:
            earlier = earlier or self._prepared_again(training)
            if _is_window(first, earlier, catalogue.last_time):
                return _with_window(earlier, given, source, continues=preparation.log.keeps_users_whole)
        if given.summary.events < MIN_EVENT_RATIO * training.events and not self.force:
            raise refusal(f"this log has {given.summary.events:,} events, against {training.events:,}")
        shards = Preparation.check(data, self._storage).shards() if preparation.leaves_out_a_filter_of(data) else given
        return WholeLog(shards, source.model_copy(update={"shards": shards.folder.name}))

    def _prepared_again(self, training: Training) -> WholeLog | None:
        """The earlier log from its files, if they are still there and still all of it."""
        source = self.run.current_source()
        data = source.data if source else self.run.config().settings.data
        try:
            shards = Preparation.check(data, self._storage).shards()
        except InputError:
            return None
        source = Source(data=data, files_fingerprint=shards.summary.fingerprint, shards=shards.folder.name)
        return cached_log(source, self._storage) if source.files_fingerprint == training.fingerprint else None


def cached_log(source: Source | None, storage: Location) -> WholeLog | None:
    """A source's shards, if the cache still has them, without any test that the user gave."""
    if source is None or not (storage / SHARDS / source.shards / MANIFEST).exists():
        return None
    shards = Shards.open(storage / SHARDS / source.shards)
    return WholeLog(shards.without("test") if source.data.test_path else shards, source)


def _is_window(first: int, earlier: WholeLog | None, known_until: int) -> bool:
    """Whether a log that begins at `first` covers under half of the earlier one's time."""
    return first >= known_until or (earlier is not None and first > (period_of(earlier.shards)[0] + known_until) // 2)


def _with_window(earlier: WholeLog | None, window: Shards, source: Source, continues: bool) -> WholeLog:
    if earlier is None:
        raise InputError(SHARDS_ARE_GONE)
    for key in KEPT_BY_SHARDS:
        if getattr(source.data, key) != getattr(earlier.source.data, key):
            raise InputError(f"To change data.{key}, refresh with the whole log.")
    if (both := extended(earlier.shards, window, continues)) is None:
        return earlier
    shards, first_added = both
    return WholeLog(shards, source.model_copy(update={"shards": shards.folder.name}), first_added)


def sweep_shards(storage: Location) -> None:
    """Delete the cached shards that none of the storage's runs builds on, once they have long been unused."""
    runs = [Run(folder) for folder in storage.children() if not folder.info().is_file]
    sweep(storage, kept={name for run in runs for name in run.needed_shards()})


def _refuse_other_ids(log: Shards, catalogue: Catalogue) -> None:
    counts = ItemCounts()
    for _, table in log.tables():
        counts.add(events_of(table, "item"))
    items, events = counts.totals()
    # Exactly, although a request may leave out an id's `.0`: one log must not hold both spellings.
    is_known = pc.is_in(items.ids, catalogue.items.ids).to_numpy(zero_copy_only=False)
    if (share := events[is_known].sum() / events.sum()) < MIN_KNOWN_SHARE:
        theirs, ours = items.ids[events.argmax()].as_py(), catalogue.items.ids[catalogue.popularity.argmax()].as_py()
        raise refusal(
            f"it knows the items of {share:.0%} of this log's events. The log has ids such as {theirs!r:.60}, and the "
            f"model {ours!r:.60}; data.expressions.item can respell them"
        )
