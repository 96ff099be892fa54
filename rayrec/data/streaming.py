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
    summary, counts, targets = shards.summary, ItemCounts(), 0
    newest_share = MAX_SAMPLED_EVENTS / summary.events
    asked_share = 2 * config.max_valid_queries / max(summary.queries[held_out], 1) if held_out else 0

    def sampled_tables() -> Iterator[tuple[int, pa.Table]]:
        nonlocal targets
        for block in shards.blocks():
            learned, tables = learned_rows(block, held_out), list(block.tables(PARTS[: number_of(held_out) + 1]))
            counts.add(events_of(learned, "item"))
            targets += int(lengths_of(learned).sum()) - len(learned)
            by_end = learned["last_row"].to_numpy()[np.argsort(-learned["end"].to_numpy(), kind="stable")]
            chosen = [by_end[: int(np.ceil(len(by_end) * newest_share))]]
            for part, table in tables:
                if part == number_of(held_out):
                    chosen.append(
                        table["last_row"].to_numpy()[np.random.default_rng(0).random(len(table)) < asked_share]
                    )
            for part, table in tables:
                yield part, table.filter(np.isin(table["last_row"].to_numpy(), np.concatenate(chosen)))

    rows = Rows.of(sampled_tables())
    items, popularity = counts.totals()
    fold = shards.fold_of(rows, held_out, config.reveal_target_time, items)
    catalogue = replace(fold.catalogue, popularity=popularity)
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
