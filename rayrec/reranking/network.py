"""The second stage: a small network that reorders a shortlist by its features."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from rayrec.data.sessions import Histories, Sessions
from rayrec.models.base import Model, load_weights
from rayrec.models.counts import Neighbours, Occurrences, Stored
from rayrec.models.growing import with_more_items
from rayrec.models.layers import CachingModule
from rayrec.models.products import linear
from rayrec.reranking.features import BASIC_FEATURES, describe, groups_with
from rayrec.reranking.shortlists import FROM_MODEL, Shortlists
from rayrec.reranking.statistics import Statistics, item_directions, item_statistics
from rayrec.retrieval.candidates import Candidates
from rayrec.retrieval.exact import Retrieval

NEIGHBOURS_PER_ITEM, SESSIONS_PER_ITEM = 128, 64
MODEL_SCORE = 0  # its column


class Reranker(CachingModule):
    per_item = {"by_item": 0, "directions": 0}
    by_item: Tensor
    directions: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, features: Sequence[str] = BASIC_FEATURES) -> None:
        super().__init__()
        self.features, self.groups = list(features), groups_with(features)
        self.computed = [name for names in self.groups for name in names]  # the columns of a table of features
        self.columns = torch.tensor([self.computed.index(name) for name in features])
        self.attribute_vectors = np.zeros((0, 0), np.int8)  # the model's
        self.log, self.neighbours = Stored(Occurrences), Stored(Neighbours)
        self.register_buffer("directions", torch.zeros(0, dtype=torch.int8))
        self.register_buffer("by_item", torch.zeros(0))
        self.register_buffer("mean", torch.zeros(len(features)))
        self.register_buffer("deviation", torch.ones(len(features)))
        self.network = nn.Sequential(
            nn.Linear(len(features), 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1)
        )

    def observe(self, sessions: Sessions, model: Model) -> None:
        """Count again, for the sessions that `model` was fitted on, and keep what was learned."""
        catalogue_size = model.shape.items
        self.log.put(Occurrences.of(sessions, catalogue_size, SESSIONS_PER_ITEM))
        self.neighbours.put(Neighbours.of(sessions, catalogue_size, NEIGHBOURS_PER_ITEM))
        self.by_item = torch.from_numpy(item_statistics(sessions, catalogue_size))
        self.directions = torch.from_numpy(item_directions(self.neighbours(), model.host_vectors()))
        self.attach(model)

    def attach(self, model: Model) -> None:
        """Get ready to reorder this model's lists."""
        self.attribute_vectors = model.attribute_vectors
        self.eval()

    def for_more_items(self, model: Model, count: int) -> "Reranker":
        """A copy for a model that has gained `count` items with no events."""
        reranker = Reranker(self.features)
        load_weights(reranker, with_more_items(self, count))
        reranker.attach(model)
        return reranker

    def describe(self, histories: Histories, head: Candidates, retrieval: Retrieval) -> tuple[Shortlists, Tensor]:
        """The shortlists, and their M candidates' features [M, computed]."""
        lists = Shortlists.of(self._statistics.log, histories, head, retrieval)
        return lists, torch.from_numpy(describe(lists, self._statistics, self.groups)).T

    def forward(self, table: Tensor) -> Tensor:
        """Scores [M] from features [M, computed]."""
        _, _, second, _, third = cast(list[nn.Linear], self.network)
        hidden = linear(table, *(self._first_layer() if self.training else self._fixed_first_layer)).relu_()
        hidden = linear(hidden, second.weight, second.bias).relu_()
        return torch.addmv(table[:, MODEL_SCORE], hidden, third.weight[0], beta=0.5) + third.bias

    def rerank(self, histories: Histories, head: Candidates, retrieval: Retrieval) -> Candidates:
        """Counts say nothing of an item with no events, so it keeps the place that the model gave it."""
        lists, table = self.describe(histories, head, retrieval)
        shortlists = Candidates(lists.padded(lists.items, -1), lists.padded(lists.scores, -np.inf))
        reordered = shortlists.reordered(lists.padded(self(table).numpy(), 0))
        return reordered if retrieval.is_cold is None else reordered.around(head.first(FROM_MODEL), retrieval.is_cold)

    def _first_layer(self) -> tuple[Tensor, Tensor]:
        """Its weight and bias for the raw table: with the standardisation folded in, and zeros for unread features."""
        first = cast(nn.Linear, self.network[0])
        weight = first.weight / self.deviation
        every_feature = weight.new_zeros(len(weight), len(self.computed)).index_copy(1, self.columns, weight)
        return every_feature, first.bias - weight @ self.mean

    @cached_property
    def _fixed_first_layer(self) -> tuple[Tensor, Tensor]:
        return self._first_layer()

    @cached_property
    def _statistics(self) -> Statistics:
        by_item, directions = self.by_item.numpy(), self.directions.numpy()
        return Statistics(self.log(), self.neighbours(), by_item, directions, self.attribute_vectors)
