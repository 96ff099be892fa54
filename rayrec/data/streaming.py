"""Reading shards one block at a time, for a log that is too large to hold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.config.evaluation import EvalConfig
from rayrec.data.catalogue import Catalogue, Vocabulary
from rayrec.data.rows import Rows, events_of, joined, lengths_of
from rayrec.data.sessions import Sessions
from rayrec.data.shards import PARTS, Fold, Part, Shards, number_of

MAX_SAMPLED_EVENTS = 5_000_000
END_SAMPLE = 100_000  # events from which the time that the sample begins at is estimated


@dataclass(frozen=True)
class SampledFold(Fold):
    """Its catalogue is the whole log's. `train` has only the newest sessions, and `held_out` a sample."""

    targets: int  # in all the sessions to learn from


def learned_rows(block: Shards, held_out: Part | None) -> pa.Table:
    """One row for each session, with its events before `held_out`."""
    rows = joined(table for _, table in block.tables(PARTS[: number_of(held_out)]))
    return rows.filter(lengths_of(rows) >= block.summary.min_training_length)


def sessions_in(rows: pa.Table, catalogue: Catalogue, reveal_target_time: bool) -> Sessions:
    return Rows.of([(0, rows)]).sessions(catalogue.items, catalogue.users, reveal_target_time)


def sampled_fold(shards: Shards, held_out: Part | None, config: EvalConfig) -> SampledFold:
    """What `Shards.fold` gives, in bounded memory. For a small log it holds the same."""
    summary, counts, targets, ends = shards.summary, ItemCounts(), 0, []
    for block in shards.blocks():
        learned = learned_rows(block, held_out)
        counts.add(events_of(learned, "item"))
        targets += int(lengths_of(learned).sum()) - len(learned)
        ends.append(
            np.repeat(learned["end"].to_numpy(), lengths_of(learned))[:: summary.events // END_SAMPLE + 1].copy()
        )
    items, popularity = counts.totals()
    newest_from = np.quantile(np.concatenate(ends), max(1 - MAX_SAMPLED_EVENTS / popularity.sum(), 0), method="lower")
    asked_share = 2 * config.max_valid_queries / max(summary.queries[held_out], 1) if held_out else 0
    is_whole = popularity.sum() <= MAX_SAMPLED_EVENTS

    def sampled_tables(block: Shards) -> Iterator[tuple[int, pa.Table]]:
        """The newest sessions and some held-out ones, each with all its rows."""
        tables, chosen = list(block.tables(PARTS[: number_of(held_out) + 1])), []
        for part, table in tables:
            if part == number_of(held_out):
                is_chosen = np.random.default_rng(0).random(len(table)) < asked_share
            else:
                is_chosen = (table["end"].to_numpy() >= newest_from) | is_whole
            chosen.append(table["last_row"].to_numpy()[is_chosen])
        for part, table in tables:
            yield part, table.filter(np.isin(table["last_row"].to_numpy(), np.concatenate(chosen)))

    rows = Rows.of(table for block in shards.blocks() for table in sampled_tables(block))
    fold = shards.fold_of(rows, held_out, config.reveal_target_time, items)
    catalogue = replace(fold.catalogue, popularity=np.pad(popularity, (0, len(fold.catalogue.items) - len(items))))
    return SampledFold(catalogue, fold.train, fold.held_out.at_most(config.max_valid_queries), targets)


class ItemCounts:
    """Events by item, in memory that grows with the catalogue alone."""

    def __init__(self) -> None:
        self.items, self.counts = Vocabulary(pa.array([], pa.large_string())), np.zeros(0, np.int64)

    def add(self, items: pa.ChunkedArray) -> None:
        ids, counts = pc.value_counts(items).flatten()
        indices = self.items.encode(ids)
        self.counts[indices[indices >= 0]] += counts.to_numpy()[indices >= 0]
        self.items = Vocabulary(pa.concat_arrays([self.items.ids, ids.filter(indices < 0).cast(pa.large_string())]))
        self.counts = np.append(self.counts, counts.to_numpy()[indices < 0])

    def totals(self) -> tuple[Vocabulary, np.ndarray]:
        return self.items, self.counts
