"""A log's sessions on their way to shards, with an account of every event that is dropped."""

from collections import Counter
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.data.event_types import EventTypes
from rayrec.data.forgotten import Digests
from rayrec.data.preparation import blocks, splits
from rayrec.data.preparation.attributes import logged_attributes
from rayrec.data.preparation.blocks import TEST, TRAIN, VALID, Mark, Step
from rayrec.data.preparation.inspection import Inspected
from rayrec.data.preparation.reasons import REASONS
from rayrec.data.preparation.sessionize import sessionize
from rayrec.data.preparation.ties import Ties, shuffle_ties
from rayrec.data.reading.item_table import ItemTable
from rayrec.data.rows import events_of, lengths_of
from rayrec.data.sessions import SECOND
from rayrec.errors import InputError

BOT_FACTOR, BOT_QUANTILE, MIN_BOT_LENGTH = 20, 0.95, 100


@dataclass(frozen=True)
class Tally:
    lengths: Counter[int]  # sessions of each length
    copies: int
    even_copies: int

    @classmethod
    def of(cls, sessions: pa.Table) -> "Tally":
        lengths, counts = np.unique(lengths_of(sessions), return_counts=True)
        copies = (int(blocks.marked(sessions, mark).sum()) for mark in (Mark.COPY, Mark.EVEN_COPY))
        return cls(Counter(dict(zip(lengths.tolist(), counts.tolist(), strict=True))), *copies)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.lengths + other.lengths, self.copies + other.copies, self.even_copies + other.even_copies)

    @property
    def events(self) -> int:
        return sum(length * count for length, count in self.lengths.items())

    @property
    def is_doubled(self) -> bool:
        """Nearly every distinct event occurs an even number of times. With repeated clicks, at most half would."""
        distinct, odd = self.events - self.copies, self.events - 2 * self.even_copies
        return distinct >= 10 and odd <= distinct / 10

    @property
    def usual_limit(self) -> int:
        lengths, counts = np.array(sorted(self.lengths.items())).T
        usual = lengths[np.searchsorted(counts.cumsum(), int(BOT_QUANTILE * counts.sum()))]
        return max(BOT_FACTOR * int(usual), MIN_BOT_LENGTH)


class Cleaning:
    def __init__(
        self,
        inspected: Inspected,
        item_table: ItemTable | None,
        events_per_shard: int,
        types: EventTypes,
        forgotten: Digests,
    ) -> None:
        self.log, self.config, counts = inspected.log, inspected.log.config, inspected.counts
        self.timed = "time" in self.log.columns
        self.exact_times = counts.exact_times > counts.days.total() / 2
        self.dropped, self.events = counts.dropped.copy(), counts.rows - counts.dropped.total()
        self.block_count, self.bots, self.longest, self.shuffled = -(-counts.rows // events_per_shard), 0, 0, False
        self.types, self.type_counts = types, counts.types
        self._require_events()
        self.logged_attributes, rows = logged_attributes(self.log, inspected.rows), inspected.rows
        if self.log.attributes:
            rows = rows.map(partial(pa.Table.drop_columns, columns="attributes"))
        self.sessions = rows.grouped("key", self.block_count)
        idle = round(self.config.idle_minutes * 60 * SECOND) if self.log.cuts_when_idle else None
        self.apply(
            partial(
                sessionize,
                idle=idle,
                item_table=item_table,
                user_before_login=self.config.user_before_login,
                types=types,
            )
        )
        if forgotten.hashes:
            self.apply(partial(blocks.drop_users, forgotten=forgotten), "forgotten")

    @property
    def cuts_in_time(self) -> bool:
        by_default = self.config.split_by == "auto" and self.log.keeps_users_whole and self.timed
        return self.config.split in ("temporal", "last_days") and (by_default or self.config.split_by == "time")

    def apply(self, step: Step, reason: str = "") -> int:
        """Run a step on every block, and book the events that it drops under `reason`."""
        self.sessions = self.sessions.map(step)
        self.tally = sum(self.sessions.survey(Tally.of), Tally(Counter(), 0, 0))
        lost, self.events = self.events - self.tally.events, self.tally.events
        self.dropped += Counter({reason: lost})
        self._require_events()
        return lost

    def remove_artefacts(self, train: "Cleaning | None" = None) -> None:
        """Duplicates, bots and an export's sort order. A given test is judged as its training log was."""
        self._drop_duplicates()
        limit = self.config.max_session_length
        self.limit: int | None = (train.limit if train else self.tally.usual_limit) if limit == "auto" else limit
        if self.limit and (longest := max(self.tally.lengths)) > self.limit:
            self.longest = longest
            self.bots = sum(count for length, count in self.tally.lengths.items() if length > self.limit)
            self.apply(partial(blocks.keep_lengths, most=self.limit), "long_session")
        self.ties = reduce(add, self.sessions.survey(Ties.of))
        self.tied_share = self.ties.events / self.events
        self.are_ties_sorted = self.ties.are_sorted(self.exact_times)
        is_wanted = self.config.ties == "shuffle" or (self.config.ties == "auto" and self.are_ties_sorted)
        self.shuffled = self.ties.events > 0 and (is_wanted or bool(train and train.shuffled))
        if self.shuffled:
            self.apply(shuffle_ties)
        if self.config.collapse_repeats:
            self.apply(blocks.collapse_repeats, "repeat")

    def filter(self) -> None:
        config = self.config
        self._drop_short(config.min_session_length)
        while config.min_item_count > 1 and config.filter_on != "train" and self._drop_rare_items():
            self._drop_short(config.min_session_length)
            if config.filter_on != "core":
                break

    def split(self) -> None:
        config = self.config
        if config.split == "leave_one_out":
            self.apply(splits.leave_one_out)
        elif config.split != "none":
            find_step = splits.split_events if self.cuts_in_time else splits.split_sessions
            self.apply(find_step(self.sessions, config), "before_train_share")
        if config.min_item_count > 1 and config.filter_on == "train":
            self._drop_rare_items()

    def absorb_test(self, test: "Cleaning") -> None:
        test.apply(partial(blocks.with_part, part=TEST))
        self.sessions = self.sessions.union(test.sessions)
        self.events, self.dropped = self.events + test.events, self.dropped + test.dropped
        self.bots, self.longest = self.bots + test.bots, max(self.longest, test.longest)
        if self.log.keeps_users_whole and self.config.split_by != "sessions":
            self.sessions = self.sessions.grouped("session", self.block_count)
            self.apply(splits.continue_in_test)

    def drop_unknown_test_items(self) -> None:
        known = self.item_counts(up_to=VALID)["item"]
        self.apply(partial(blocks.keep_items, items=known, part=TEST), "unknown_test_item")
        if not self.cuts_in_time:  # where one event may continue a sequence
            self._drop_short(2)

    def item_counts(self, up_to: int = TEST) -> pa.Table:
        """Merged block by block, so that the driver holds each item once."""

        def count(block: pa.Table) -> pa.Table:
            items = events_of(block if up_to == TEST else block.filter(pc.less_equal(block["part"], up_to)), "item")
            return pa.Table.from_struct_array(pc.value_counts(items)).rename_columns(["item", "count"])

        def merge(*counts: pa.Table) -> pa.Table:
            totals = pa.concat_tables(counts).group_by("item", use_threads=False).aggregate([("count", "sum")])
            return totals.rename_columns({"count_sum": "count"})

        return reduce(merge, self.sessions.survey(count))

    def _drop_duplicates(self) -> None:
        """Under coarse times or none, a second click on an item looks like a copy of the first."""
        is_automatic = self.config.duplicates == "auto" and not self.config.test_path
        is_certain = self.exact_times or "order" in self.log.columns
        if self.tally.copies and (self.config.duplicates == "drop" or (is_automatic and is_certain)):
            self.apply(partial(blocks.drop_marked, mark=Mark.COPY), "duplicate")
        elif is_automatic and self.tally.is_doubled:
            self.apply(partial(blocks.drop_marked, mark=Mark.EVEN_COPY), "duplicate")

    def _drop_short(self, least: int) -> None:
        if min(self.tally.lengths) < least:
            self.apply(partial(blocks.keep_lengths, least=least), "short_session")

    def _drop_rare_items(self) -> int:
        """Before the split, every session still counts as training data."""
        counts = self.item_counts(up_to=TRAIN)
        common = counts.filter(pc.greater_equal(counts["count"], self.config.min_item_count))["item"]
        return self.apply(partial(blocks.keep_items, items=common, part=TRAIN), "rare_item")

    def _require_events(self) -> None:
        if not self.events:
            reasons = ", ".join(f"{count:,} for {reason}" for reason, count in self.dropped.items())
            settings = dict.fromkeys(REASONS[reason].setting for reason in self.dropped)
            raise InputError(f"No event is left after filtering: dropped {reasons}. Check {', '.join(settings)}.")
