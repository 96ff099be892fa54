"""The reranker's features. Each function gives, for a few named features, one value per candidate.

A bundle lists the names that its reranker reads, so features can be added, but a name's meaning never changes.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from rayrec.data.event_types import MAX_TYPES
from rayrec.kernel import kernel, scratch
from rayrec.models.base import Model
from rayrec.models.counts import AFTER, BEFORE, Neighbours
from rayrec.reranking.events import TYPE_FEATURES, type_features
from rayrec.reranking.shortlists import FADE, FROM_MODEL, FROM_SESSION, Shortlists, places_in
from rayrec.reranking.statistics import (
    ITEM_STATISTICS,
    NEIGHBOUR_MEAN,
    OWN,
    Statistics,
    add_scaled,
    cosine,
    in_bytes,
)
from rayrec.reranking.users import LOYALTY_FEATURES, USER_FEATURES, user_features

NEIGHBOUR_ITEMS = 10  # how many of the recent items are compared with a candidate
RATES = ("next", "after", "before", "recency_weighted")
OF_LAST_ITEM = np.array([ITEM_STATISTICS.index(name) for name in ("popularity", "repeat_rate", "stay_rate")])
ATTRIBUTE_FEATURES = tuple(f"attributes_{name}" for name in ("last", "second", "mean", "max", "voted"))

Feature = Callable[[Shortlists, Statistics], Sequence[np.ndarray] | np.ndarray]
FEATURES: dict[tuple[str, ...], Feature] = {}


def features(*names: str) -> Callable[[Feature], Feature]:
    return lambda function: FEATURES.setdefault(names, function)


@features("model_score", "model_rank")
def _model(lists: Shortlists, stats: Statistics) -> Sequence[np.ndarray]:
    """How far the score is below the best one, and a rank that all candidates beyond the model's own share."""
    below_best = lists.scores - lists.scores[lists.offsets[lists.queries]]
    return np.maximum(below_best, -20), 1 / np.sqrt(1 + np.minimum(lists.slots, FROM_MODEL), dtype=np.float32)


@features("votes")
def _votes(lists: Shortlists, stats: Statistics) -> Sequence[np.ndarray]:
    return [_log(lists.votes)]


@features(
    *(f"{rate}_last" for rate in RATES),
    *(f"{rate}_earlier" for rate in RATES),
    "after_second",
    "before_second",
    "links",
)
def _transitions(lists: Shortlists, stats: Statistics) -> np.ndarray:
    """Training's rates from the last item, from the earlier ones and from the second, and the share that have any."""
    table = _count_transitions(lists.offsets, lists.items, lists.recent, stats.neighbours, _places(stats))
    table[:-1] = _log(table[:-1])
    return table


@features("clicks", "recency", "is_last", "is_second", "is_first", "came_after_last", "came_before_last")
def _repeats(lists: Shortlists, stats: Statistics) -> np.ndarray:
    """Where the history has the candidate, and whether it was next to an earlier click on the last item."""
    return _find_repeats(lists.offsets, lists.items, lists.history, _places(stats))


@features("cosine_last", "cosine_mean", "cosine_max", "neighbours_cosine_last", "neighbours_cosine", "cosine_voted")
def _cosines(lists: Shortlists, stats: Statistics) -> np.ndarray:
    """Similarity to the recent items by the model's vectors, then by their neighbours', and to the voted items."""
    return _compare(lists.offsets, lists.items, lists.votes, lists.recent, stats.directions)


@features(*ITEM_STATISTICS)
def _item(lists: Shortlists, stats: Statistics) -> np.ndarray:
    return stats.by_item.take(lists.items, axis=0).T


@features("last_popularity", "last_repeat_rate", "last_stay_rate")
def _last_item(lists: Shortlists, stats: Statistics) -> np.ndarray:
    return _shared(stats.by_item.take(lists.recent[:, 0], axis=0).take(OF_LAST_ITEM, axis=1), lists)


@features("length", "distinct_share", "stay_share", "score_spread", "most_votes")
def _session(lists: Shortlists, stats: Statistics) -> np.ndarray:
    """The history's log length and kind, and how sure the model and the voters are."""
    return _shared(_summarise(lists.offsets, lists.scores, lists.votes, lists.history, lists.recent), lists)


@features(*ATTRIBUTE_FEATURES)
def _attributes(lists: Shortlists, stats: Statistics) -> np.ndarray:
    """Similarity by attributes to the recent items: the last, the second, their faded mean and the best other one."""
    return _compare_attributes(lists.offsets, lists.items, lists.votes, lists.recent, stats.attributes)


@features(*TYPE_FEATURES)
def _types(lists: Shortlists, stats: Statistics) -> np.ndarray:
    """What the candidate's events in the session were, such as the newest addition to a cart of three."""
    assert stats.types is not None
    histories, rates, answers = lists.histories, stats.types.rates[lists.asked], stats.types.answers[lists.asked]
    events = histories.events.items, histories.events.types
    return type_features(
        lists.offsets,
        lists.items,
        *events,
        histories.starts,
        histories.stops,
        rates,
        answers,
        _places(stats),
        _marks(stats)[0],
    )


@features("conversion")
def _conversion(lists: Shortlists, stats: Statistics) -> Sequence[np.ndarray]:
    assert stats.types is not None
    return [stats.types.conversions[lists.items, lists.asked[lists.queries]]]


@features(*USER_FEATURES)
def _user(lists: Shortlists, stats: Statistics) -> np.ndarray:
    """Whether the user had the candidate before, how often, how long ago, and whether it is due again."""
    assert stats.users is not None
    rates = (
        np.log1p(1000 * stats.types.rates[lists.asked])
        if stats.types
        else np.zeros((len(lists.recent), MAX_TYPES), np.float32)
    )
    visits, _, known_until = stats.users
    return user_features(
        lists.offsets,
        lists.items,
        lists.recent,
        lists.earlier,
        lists.histories.now,
        known_until,
        visits,
        rates,
        stats.directions,
        _places(stats),
        _marks(stats),
    )


@features(*LOYALTY_FEATURES)
def _loyalty(lists: Shortlists, stats: Statistics) -> np.ndarray:
    assert stats.users is not None
    return stats.users.loyalty.take(lists.items, axis=0).T


FEATURE_NAMES = [name for names in FEATURES for name in names]
FROM_TYPES, FROM_USERS = (*TYPE_FEATURES, "conversion"), (*USER_FEATURES, *LOYALTY_FEATURES)
BASIC_FEATURES = [name for name in FEATURE_NAMES if name not in (*ATTRIBUTE_FEATURES, *FROM_TYPES, *FROM_USERS)]


def features_for(model: Model, users: bool = False) -> list[str]:
    """All that can be worked out from what the model reads."""
    reads_types = bool(model.types.names) and getattr(model.config, "event_types", True)
    optional = (ATTRIBUTE_FEATURES * bool(model.attribute_vectors.size), FROM_TYPES * reads_types, FROM_USERS * users)
    return [*BASIC_FEATURES, *(name for names in optional for name in names)]


def groups_with(wanted: Collection[str]) -> list[tuple[str, ...]]:
    """The features that are worked out together with these. The model's score is always the first."""
    return [names for names in FEATURES if "model_score" in names or not set(names).isdisjoint(wanted)]


def describe(lists: Shortlists, stats: Statistics, groups: list[tuple[str, ...]]) -> np.ndarray:
    """[the groups' features, M]"""
    table, start = np.empty((sum(map(len, groups)), len(lists.items)), np.float32), 0
    for names in groups:
        table[start : (start := start + len(names))] = FEATURES[names](lists, stats)
    return table


def _places(stats: Statistics) -> np.ndarray:
    return places_in(len(stats.by_item))


def _marks(stats: Statistics) -> tuple[np.ndarray, np.ndarray]:
    size = len(stats.by_item)
    return scratch("marks", size, np.bool_), scratch("other marks", size, np.bool_)


def _log(rates: np.ndarray) -> np.ndarray:
    return np.log(rates + 0.002)


def _shared(by_query: np.ndarray, lists: Shortlists) -> np.ndarray:
    """From features [B, F] of queries to [F, M] of their candidates."""
    return by_query.T.repeat(lists.offsets[1:] - lists.offsets[:-1], axis=1)


@kernel
def _listed(items: np.ndarray) -> np.ndarray:
    return items[: np.count_nonzero(items >= 0)]


@kernel
def _count_transitions(
    offsets: np.ndarray, items: np.ndarray, recents: np.ndarray, neighbours: Neighbours, places: np.ndarray
) -> np.ndarray:
    table = np.zeros((2 * len(RATES) + 3, len(items)), np.float32)
    from_last, from_earlier, after_second, before_second, links = table[:4], table[4:8], table[8], table[9], table[10]
    for query in range(len(recents)):
        own, recent = items[offsets[query] : offsets[query + 1]], _listed(recents[query, :NEIGHBOUR_ITEMS])
        places[own] = np.arange(offsets[query], offsets[query + 1]) + 1
        for age, item in enumerate(recent):
            sums, weight = from_earlier if age else from_last, FADE**age
            for entry in range(neighbours.starts[item], neighbours.starts[item + 1]):
                place = places[neighbours.items[entry]] - 1
                if place < 0:
                    continue
                links[place] += 1 / len(recent)
                for rate in range(len(RATES)):
                    sums[rate, place] += weight * neighbours.rates[entry, rate]
                if age == 1:
                    after_second[place] = neighbours.rates[entry, AFTER]
                    before_second[place] = neighbours.rates[entry, BEFORE]
        places[own] = 0
    return table


@kernel
def _find_repeats(offsets: np.ndarray, items: np.ndarray, histories: np.ndarray, places: np.ndarray) -> np.ndarray:
    table = np.zeros((7, len(items)), np.float32)
    clicks, recency, is_last, is_second, is_first, came_after_last, came_before_last = table
    for query in range(len(histories)):
        own, history = items[offsets[query] : offsets[query + 1]], _listed(histories[query])
        places[own] = np.arange(offsets[query], offsets[query + 1]) + 1
        for age, item in enumerate(history):
            place = places[item] - 1
            if place < 0:
                continue
            clicks[place] = np.sqrt(clicks[place] ** 2 + 1)
            recency[place] = max(recency[place], 1 / np.sqrt(1 + age))
            is_last[place] += age == 0
            is_second[place] += age == 1
            is_first[place] += age == len(history) - 1
            if age + 1 < len(history) and history[age + 1] == history[0]:
                came_after_last[place] = 1
            if age > 1 and history[age - 1] == history[0]:
                came_before_last[place] = 1
        places[own] = 0
    return table


@kernel
def _compare(
    offsets: np.ndarray, items: np.ndarray, votes: np.ndarray, recents: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    table = np.zeros((6, len(items)), np.float32)
    last, mean, highest, neighbours_last, neighbours_recent, voted = table
    for query in range(len(recents)):
        places, recent = range(offsets[query], offsets[query + 1]), _listed(recents[query, :NEIGHBOUR_ITEMS])
        recent_sum, voted_sum = np.zeros((2, directions.shape[2]), np.float32)
        for age, other in enumerate(recent):
            add_scaled(recent_sum, directions[other, NEIGHBOUR_MEAN], FADE**age)
        for place in places:
            add_scaled(voted_sum, directions[items[place], OWN], votes[place])
        recent_direction, voted_direction = in_bytes(recent_sum), in_bytes(voted_sum)
        for place in places:
            item = items[place]
            for age, other in enumerate(recent):
                similarity = cosine(directions[item, OWN], directions[other, OWN])
                mean[place] += similarity / len(recent)
                if age == 0:
                    last[place] = similarity
                if other != item:
                    highest[place] = max(highest[place], similarity)
            neighbours_last[place] = cosine(directions[item, NEIGHBOUR_MEAN], directions[recent[0], NEIGHBOUR_MEAN])
            neighbours_recent[place] = cosine(directions[item, NEIGHBOUR_MEAN], recent_direction)
            voted[place] = cosine(directions[item, OWN], voted_direction)
    return table


@kernel
def _compare_attributes(
    offsets: np.ndarray, items: np.ndarray, votes: np.ndarray, recents: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    table = np.zeros((len(ATTRIBUTE_FEATURES), len(items)), np.float32)
    last, second, mean, highest, voted = table
    for query in range(len(recents)):
        places, recent = range(offsets[query], offsets[query + 1]), _listed(recents[query, :NEIGHBOUR_ITEMS])
        voted_sum = np.zeros(vectors.shape[1], np.float32)
        for place in places:
            add_scaled(voted_sum, vectors[items[place]], votes[place])
        voted_direction, weights = in_bytes(voted_sum), FADE ** np.arange(len(recent))
        weights /= weights.sum()
        for place in places:
            for age, other in enumerate(recent):
                similarity = cosine(vectors[items[place]], vectors[other])
                mean[place] += weights[age] * similarity
                last[place] += similarity * (age == 0)
                second[place] += similarity * (age == 1)
                if other != items[place]:
                    highest[place] = max(highest[place], similarity)
            voted[place] = cosine(vectors[items[place]], voted_direction)
    return table


@kernel
def _summarise(
    offsets: np.ndarray, scores: np.ndarray, votes: np.ndarray, histories: np.ndarray, recents: np.ndarray
) -> np.ndarray:
    table = np.zeros((len(histories), 5), np.float32)
    for query in range(len(histories)):
        history, start, stop = _listed(histories[query]), offsets[query], offsets[query + 1]
        if start < stop:
            table[query] = (
                np.log(len(history)),
                len(_listed(recents[query])) / min(len(history), FROM_SESSION),
                np.count_nonzero(history[1:] == history[:-1]) / len(history),
                np.float64(np.log(np.exp(scores[start:stop] - scores[start]).sum())),
                np.log(votes[start:stop].max() + 0.01),
            )
    return table
