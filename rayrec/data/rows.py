"""A shard's rows, one for each session, and the way from them to flat arrays."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.data.catalogue import Vocabulary
from rayrec.data.schema import STORED_FIELDS, Events
from rayrec.data.sessions import Sessions, offsets_of

EVENT = pa.struct(STORED_FIELDS.values())
SCHEMA = pa.schema(
    [
        ("session", pa.string()),
        ("user", pa.string()),
        ("end", pa.int64()),  # with `last_row`, a session's unique place in the order of sessions
        ("last_row", pa.int64()),
        ("events", pa.list_(EVENT)),
        ("before_login", pa.int32()),  # how many of the events came before the user was known
    ]
)


def events_of(table: pa.Table, field: str) -> pa.ChunkedArray:
    return pc.struct_field(pc.list_flatten(table["events"]), field)


def lengths_of(table: pa.Table) -> np.ndarray:
    return pc.list_value_length(table["events"]).to_numpy()


@dataclass(frozen=True)
class Rows:
    """Rows with their events laid flat and each item id held once, in a fraction of the tables' memory."""

    session_columns: pa.Table  # user, end, last_row, before_login, part and length
    events: Events  # whose items are still ids, in a dictionary array

    @classmethod
    def of(cls, tables: Iterable[tuple[int, pa.Table]]) -> "Rows":
        """From tables with the number of their part, only one of which need be in memory at a time."""
        session_columns = []
        pieces: dict[str, list] = {name: [] for name in STORED_FIELDS}
        for part, table in itertools.chain([(0, SCHEMA.empty_table())], tables):
            own = {"part": np.full(len(table), part, np.int8), "length": lengths_of(table)}
            own["before_login"] = table["before_login"].fill_null(0)  # shards of format 1 have no such column
            users = table["user"].cast(pa.large_string())  # those of a large log pass 2 GB
            session_columns.append(pa.table({"user": users, "end": table["end"], "last_row": table["last_row"]} | own))
            for name, stored in STORED_FIELDS.items():
                values = events_of(table, stored.name)
                values = values.fill_null(0) if name == "types" else values  # which format 1 lacks
                pieces[name].append(
                    values.combine_chunks().dictionary_encode() if name == "items" else values.to_numpy()
                )
        items = pa.concat_arrays(pieces.pop("items"))
        events = Events(items, **{name: np.concatenate(arrays) for name, arrays in pieces.items()})
        return cls(pa.concat_tables(session_columns), events)

    @property
    def lengths(self) -> np.ndarray:
        return self.session_columns["length"].to_numpy()

    def session_order(self, among: np.ndarray | None = None) -> np.ndarray:
        """The marked rows, or all, by their session's end. Rows that are not marked have no say in the order."""
        identities, ends = (self.session_columns[name].to_numpy() for name in ("last_row", "end"))
        rows = np.arange(len(ends)) if among is None else np.flatnonzero(among)
        rows = rows[np.argsort(identities[rows], kind="stable")]  # stable, so the parts of a session stay in order
        opens = np.flatnonzero(np.diff(identities[rows], prepend=-1))
        session_ends = np.repeat(np.maximum.reduceat(ends[rows], opens), np.diff(opens, append=len(rows)))
        return rows[np.argsort(session_ends, kind="stable")]

    def take(self, rows: np.ndarray) -> "Rows":
        lengths = self.lengths[rows]
        events = np.repeat(offsets_of(self.lengths)[rows] - offsets_of(lengths)[:-1], lengths)
        events += np.arange(len(events))
        return Rows(self.session_columns.take(rows), self.events.map(lambda values: values.take(events)))

    def sessions(self, items: Vocabulary, users: Vocabulary, reveal_target_time: bool = False) -> Sessions:
        """Neighbouring rows of one session are joined."""
        opens, offsets = (
            np.flatnonzero(np.diff(self.session_columns["last_row"].to_numpy(), prepend=-1)),
            offsets_of(self.lengths),
        )
        ids = self.events.items
        events = replace(self.events, items=items.encode(ids.dictionary)[ids.indices])
        user_indices = users.encode(self.session_columns["user"].take(opens)) + 1  # UNKNOWN becomes ANONYMOUS
        before_login = np.add.reduceat(self.session_columns["before_login"].to_numpy(), opens, dtype=np.int32)
        return Sessions(
            events,
            np.append(offsets[opens], offsets[-1]),
            user_indices,
            reveal_target_time,
            before_login if before_login.any() else None,
        )


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    """One row for each session, from tables that are in the order of their parts."""
    table = pa.concat_tables([SCHEMA.empty_table(), *tables]).combine_chunks()
    identities = table["last_row"].to_numpy()
    if len(np.unique(identities)) == len(table):
        return table
    order = np.argsort(identities, kind="stable")
    table, opens = table.take(order), np.flatnonzero(np.diff(identities[order], prepend=-1))
    offsets = offsets_of(lengths_of(table))[np.append(opens, len(table))].astype(np.int32)
    columns = {name: table[name].take(opens) for name in ("session", "user", "last_row")} | {
        "end": np.maximum.reduceat(table["end"].to_numpy(), opens),
        "events": pa.ListArray.from_arrays(offsets, pc.list_flatten(table["events"]).combine_chunks()),
        "before_login": np.add.reduceat(table["before_login"].fill_null(0).to_numpy(), opens, dtype=np.int32),
    }
    return pa.table(columns, schema=SCHEMA)
