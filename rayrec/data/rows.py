"""A shard's rows, one for each session, and the way from them to flat arrays."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.data.catalogue import Vocabulary
from rayrec.data.sessions import Events, Sessions, offsets_of

EVENT = pa.struct([("item", pa.string()), ("time", pa.int64()), ("price", pa.float32())])
SCHEMA = pa.schema(
    [
        ("session", pa.string()),
        ("user", pa.string()),
        ("end", pa.int64()),  # with `last_row`, a session's unique place in the order of sessions
        ("last_row", pa.int64()),
        ("events", pa.list_(EVENT)),
    ]
)
SESSION_ORDER = [("end", "ascending"), ("last_row", "ascending")]


def events_of(table: pa.Table, field: str) -> pa.ChunkedArray:
    return pc.struct_field(pc.list_flatten(table["events"]), field)


def lengths_of(table: pa.Table) -> np.ndarray:
    return pc.list_value_length(table["events"]).to_numpy()


@dataclass(frozen=True)
class Rows:
    """Rows with their events laid flat and each item id held once, in a fraction of the tables' memory."""

    heads: pa.Table  # user, end, last_row, part and length
    items: pa.DictionaryArray
    times: np.ndarray
    prices: np.ndarray

    @classmethod
    def of(cls, tables: Iterable[tuple[int, pa.Table]]) -> "Rows":
        """From tables with the number of their part, only one of which need be in memory at a time."""
        heads, items, times, prices = [], [], [], []
        for part, table in itertools.chain([(0, SCHEMA.empty_table())], tables):
            own = {"part": np.full(len(table), part, np.int8), "length": lengths_of(table)}
            users = table["user"].cast(pa.large_string())  # those of a large log pass 2 GB
            heads.append(pa.table({"user": users, "end": table["end"], "last_row": table["last_row"]} | own))
            items.append(events_of(table, "item").combine_chunks().dictionary_encode())
            times.append(events_of(table, "time").to_numpy())
            prices.append(events_of(table, "price").to_numpy())
        return cls(pa.concat_tables(heads), pa.concat_arrays(items), np.concatenate(times), np.concatenate(prices))

    @property
    def lengths(self) -> np.ndarray:
        return self.heads["length"].to_numpy()

    def session_order(self) -> np.ndarray:
        """The sort is stable, so the parts of one session stay in order."""
        return pc.sort_indices(self.heads, SESSION_ORDER).to_numpy()

    def take(self, rows: np.ndarray) -> "Rows":
        lengths = self.lengths[rows]
        events = np.repeat(offsets_of(self.lengths)[rows] - offsets_of(lengths)[:-1], lengths)
        events += np.arange(len(events))
        return Rows(self.heads.take(rows), self.items.take(events), self.times[events], self.prices[events])

    def sessions(self, items: Vocabulary, users: Vocabulary, reveal_target_time: bool = False) -> Sessions:
        """Neighbouring rows of one session are joined."""
        opens, offsets = (
            np.flatnonzero(np.diff(self.heads["last_row"].to_numpy(), prepend=-1)),
            offsets_of(self.lengths),
        )
        events = Events(items.encode(self.items.dictionary)[self.items.indices], self.times, self.prices)
        user_indices = users.encode(self.heads["user"].take(opens)) + 1  # UNKNOWN becomes ANONYMOUS
        return Sessions(events, np.append(offsets[opens], offsets[-1]), user_indices, reveal_target_time)
