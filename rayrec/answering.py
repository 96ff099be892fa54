"""From checked requests to their answers, for one state of a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from rayrec.artifacts.bundle import Bundle
from rayrec.data.event_types import DEFAULT
from rayrec.data.forgotten import Digests
from rayrec.data.schema import VALUE_FIELDS, Events
from rayrec.data.sessions import UNKNOWN, Histories, offsets_of
from rayrec.explanations import reasons
from rayrec.models.base import Network
from rayrec.models.similarity import Similarity
from rayrec.pipeline import Pipeline, Route
from rayrec.request import DetailedItem, Range, Ranking, Recommendation, Request, microseconds
from rayrec.retrieval.filters import Filter
from rayrec.retrieval.rules import Between, Rules, penalties_outside

Listed = tuple[np.ndarray, np.ndarray]  # items and their scores, best first
DEPTH_FOR_CAPS = 4  # a list with `max_per` is picked from one that is this many times as long


@dataclass(frozen=True)
class Answering:
    """It never changes, so a request that has begun is answered from one catalogue."""

    bundle: Bundle
    version: str
    left_out: Sequence[str] = ()
    forgotten: Digests = Digests()

    @cached_property
    def unavailable(self) -> np.ndarray:
        return np.union1d(self.known(self.left_out), self.bundle.catalogue.attributes.unavailable)

    def leaving_out(self, items: Sequence[str], users: Digests) -> "Answering":
        """It shares this one's indices, which take a while to build."""
        other = replace(self, left_out=items, forgotten=users)
        vars(other).update(
            {name: vars(self)[name] for name in ("_pipeline", "_similarity", "_rules") if name in vars(self)}
        )
        return other

    def rank(self, requests: Sequence[Request], similar: bool = False) -> list[Ranking]:
        if not requests:
            return []
        raw = self._histories(requests)
        histories = self.bundle.catalogue.context.visible(raw)
        rankings = []
        for request, ranking, known, user in zip(
            requests,
            self.rank_histories(histories, requests, similar),
            histories.lengths.tolist(),
            raw.users.tolist(),
            strict=True,
        ):
            unknown_user = bool(request.user) and not user
            if unknown_user or known < len(request.items):
                answer = replace(ranking.answer, unknown_items=self._unknown(request.items), unknown_user=unknown_user)
                ranking = ranking._replace(answer=answer)
            rankings.append(ranking)
        return rankings

    def rank_histories(self, histories: Histories, requests: Sequence[Request], similar: bool = False) -> list[Ranking]:
        """Each history with a request's length, rules and fields. The requests' own events are not read."""
        pipeline = self._similarity if similar else self._pipeline
        filters = [self.filter_of(request) for request in requests]
        if similar:
            filters = [replace(rule, exclude_seen=True) for rule in filters]
        given, histories = histories, pipeline.readable(histories)
        for row in np.flatnonzero(histories.lengths < given.lengths).tolist():
            filters[row] = _with_all_seen(filters[row], given.events.items[given.starts[row] : given.stops[row]])
        ks = [request.k * (DEPTH_FOR_CAPS if request.max_per else 1) for request in requests]
        lists, rankings = self._top_items(pipeline, histories, filters, ks), []
        for row, (request, rule, route) in enumerate(
            zip(requests, filters, pipeline.routes(histories).tolist(), strict=True)
        ):
            items, scores = lists[row]
            if request.max_per:
                items, scores = self._capped(pipeline, histories[row : row + 1], request, rule, lists[row])
            answer = Recommendation([], [], route == Route.TRENDING, self.bundle.recipe.name, self.version)
            ranking = Ranking(self.bundle.catalogue.items.decode(items), scores.tolist(), answer)
            if request.candidates and rule.candidates is not None and len(rule.candidates) < len(request.candidates):
                answer.unknown_candidates.extend(self._unknown(request.candidates))
            if request.fields or request.explain:
                answer.items.extend(self._detailed(pipeline, histories[row : row + 1], request, items, ranking))
            rankings.append(ranking)
        return rankings

    def asked_by(self, requests: Sequence[Request]) -> np.ndarray | None:
        if not any(request.target for request in requests):
            return None
        types = self.bundle.catalogue.context.types
        places = np.array([types.place(request.target) if request.target else -1 for request in requests])
        return np.where(places < 0, DEFAULT, types.asking_for(places))

    def users(self, ids: Sequence[str | None]) -> np.ndarray:
        return self.bundle.catalogue.users.look_up(["" if not one or one in self.forgotten else one for one in ids]) + 1

    def filter_of(self, request: Request) -> Filter:
        return Filter(
            self.bundle.exclude_seen if request.exclude_seen is None else request.exclude_seen,
            self.known(request.exclude) if request.exclude else None,
            None if request.candidates is None else self.known(request.candidates),
            self._rules.penalties(self._conditions(request)) if request.where else None,
        )

    def known(self, ids: Sequence[str]) -> np.ndarray:
        indices = self.bundle.catalogue.items.look_up(ids)
        return indices[indices != UNKNOWN]

    @cached_property
    def _pipeline(self) -> Pipeline:
        return self.bundle.pipeline

    @cached_property
    def _similarity(self) -> Pipeline:
        """A counting model has no vectors. To it, items are alike if they are clicked together."""
        model = self.bundle.model
        if not isinstance(model, Network):
            return replace(self._pipeline, reranker=None)
        index = self.bundle.index if model.config.cosine else None  # it finds large products, and not small angles
        return replace(self._pipeline, model=Similarity(model), reranker=None, index=index)

    @cached_property
    def _rules(self) -> Rules:
        return Rules(self.bundle.catalogue.attributes)

    def _conditions(self, request: Request) -> tuple:
        def wanted(value: object) -> Between | list:
            if isinstance(value, Range):
                return Between(-np.inf if value.min is None else value.min, np.inf if value.max is None else value.max)
            return value if isinstance(value, list) else [value]

        return tuple(self._rules.condition(name, wanted(value)) for name, value in (request.where or {}).items())

    def _top_items(
        self, pipeline: Pipeline, histories: Histories, filters: list[Filter], ks: list[int]
    ) -> dict[int, Listed]:
        ranked: dict[int, Listed] = {}
        by_size: dict[int, list[int]] = {}  # so that one long list does not make the others' as long
        for row, k in enumerate(ks):
            by_size.setdefault((k // 64).bit_length(), []).append(row)
        for group in by_size.values():
            own, longest = [filters[row] for row in group], max(ks[row] for row in group)
            some = histories if len(group) == len(ks) else histories[np.array(group)]
            for rows, best in pipeline.rank(some, longest, own, self.unavailable):
                listed = np.count_nonzero(best.items >= 0, axis=1).tolist()
                for row, items, scores, count in zip(rows.tolist(), *best, listed, strict=True):
                    k = min(ks[group[row]], count)
                    ranked[group[row]] = items[:k], scores[:k]
        return ranked

    def _capped(self, pipeline: Pipeline, history: Histories, request: Request, rule: Filter, ranked: Listed) -> Listed:
        """While the list is short, rank deeper, and without the items whose groups are full."""
        caps = {self.bundle.catalogue.attributes.named(name): most for name, most in (request.max_per or {}).items()}
        depth = request.k * DEPTH_FOR_CAPS
        while True:
            items, scores = ranked
            places, has_room = self._rules.within_caps(items, caps, request.k)
            if has_room is None or len(items) < depth:
                return items[places], scores[places]
            depth *= DEPTH_FOR_CAPS
            penalties = penalties_outside(has_room) + (0 if rule.penalties is None else rule.penalties)
            ranked = self._top_items(pipeline, history, [replace(rule, penalties=penalties)], [depth])[0]

    def _detailed(
        self, pipeline: Pipeline, history: Histories, request: Request, items: np.ndarray, ranking: Ranking
    ) -> list[DetailedItem]:
        catalogue, nothing = self.bundle.catalogue, [None] * len(items)
        fields = catalogue.attributes.values(items, request.fields) if request.fields else nothing
        because: list = nothing
        if request.explain:
            because = [catalogue.items.decode(own) or ["popular"] for own in reasons(pipeline, history, items)]
        return list(map(DetailedItem, ranking.ids, ranking.scores, fields, because))

    def _histories(self, requests: Sequence[Request]) -> Histories:
        catalogue = self.bundle.catalogue
        after_training = catalogue.last_time + 1
        times: list[int] = []
        nows = []
        for request in requests:
            now = microseconds(request.now) if request.now else None
            own = (
                list(map(microseconds, request.timestamps))
                if request.timestamps
                else [now or after_training] * len(request.items)
            )
            times += own
            nows.append(now or (own[-1] if own else after_training))
        items = catalogue.items.look_up([item for request in requests for item in request.items])
        values = {name: _values(requests, name) for name in VALUE_FIELDS}
        types = np.array([place for request in requests for place in self._types_of(request)], np.int8)
        events = Events(items, np.array(times, dtype=np.int64), types=types, **values)
        offsets = offsets_of(np.array([len(request.items) for request in requests]))
        users = self.users([request.user for request in requests])
        return Histories(events, offsets[:-1], offsets[1:], users, np.array(nows), self.asked_by(requests))

    def _types_of(self, request: Request) -> list[int]:
        """A model of a log with no types takes every event for a click."""
        types = self.bundle.catalogue.context.types
        return (
            list(map(types.place, request.events))
            if request.events and types.names
            else [types.usual] * len(request.items)
        )

    def _unknown(self, ids: list[str]) -> list[str]:
        """The distinct ids that the model lacks."""
        return list(dict.fromkeys(compress(ids, (self.bundle.catalogue.items.look_up(ids) == UNKNOWN).tolist())))


def _with_all_seen(rule: Filter, seen: np.ndarray) -> Filter:
    """An item that the model cannot read leaves the history, but it was still seen."""
    if not rule.exclude_seen:
        return rule
    return replace(rule, exclude=seen if rule.exclude is None else np.append(seen, rule.exclude))


def _values(requests: Sequence[Request], field: str) -> np.ndarray:
    """A field of all the requests' events, with NaN where it is not given."""
    values = [value for request in requests for value in getattr(request, field) or [None] * len(request.items)]
    return np.array(values, dtype=VALUE_FIELDS[field].type.to_pandas_dtype())
