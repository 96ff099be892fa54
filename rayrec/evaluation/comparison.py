"""Comparing models, whose catalogues may differ, on the same queries."""

from dataclasses import dataclass, replace

import numpy as np

from rayrec.data.catalogue import Catalogue
from rayrec.data.event_types import UNTYPED
from rayrec.data.queries import Queries
from rayrec.data.sessions import UNKNOWN, Sessions
from rayrec.evaluation.metrics import gains, margin
from rayrec.evaluation.ranks import rank_targets
from rayrec.models.base import Model
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter

MAX_QUERIES = 10_000


@dataclass(frozen=True)
class Score:
    """Each query's share of a metric."""

    gains: np.ndarray
    sessions: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.gains.mean())

    def trails(self, other: "Score", allowed: float = 0) -> bool:
        """Whether this is below the other by more than `allowed`, beyond the paired 95% interval."""
        return other.mean - self.mean - allowed > margin(self.gains - other.gains, self.sessions)


@dataclass(frozen=True)
class Comparison:
    """The marked events of sessions in `catalogue`'s indices, as targets. A model's unknown targets are its misses."""

    sessions: Sessions
    catalogue: Catalogue
    is_target: np.ndarray
    metric: str
    exclude_seen: bool

    def score(self, model: Model, catalogue: Catalogue, mismatched: bool = False) -> Score:
        """`mismatched` gives each query another's history, which shows what the model scores without knowing it."""
        sessions = self.sessions
        items = catalogue.items.encode(self.catalogue.items.ids)[sessions.events.items]
        users = np.append(UNKNOWN, catalogue.users.encode(self.catalogue.users.ids))[sessions.users] + 1
        types = catalogue.context.types.places_of(self.catalogue.context.types)[sessions.events.types]
        own = replace(sessions, events=replace(sessions.events, items=items, types=types), users=users)
        is_target = self.is_target & self.catalogue.context.types.are_queried(sessions.events.types)  # for all alike
        queries = Queries.at(own, is_target, replace(catalogue.context, types=UNTYPED)).at_most(MAX_QUERIES)
        if mismatched:
            queries = replace(queries, histories=queries.histories[np.roll(np.arange(len(queries)), len(queries) // 2)])
        pipeline = Pipeline(model, catalogue.popularity, None, self.exclude_seen)
        return Score(gains(self.metric, rank_targets(pipeline, queries, Filter(self.exclude_seen))), queries.sessions)
