"""The reranker's candidates and features. They come from a history and from training sessions, and nothing else."""

import numba
import numpy as np

from rayrec.data.sessions import Sessions
from rayrec.models.counts import AFTER, BEFORE, LATELY, NEXT, Neighbours, Occurrences, kernel, newest_distinct, vote

FROM_MODEL, FROM_SESSION, FROM_VOTES = 72, 32, 32
CANDIDATES = FROM_MODEL + FROM_SESSION + FROM_VOTES
VOTING_ITEMS, NEIGHBOUR_ITEMS, HISTORY, SECOND_HOP_NEIGHBOURS = 6, 10, 128, 32

# Columns before MODEL_SCORE are counts and rates, which the reranker reads on a log scale.
VOTES, FROM_LAST, FROM_SECOND, FROM_HISTORY, FROM_VOTED = 0, 1, 5, 7, 11
MODEL_SCORE, MODEL_RANK, LINKS = 13, 14, 15
CLICKS, NEWEST, IS_LAST, IS_SECOND, IS_FIRST, CAME_AFTER_LAST, CAME_BEFORE_LAST = range(16, 23)
COSINES, ITEM = 23, 27
ITEM_FEATURES = 7
SESSION = ITEM + ITEM_FEATURES
FEATURES = SESSION + 8


def item_features(sessions: Sessions, catalogue_size: int) -> np.ndarray:
    """[items, ITEM_FEATURES]: popularity, trend over three horizons, two repeat rates, and age."""
    items = sessions.events.items
    session = np.repeat(np.arange(len(sessions)), sessions.lengths)
    age = 1 - session / len(sessions)

    def total(weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(items, weights, minlength=catalogue_size)

    clicks = total()
    fades = (0.5 ** (age * halvings) for halvings in (8, 32, 128))
    trends = [np.log((total(fade) + 0.3) / (clicks * fade.mean() + 0.3)) for fade in fades]
    visits = np.bincount(np.unique((session << 32) + items) & 0xFFFFFFFF, minlength=catalogue_size)
    stays = total(np.append((items[1:] == items[:-1]) & (session[1:] == session[:-1]), False))
    oldest = np.zeros(catalogue_size)
    np.maximum.at(oldest, items, age)
    rates = [(count + 5 * count.sum() / len(items)) / (clicks + 5) for count in (clicks - visits, stays)]
    return np.stack([np.log1p(clicks), *trends, *rates, np.sqrt(oldest)], axis=1).astype(np.float32)


@kernel
def describe_candidates(
    log: Occurrences,
    neighbours: Neighbours,
    by_item: np.ndarray,
    vectors: np.ndarray,
    events: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    scores: np.ndarray,
    best: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Candidates [B, CANDIDATES], filled up with -1, and their features [B, CANDIDATES, FEATURES]."""
    shortlists = np.full((len(scores), CANDIDATES), -1, np.int64)
    features = np.zeros((len(scores), CANDIDATES, FEATURES), np.float32)
    size = scores.shape[1]
    slots = np.zeros(size, np.uint8)  # an item's place in the shortlist, from 1
    similarity, votes, voted = (
        np.zeros(len(log.offsets) - 1, np.float32),
        np.zeros(size, np.float32),
        np.empty(size, np.int32),
    )
    for row in range(len(scores)):
        history = events[max(starts[row], stops[row] - HISTORY) : stops[row]]
        recent = newest_distinct(history, FROM_SESSION)
        supported = voted[: vote(log, recent[:VOTING_ITEMS], 0.75, similarity, votes, voted)]
        count = _enlist(best[row], scores[row], shortlists[row], slots, 0)
        count = _enlist(recent.astype(np.int64), scores[row], shortlists[row], slots, count)
        count = _enlist(_most_voted(supported, votes), scores[row], shortlists[row], slots, count)
        shortlist, table = shortlists[row, :count], features[row, :count]
        if count:
            for slot, item in enumerate(shortlist):
                table[slot, VOTES] = votes[item]
                table[slot, MODEL_SCORE] = max(scores[row, item] - scores[row, shortlist[0]], -20)
                table[slot, MODEL_RANK] = 1 / np.sqrt(1 + min(slot, FROM_MODEL))
                for column in range(ITEM_FEATURES):
                    table[slot, ITEM + column] = by_item[item, column]
            _add_repeats(table, slots, history)
            _add_neighbours(table, slots, neighbours, recent[:NEIGHBOUR_ITEMS])
            _add_second_hop(table, shortlist, slots, neighbours)
            _add_cosines(table, shortlist, vectors, recent[:NEIGHBOUR_ITEMS])
            _add_session(table, history, recent, by_item)
        slots[shortlist], votes[supported] = 0, 0
    return shortlists, features


@kernel
def _enlist(items: np.ndarray, scores: np.ndarray, shortlist: np.ndarray, slots: np.ndarray, count: int) -> int:
    for item in items:
        if item >= 0 and not slots[item] and scores[item] > -np.inf:
            shortlist[count], count = item, count + 1
            slots[item] = count
    return count


@kernel
def _most_voted(items: np.ndarray, votes: np.ndarray) -> np.ndarray:
    best, values = np.full(FROM_VOTES, -1, np.int64), np.zeros(FROM_VOTES, np.float32)
    for item in items:
        place = FROM_VOTES - 1
        if votes[item] > values[place]:
            while place and votes[item] > values[place - 1]:
                best[place], values[place], place = best[place - 1], values[place - 1], place - 1
            best[place], values[place] = item, votes[item]
    return best


@kernel
def _add_repeats(table: np.ndarray, slots: np.ndarray, history: np.ndarray) -> None:
    for position, item in enumerate(history):
        if slots[item]:
            row, age = table[slots[item] - 1], len(history) - 1 - position
            row[CLICKS] = np.sqrt(row[CLICKS] ** 2 + 1)
            row[NEWEST] = 1 / np.sqrt(1 + age)
            row[IS_LAST] += age == 0
            row[IS_SECOND] += age == 1
            row[IS_FIRST] += position == 0
            if position and history[position - 1] == history[-1]:
                row[CAME_AFTER_LAST] = 1
            if age > 1 and history[position + 1] == history[-1]:
                row[CAME_BEFORE_LAST] = 1


@kernel
def _add_neighbours(table: np.ndarray, slots: np.ndarray, neighbours: Neighbours, recent: np.ndarray) -> None:
    for age, item in enumerate(recent):
        weight = 0.75**age
        for entry in range(neighbours.starts[item], neighbours.starts[item + 1]):
            slot = np.int64(slots[neighbours.items[entry]]) - 1
            if slot < 0:
                continue
            table[slot, LINKS] += 1 / len(recent)
            for kind in (NEXT, AFTER, BEFORE, LATELY):
                table[slot, (FROM_HISTORY if age else FROM_LAST) + kind] += weight * neighbours.rates[entry, kind]
            if age == 1:
                table[slot, FROM_SECOND] = neighbours.rates[entry, AFTER]
                table[slot, FROM_SECOND + 1] = neighbours.rates[entry, BEFORE]


@kernel
def _add_second_hop(table: np.ndarray, shortlist: np.ndarray, slots: np.ndarray, neighbours: Neighbours) -> None:
    """Candidates with many votes pass some on to their own strongest neighbours."""
    shares = table[:, VOTES] / (table[:, VOTES].sum() + 1e-6)
    for giver in np.flatnonzero(shares > 0.01):
        first = neighbours.starts[shortlist[giver]]
        for entry in range(first, min(neighbours.starts[shortlist[giver] + 1], first + SECOND_HOP_NEIGHBOURS)):
            slot, rates = np.int64(slots[neighbours.items[entry]]) - 1, neighbours.rates
            if slot >= 0:
                table[slot, FROM_VOTED] += shares[giver] * (rates[entry, AFTER] + rates[entry, BEFORE])
                table[slot, FROM_VOTED + 1] += shares[giver] * rates[entry, LATELY]


@kernel
def _add_cosines(table: np.ndarray, shortlist: np.ndarray, vectors: np.ndarray, recent: np.ndarray) -> None:
    """Similarity to the last item and to the one before it, then the mean and the highest over the recent items."""
    for slot, item in enumerate(shortlist):
        for age, other in enumerate(recent):
            cosine = _dot(vectors[item], vectors[other])
            if age < 2:
                table[slot, COSINES + age] = cosine
            table[slot, COSINES + 2] += cosine / len(recent)
            if other != item:
                table[slot, COSINES + 3] = max(table[slot, COSINES + 3], cosine)


@kernel
def _add_session(table: np.ndarray, history: np.ndarray, recent: np.ndarray, by_item: np.ndarray) -> None:
    last, stayed = by_item[recent[0]], np.count_nonzero(history[1:] == history[:-1])
    spread, most_votes = np.exp(table[:, MODEL_SCORE]).sum(), table[:, VOTES].max()
    shared = np.array(
        [
            np.log(len(history)),
            len(recent) / min(len(history), FROM_SESSION),
            stayed / len(history),
            last[0],
            last[4],
            last[5],
            np.log(spread),
            np.log(most_votes + 0.01),
        ]
    )
    for slot in range(len(table)):
        for column in range(len(shared)):
            table[slot, SESSION + column] = shared[column]


@numba.njit(cache=True, fastmath=True)
def _dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    total = np.float32(0)
    for index in range(len(left)):
        total += left[index] * right[index]
    return total
