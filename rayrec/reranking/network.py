"""The second stage: what it counts in the training sessions, its candidates, and their new order."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rayrec.data.event_types import UNTYPED
from rayrec.data.sessions import Histories, Sessions
from rayrec.data.visits import Visits
from rayrec.models.base import Model, load_weights
from rayrec.models.counts import Neighbours, Occurrences, Stored
from rayrec.models.growing import with_more_items
from rayrec.reranking import events
from rayrec.reranking.features import BASIC_FEATURES, describe
from rayrec.reranking.scorer import Scorer
from rayrec.reranking.shortlists import FROM_MODEL, SESSIONS_PER_ITEM, Shortlists, asked_in
from rayrec.reranking.statistics import Statistics, TypeStatistics, UserStatistics, item_directions, item_statistics
from rayrec.reranking.users import loyalty_statistics, own_items
from rayrec.retrieval.candidates import Candidates
from rayrec.retrieval.exact import Retrieval

NEIGHBOURS_PER_ITEM = 128
FROM_EVENT_TYPES, FROM_USER = 16, 40  # candidates within a session
FIRST_FROM_USER, FIRST_FROM_TRENDING = 120, 40  # and for a list from no clicks


class Reranker(Scorer):
    """It scores the lists within sessions, if it `reorders`. Its `first` scores a known user's list from no clicks.

    It holds users' sessions only if one of the two reads them.
    """

    by_item: Tensor
    directions: Tensor
    loyalty: Tensor
    type_rates: Tensor
    conversions: Tensor

    def __init__(
        self,
        features: Sequence[str] = BASIC_FEATURES,
        first_features: Sequence[str] | None = None,
        reorders: bool = True,
    ) -> None:
        super().__init__(features)
        self.first, self.reorders = Scorer(first_features) if first_features else None, reorders
        self.log, self.neighbours = Stored(Occurrences), Stored(Neighbours)
        self.visits = Stored(Visits) if self.reads_users or self.first else None
        self.register_buffer("directions", torch.zeros(0, dtype=torch.int8))
        by_item = ["by_item", *["loyalty"] * (self.visits is not None), *["conversions"] * self.reads_types]
        for name in by_item + ["type_rates"] * self.reads_types:
            self.register_buffer(name, torch.zeros(0))
        self.per_item = dict.fromkeys([*by_item, "directions"], 0)
        self.attribute_vectors, self.types = np.zeros((0, 0), np.int8), UNTYPED  # the model's

    def observe(self, sessions: Sessions, model: Model) -> None:
        """Count again, for the sessions that `model` was fitted on, and keep what was learned."""
        size = model.eval().shape.items  # which also lets go of its table for ranking
        self.log.put(Occurrences.of(sessions, size, SESSIONS_PER_ITEM))
        self.neighbours.put(Neighbours.of(sessions, size, NEIGHBOURS_PER_ITEM))
        self.by_item = torch.from_numpy(item_statistics(sessions, size))
        self.directions = torch.from_numpy(item_directions(self.neighbours(), model.host_vectors()))
        if self.visits is not None:
            self.visits.put(Visits.of(sessions, model.shape.users))
            self.loyalty = torch.from_numpy(loyalty_statistics(sessions, self.visits(), size))
        if self.reads_types:
            self.type_rates = torch.from_numpy(events.type_rates(sessions, model.types, size))
            self.conversions = torch.from_numpy(events.conversions(sessions, model.types, size))
        self.attach(model)

    def attach(self, model: Model) -> None:
        """Get ready to reorder this model's lists."""
        self.attribute_vectors, self.types = model.attribute_vectors, model.types
        self.eval()

    def with_scorers(self, within: Scorer, first: Scorer | None, reorders: bool, model: Model) -> "Reranker":
        """A reranker with these networks, and with those of this one's counts that they read."""
        other = Reranker(within.features, first.features if first else None, reorders)
        weights = self.state_dict() | within.state_dict() | (first.state_dict(prefix="first.") if first else {})
        load_weights(other, {name: weights[name] for name in other.state_dict()})
        other.attach(model)
        return other

    def for_more_items(self, model: Model, count: int) -> "Reranker":
        """A copy for a model that has gained `count` items with no events."""
        other = Reranker(self.features, self.first.features if self.first else None, self.reorders)
        load_weights(other, with_more_items(self, count))
        other.attach(model)
        return other

    def forget(self, users: np.ndarray) -> None:
        if self.visits is not None:
            self.visits.put(self.visits().without(users))

    def earlier_events(self, histories: Histories) -> Histories:
        """For queries with no events, what their users did before."""
        assert self.statistics.users is not None
        return self.statistics.users.visits.as_histories(histories)

    def describe(
        self,
        histories: Histories,
        head: Candidates,
        retrieval: Retrieval,
        scorer: Scorer | None = None,
        first: bool = False,
    ) -> tuple[Shortlists, Tensor]:
        """The shortlists, and their M candidates' features [M, computed]. With `first`, they are `earlier_events`."""
        scorer, stats, extra, earlier = scorer or self, self.statistics, [], None
        if scorer.reads_types and stats.types:
            rates = stats.types.rates[asked_in(histories)]
            own = histories.events
            extra.append(
                events.likeliest_items(own.items, own.types, histories.starts, histories.stops, rates, FROM_EVENT_TYPES)
            )
        if scorer.reads_users and stats.users:
            moments = histories.now if first else histories.events.times[histories.starts]
            earlier = stats.users.visits.before(histories.users, moments)
            extra.append(
                own_items(stats.users.visits, earlier, FIRST_FROM_USER if first else FROM_USER, len(stats.by_item))
            )
            extra += [np.tile(self._trending, (len(histories), 1))] if first else []
        lists = Shortlists.of(stats.log, histories, head, retrieval, extra, earlier)
        return lists, torch.from_numpy(describe(lists, stats, scorer.groups)).T

    def rerank(self, histories: Histories, head: Candidates, retrieval: Retrieval, first: bool = False) -> Candidates:
        """Counts say nothing of an item with no events, so it keeps the place that the model gave it."""
        scorer = self.first if first and self.first else self
        lists, table = self.describe(histories, head, retrieval, scorer, first)
        shortlists = Candidates(lists.padded(lists.items, -1), lists.padded(lists.scores, -np.inf))
        reordered = shortlists.reordered(lists.padded(scorer(table).numpy(), 0))
        return reordered if retrieval.is_cold is None else reordered.around(head.first(FROM_MODEL), retrieval.is_cold)

    @cached_property
    def statistics(self) -> Statistics:
        users = types = None
        if self.visits is not None:
            users = UserStatistics(visits := self.visits(), self.loyalty.numpy(), int(visits.ends.max(initial=0)))
        if self.reads_types:
            types = TypeStatistics(
                self.type_rates.numpy(), events.answering_types(self.types), self.conversions.numpy()
            )
        by_item, directions = self.by_item.numpy(), self.directions.numpy()
        return Statistics(self.log(), self.neighbours(), by_item, directions, self.attribute_vectors, users, types)

    @cached_property
    def _trending(self) -> np.ndarray:
        counts = np.where(self.by_item[:, 0] > 0, self.loyalty[:, 0], -np.inf)
        return np.argsort(-counts, kind="stable")[:FIRST_FROM_TRENDING]
