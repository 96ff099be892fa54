"""The reranker's candidates and features. They come from a history and from training sessions, and nothing else."""

import numpy as np

from rayrec.data.sessions import Sessions
from rayrec.kernel import kernel
from rayrec.models.counts import AFTER, BEFORE, NEXT, RECENCY_WEIGHTED, Neighbours, Occurrences, newest_distinct, vote

FROM_MODEL, FROM_SESSION, FROM_VOTES = 72, 32, 32
CANDIDATES = FROM_MODEL + FROM_SESSION + FROM_VOTES
VOTING_ITEMS, NEIGHBOUR_ITEMS, HISTORY = 6, 10, 128
FADE = 0.75  # an item's weight against the next newer one's
UNIT = 127  # the length of a vector that is kept in bytes
OWN, COMPANY = 0, 1
POPULARITY, REPEAT_RATE, STAY_RATE = 0, 4, 5  # among an item's features

# Columns before MODEL_SCORE are counts and rates, which the reranker reads on a log scale.
VOTES, FROM_LAST, FROM_SECOND, FROM_HISTORY = 0, 1, 5, 7
MODEL_SCORE, MODEL_RANK, LINKS = 11, 12, 13
CLICKS, NEWEST, IS_LAST, IS_SECOND, IS_FIRST, CAME_AFTER_LAST, CAME_BEFORE_LAST = range(14, 21)
OWN_COSINES, COMPANY_COSINES, ITEM = 21, 24, 27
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
def item_directions(neighbours: Neighbours, vectors: np.ndarray) -> np.ndarray:
    """[items, 2, d]: the model's vector of each item, and the steadier mean of its neighbours' vectors."""
    directions = np.zeros((len(vectors), 2, vectors.shape[1]), np.int8)
    for item, own in enumerate(vectors):
        company = np.zeros_like(own)
        for entry in range(neighbours.starts[item], neighbours.starts[item + 1]):
            rates = neighbours.rates[entry]
            _add_scaled(company, vectors[neighbours.items[entry]], rates[AFTER] + rates[BEFORE])
        directions[item, OWN], directions[item, COMPANY] = _in_bytes(own), _in_bytes(company)
    return directions


@kernel
def describe_candidates(
    log: Occurrences,
    neighbours: Neighbours,
    by_item: np.ndarray,
    directions: np.ndarray,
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
        supported = voted[: vote(log, recent[:VOTING_ITEMS], FADE, similarity, votes, voted)]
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
            _add_own_cosines(table, shortlist, directions, recent[:NEIGHBOUR_ITEMS])
            _add_company_cosines(table, shortlist, directions, recent[:NEIGHBOUR_ITEMS])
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
        weight = FADE**age
        for entry in range(neighbours.starts[item], neighbours.starts[item + 1]):
            slot = np.int64(slots[neighbours.items[entry]]) - 1
            if slot < 0:
                continue
            table[slot, LINKS] += 1 / len(recent)
            for kind in (NEXT, AFTER, BEFORE, RECENCY_WEIGHTED):
                table[slot, (FROM_HISTORY if age else FROM_LAST) + kind] += weight * neighbours.rates[entry, kind]
            if age == 1:
                table[slot, FROM_SECOND] = neighbours.rates[entry, AFTER]
                table[slot, FROM_SECOND + 1] = neighbours.rates[entry, BEFORE]


@kernel
def _add_own_cosines(table: np.ndarray, shortlist: np.ndarray, directions: np.ndarray, recent: np.ndarray) -> None:
    """Similarity to the last item, then the mean and the highest over the recent items."""
    for slot, item in enumerate(shortlist):
        for age, other in enumerate(recent):
            cosine = _cosine(directions[item, OWN], directions[other, OWN])
            if age == 0:
                table[slot, OWN_COSINES] = cosine
            table[slot, OWN_COSINES + 1] += cosine / len(recent)
            if other != item:
                table[slot, OWN_COSINES + 2] = max(table[slot, OWN_COSINES + 2], cosine)


@kernel
def _add_company_cosines(table: np.ndarray, shortlist: np.ndarray, directions: np.ndarray, recent: np.ndarray) -> None:
    """Similarity to the last item's company and the recent items', then to the voted items themselves."""
    history, voted = np.zeros((2, directions.shape[2]), np.float32)
    for age, item in enumerate(recent):
        _add_scaled(history, directions[item, COMPANY], FADE**age)
    for slot, item in enumerate(shortlist):
        _add_scaled(voted, directions[item, OWN], table[slot, VOTES])
    last, history_bytes, voted_bytes = directions[recent[0], COMPANY], _in_bytes(history), _in_bytes(voted)
    for slot, item in enumerate(shortlist):
        table[slot, COMPANY_COSINES] = _cosine(directions[item, COMPANY], last)
        table[slot, COMPANY_COSINES + 1] = _cosine(directions[item, COMPANY], history_bytes)
        table[slot, COMPANY_COSINES + 2] = _cosine(directions[item, OWN], voted_bytes)


@kernel
def _add_session(table: np.ndarray, history: np.ndarray, recent: np.ndarray, by_item: np.ndarray) -> None:
    last, stayed = by_item[recent[0]], np.count_nonzero(history[1:] == history[:-1])
    spread, most_votes = np.exp(table[:, MODEL_SCORE]).sum(), table[:, VOTES].max()
    shared = np.array(
        [
            np.log(len(history)),
            len(recent) / min(len(history), FROM_SESSION),
            stayed / len(history),
            last[POPULARITY],
            last[REPEAT_RATE],
            last[STAY_RATE],
            np.log(spread),
            np.log(most_votes + 0.01),
        ]
    )
    for slot in range(len(table)):
        for column in range(len(shared)):
            table[slot, SESSION + column] = shared[column]


@kernel
def _add_scaled(total: np.ndarray, vector: np.ndarray, weight: float) -> None:
    for index in range(len(total)):
        total[index] += np.float32(weight) * np.float32(vector[index])


@kernel
def _in_bytes(vector: np.ndarray) -> np.ndarray:
    return np.rint(vector * np.float32(UNIT / (np.sqrt((vector * vector).sum()) + 1e-9))).astype(np.int8)


@kernel
def _cosine(left: np.ndarray, right: np.ndarray) -> float:
    total = np.int32(0)
    for index in range(len(left)):
        total = np.int32(total + np.int32(left[index]) * np.int32(right[index]))
    return total / UNIT**2
