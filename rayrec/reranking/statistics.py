"""What the reranker counts in the training sessions. Its features come from these and a history, and nothing else."""

from typing import NamedTuple

import numpy as np

from rayrec.data.sessions import Sessions
from rayrec.data.text import UNIT
from rayrec.data.visits import Visits
from rayrec.kernel import kernel
from rayrec.models.counts import AFTER, BEFORE, Neighbours, Occurrences

ITEM_STATISTICS = ("popularity", "slow_trend", "trend", "fast_trend", "repeat_rate", "stay_rate", "age")
OWN, NEIGHBOUR_MEAN = 0, 1  # an item's two directions


class UserStatistics(NamedTuple):
    visits: Visits
    loyalty: np.ndarray  # [items, LOYALTY_FEATURES]
    known_until: int


class TypeStatistics(NamedTuple):
    rates: np.ndarray  # [asked, types]
    answers: np.ndarray  # [asked, types]
    conversions: np.ndarray  # [items, asked]


class Statistics(NamedTuple):
    log: Occurrences
    neighbours: Neighbours
    by_item: np.ndarray  # [items, ITEM_STATISTICS]
    directions: np.ndarray  # [items, 2, d]
    attributes: np.ndarray  # [items, width]
    users: UserStatistics | None
    types: TypeStatistics | None


def item_statistics(sessions: Sessions, catalogue_size: int) -> np.ndarray:
    """Log clicks, their trend over three horizons, how often a session returns to the item or stays on it, and age."""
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
        mean = np.zeros_like(own)
        for entry in range(neighbours.starts[item], neighbours.starts[item + 1]):
            rates = neighbours.rates[entry]
            add_scaled(mean, vectors[neighbours.items[entry]], rates[AFTER] + rates[BEFORE])
        directions[item, OWN], directions[item, NEIGHBOUR_MEAN] = in_bytes(own), in_bytes(mean)
    return directions


@kernel
def add_scaled(total: np.ndarray, vector: np.ndarray, weight: float) -> None:
    for index in range(len(total)):
        total[index] += np.float32(weight) * np.float32(vector[index])


@kernel
def in_bytes(vector: np.ndarray) -> np.ndarray:
    return np.rint(vector * np.float32(UNIT / (np.sqrt((vector * vector).sum()) + 1e-9))).astype(np.int8)


@kernel
def cosine(left: np.ndarray, right: np.ndarray) -> float:
    total = np.int32(0)
    for index in range(len(left)):
        total = np.int32(total + np.int32(left[index]) * np.int32(right[index]))
    return total / UNIT**2
