"""From a block of typed rows to sessions."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.data.event_types import UNTYPED, EventTypes
from rayrec.data.preparation.blocks import BLOCK_EVENT, BLOCK_SCHEMA, Mark, codes, mix
from rayrec.data.reading.item_table import ItemTable


def sessionize(
    rows: pa.Table, idle: int | None, item_table: ItemTable | None, user_before_login: bool, types: EventTypes = UNTYPED
) -> pa.Table:
    """One row per session from all the events of some keys. A pause longer than `idle` starts a new session."""
    rows = rows.filter(pc.is_null(rows["dropped"])) if rows["dropped"].null_count < len(rows) else rows
    if not len(rows):
        return BLOCK_SCHEMA.empty_table()
    keys, users = codes(rows["key"]), codes(rows["user"])
    row, order = rows["row"].to_numpy(), rows["order"].fill_null(0).to_numpy()
    timed = not rows["time"].null_count
    times = rows["time"].to_numpy() if timed else np.zeros_like(row)
    keys = keys << 32 | _owners(keys, users, times, idle) + 1
    by = pa.table({"key": keys, "time": times, "order": order, "row": row})
    ordered = pc.sort_indices(by, [(name, "ascending") for name in by.column_names]).to_numpy()
    keys, users, row, order, times = (values[ordered] for values in (keys, users, row, order, times))

    new_key, pauses = np.diff(keys, prepend=-1) != 0, np.diff(times, prepend=0)
    opens = new_key | (pauses > idle) if idle else new_key
    firsts = np.flatnonzero(opens)
    names = rows["key"].take(ordered[firsts]).combine_chunks()
    if idle:
        numbers = np.arange(len(firsts))
        numbers -= np.maximum.accumulate(numbers * new_key[firsts]) - 1
        names = pc.binary_join_element_wise(names, pa.array(numbers).cast(pa.string()), "#")
    owners = np.maximum.reduceat(users, firsts)

    items, prices = rows["item"].take(ordered).combine_chunks(), rows["price"].take(ordered).combine_chunks()
    is_tied = ~opens & (pauses == 0) & (np.diff(order, prepend=0) == 0)
    occurrences = _occurrences(is_tied, items, prices, rows["detail"].to_numpy()[ordered])
    marks = {Mark.TIED: is_tied, Mark.COPY: occurrences > 0, Mark.EVEN_COPY: occurrences % 2 == 1}
    if not user_before_login and owners.max() >= 0:
        marks[Mark.BEFORE_LOGIN] = _before_login(users >= 0, firsts, owners >= 0)
    packed = sum(holds * np.uint8(mark) for mark, holds in marks.items())
    if item_table is not None:
        prices = pc.coalesce(prices, item_table.prices_of(items))
    times = times if timed else row
    places = np.full(len(rows), types.usual, np.int8)
    if types.names and "event" in rows.column_names:
        places = pc.index_in(rows["event"], pa.array(types.names)).fill_null(types.usual).to_numpy().astype(np.int8)
    fields = [items, pa.array(times), prices, pa.array(places[ordered]), pa.array(packed)]
    events = pa.StructArray.from_arrays(fields, fields=list(BLOCK_EVENT))
    columns = [
        names,
        pc.unique(rows["user"]).drop_null().take(pa.array(owners, mask=owners < 0)),
        np.maximum.reduceat(times, firsts),
        np.maximum.reduceat(row, firsts),
        row[firsts],
        pa.ListArray.from_arrays(np.append(firsts, len(rows)).astype(np.int32), events),
        np.zeros(len(firsts), dtype=np.int8),
    ]
    return pa.table(columns, schema=BLOCK_SCHEMA)


def _owners(keys: np.ndarray, users: np.ndarray, times: np.ndarray, idle: int | None) -> np.ndarray:
    """Each event's user. Someone who logs in mid-session keeps it whole; a session id that users share is split."""
    owners = _sole_users(keys, users)
    if idle and (owners < users).any():  # a device that is shared may still have one user in each visit
        ordered, visits = np.lexsort((times, keys)), np.empty_like(keys)
        opens = (np.diff(keys[ordered], prepend=-1) != 0) | (np.diff(times[ordered], prepend=0) > idle)
        visits[ordered] = opens.cumsum()
        owners = np.maximum(owners, _sole_users(visits, users))
    return np.maximum(owners, users)


def _sole_users(groups: np.ndarray, users: np.ndarray) -> np.ndarray:
    """For each event, the only user in its group, or -1."""
    highest, lowest = np.full(groups.max() + 1, -1), np.full(groups.max() + 1, len(users))
    np.maximum.at(highest, groups, users)
    np.minimum.at(lowest, groups[users >= 0], users[users >= 0])
    return np.where(highest == lowest, highest, -1)[groups]


def _before_login(names_user: np.ndarray, firsts: np.ndarray, has_user: np.ndarray) -> np.ndarray:
    lengths, named_so_far = np.diff(firsts, append=len(names_user)), np.cumsum(names_user)
    named_before_session = named_so_far[firsts] - names_user[firsts]
    return (named_so_far == np.repeat(named_before_session, lengths)) & np.repeat(has_user, lengths)


def _occurrences(is_tied: np.ndarray, items: pa.Array, prices: pa.Array, details: np.ndarray) -> np.ndarray:
    """For each event, how many earlier ones of its moment are the same in every way."""
    shared = np.flatnonzero(is_tied | np.append(is_tied[1:], False))
    hashes = np.cumsum(~is_tied[shared], dtype=np.uint64)
    paid = prices.take(shared).fill_null(-1).to_numpy().view(np.uint32)
    for values in (codes(items.take(shared)), paid, details[shared]):
        hashes = mix(hashes, values)
    repeated = pd.Series(hashes).loc[lambda values: values.duplicated(keep=False)]
    occurrences = np.zeros(len(items), dtype=np.int32)
    occurrences[shared[repeated.index]] = repeated.groupby(repeated).cumcount()
    return occurrences
