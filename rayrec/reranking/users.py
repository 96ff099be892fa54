"""What a user's earlier sessions say of a candidate."""

import numpy as np

from rayrec.data.catalogue import trending_counts
from rayrec.data.sessions import DAY, Sessions
from rayrec.data.visits import Visits
from rayrec.kernel import kernel, scratch
from rayrec.reranking.statistics import OWN, add_scaled, cosine, in_bytes

FAST_DAYS, SLOW_DAYS = 14, 90  # in which a count halves
TASTE_EVENTS = 64
OF_CANDIDATE = ("visits", "share", "fast", "slow", "days_ago", "due", "in_last", "recency", "together", "type", "taste")
OF_USER = ("visits", "days_ago", "due", "repeat_share", "session_share", "visit_size")
USER_FEATURES = (*(f"own_{name}" for name in OF_CANDIDATE), *(f"user_{name}" for name in OF_USER))
LOYALTY_FEATURES = ("trending", "rebuy_rate")


def loyalty_statistics(sessions: Sessions, visits: Visits, items: int) -> np.ndarray:
    """[items, 2]: the log of the trending count, and how often a user who had the item came back to it."""
    owners = np.repeat(np.arange(len(visits.firsts) - 1), np.diff(visits.firsts))
    pairs = (owners << 32) + visits.items
    order = np.argsort(pairs, kind="stable")
    is_new_pair = np.diff(pairs[order], prepend=-1) != 0
    is_new_visit = is_new_pair | (np.diff(visits.ends[order], prepend=0) != 0)
    had, again = (
        np.bincount(visits.items[order], marked, items) for marked in (is_new_visit, is_new_visit & ~is_new_pair)
    )
    rates = (again + 5 * again.sum() / max(had.sum(), 1)) / (had + 5)
    return np.stack([np.log(trending_counts(sessions.events, items) + 0.1), rates], axis=1).astype(np.float32)


def own_items(visits: Visits, ranges: np.ndarray, count: int, catalogue_size: int) -> np.ndarray:
    """[B, count]: each user's items by their events, of which older ones count less; filled up with -1."""
    return _own_items(visits, ranges, count, scratch("sums", catalogue_size, np.float32))


@kernel
def _own_items(visits: Visits, ranges: np.ndarray, count: int, sums: np.ndarray) -> np.ndarray:
    best = np.full((len(ranges), count), -1, np.int64)
    for row, (start, stop) in enumerate(ranges):
        found, distinct, weight = np.empty(stop - start, np.int64), 0, 1.0
        for event in range(stop - 1, start - 1, -1):
            item = visits.items[event]
            if event + 1 < stop and visits.ends[event] != visits.ends[event + 1]:
                weight = max(0.5 ** ((visits.ends[stop - 1] - visits.ends[event]) / (SLOW_DAYS * DAY)), 1e-9)
            if sums[item] == 0:
                found[distinct], distinct = item, distinct + 1
            sums[item] += weight
        found = found[:distinct]
        chosen = found[np.argsort(-sums[found], kind="mergesort")[:count]]
        best[row, : len(chosen)], sums[found] = chosen, 0
    return best


@kernel
def user_features(
    offsets: np.ndarray,
    items: np.ndarray,
    recents: np.ndarray,
    ranges: np.ndarray,
    now: np.ndarray,
    known_until: int,
    visits: Visits,
    type_rates: np.ndarray,
    directions: np.ndarray,
    places: np.ndarray,
    marks: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """[USER_FEATURES, M]; zeros for a stranger. `type_rates` is [B, types].

    Counts fade only until `known_until`, since the user may have come again after it.
    """
    table = np.zeros((len(USER_FEATURES), len(items)), np.float32)
    count, share, fast, slow, days_ago, due, in_last, recency, together, newest_type, taste = table[: len(OF_CANDIDATE)]
    in_session, in_earlier = marks
    newest, oldest = np.zeros(len(items), np.int64), np.zeros(len(items), np.int64)
    for query, (start, stop) in enumerate(ranges):
        if start == stop:
            continue
        first, last, recent = offsets[query], offsets[query + 1], recents[query][recents[query] >= 0]
        places[items[first:last]], in_session[recent] = np.arange(first, last) + 1, True
        moment, sessions, repeats, end = min(now[query], known_until), 0, 0, stop
        while end > start:
            time = visits.ends[end - 1]
            begin, days, overlap = start + np.searchsorted(visits.ends[start:end], time), (moment - time) / DAY, 0
            for item in visits.items[begin:end]:
                overlap += int(in_session[item])
                repeats += int(in_earlier[item])
                in_earlier[item] = True
            fast_weight, slow_weight = 0.5 ** (days / FAST_DAYS), 0.5 ** (days / SLOW_DAYS)
            for event in range(end - 1, begin - 1, -1):
                place = places[visits.items[event]] - 1
                if place < 0 or (count[place] and oldest[place] == time):
                    continue
                if not count[place]:
                    newest[place], days_ago[place], in_last[place] = time, np.log1p(days), sessions == 0
                    recency[place], newest_type[place] = (stop - event) ** -0.5, type_rates[query, visits.types[event]]
                count[place] += 1
                fast[place] += fast_weight
                slow[place] += slow_weight
                together[place] += overlap / np.sqrt((end - begin) * len(recent))
                oldest[place] = time
            sessions, end = sessions + 1, begin

        usual_gap = (visits.ends[stop - 1] - visits.ends[start]) / (sessions - 1) if sessions > 1 else SLOW_DAYS * DAY
        total = np.zeros(directions.shape[2], np.float32)
        for item in visits.items[max(start, stop - TASTE_EVENTS) : stop]:
            add_scaled(total, directions[item, OWN], 1)
        direction = in_bytes(total)
        for place in range(first, last):
            taste[place] = cosine(directions[items[place], OWN], direction)
            if count[place]:
                gap = (newest[place] - oldest[place]) / (count[place] - 1) if count[place] > 1 else usual_gap * sessions
                due[place], share[place] = _due(now[query] - newest[place], gap), count[place] / sessions
                for counts in (count, fast, slow, together):
                    counts[place] = np.log1p(counts[place])
        of_user = (
            np.log1p(sessions),
            np.log1p((moment - visits.ends[stop - 1]) / DAY),
            _due(now[query] - visits.ends[stop - 1], usual_gap),
            repeats / (stop - start),
            in_earlier[recent].sum() / len(recent),
            np.log((stop - start) / sessions),
        )
        for index, value in enumerate(of_user):
            table[len(OF_CANDIDATE) + index, first:last] = value
        places[items[first:last]], in_session[recent], in_earlier[visits.items[start:stop]] = 0, False, False
    return table


@kernel
def _due(waited: float, usual_gap: float) -> float:
    """Rises from 0, through a half when the usual time has passed, towards 1."""
    return waited / (waited + usual_gap)
