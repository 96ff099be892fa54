"""Users' ids in, users' ids out."""

import os
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from rayrec.artifacts.bundle import Bundle, Manifest, find_bundle
from rayrec.config.base import explain
from rayrec.data.schema import VALUE_FIELDS, Events
from rayrec.data.sessions import UNKNOWN, Histories, offsets_of
from rayrec.errors import InputError
from rayrec.request import Item, Ranking, Recommendation, Request, microseconds
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location


class Recommender:
    """A loaded run or bundle."""

    def __init__(self, path: "str | os.PathLike[str] | Location", device: str | torch.device = "cpu") -> None:
        folder = find_bundle(Location.of(path))
        self.manifest = Manifest.read(folder)  # once, since a refresh may replace it at any moment
        self.bundle = Bundle.listed_in(self.manifest, folder, torch.device(device))
        self.model, self.version = self.manifest.model, self.manifest.version
        self._items, self._pipeline = self.bundle.catalogue.items, self.bundle.pipeline
        self._unavailable: np.ndarray | None = None

    def recommend(self, items: Iterable[str | int], k: int = 10, **options: Any) -> Recommendation:
        """The `k` likeliest next items after `items`, oldest first. `options` are the other fields of `Request`.

        Unknown items are skipped and listed. With no known item the answer is the popular items.
        """
        return self.recommend_batch([items], k, **options)[0]

    def recommend_batch(self, sessions: Iterable[Any], k: int = 10, **options: Any) -> list[Recommendation]:
        """Each session is a list of items, or a dict of `Request` fields that override `k` and `options`."""
        own_fields = (session if isinstance(session, dict) else {"items": session} for session in sessions)
        try:
            requests = [Request(**{"k": k} | options | fields) for fields in own_fields]
        except ValidationError as error:
            raise InputError(explain(error)) from None
        return self.answer(requests)

    def warm_up(self) -> None:
        """Compile and cache all that a first request would otherwise wait for."""
        self.recommend_batch([self._items.decode(np.zeros(3, dtype=int)), []])

    @property
    def unavailable(self) -> list[str]:
        """The model's items that no answer holds."""
        return [] if self._unavailable is None else self._items.decode(self._unavailable)

    def set_unavailable(self, items: Iterable[str | int]) -> int:
        """Replace the items that are left out of every answer, and return how many of them the model knows.

        A list that has ids, but none of the model's, is refused. An empty one makes every item available.
        """
        if isinstance(items, str | bytes):
            raise InputError(f"set_unavailable takes a list of ids, such as [{items!r:.60}].")
        ids = [str(item) for item in items]
        if ids and not len(self._known(ids)):
            raise InputError(f"The model knows none of these ids, such as {ids[0]!r:.60}. The former list stays.")
        self.leave_out(ids)
        return len(self.unavailable)

    def leave_out(self, ids: list[str]) -> None:
        """`set_unavailable` for a stored list, which may be all about another model's items."""
        self._unavailable = np.unique(self._known(ids)) if ids else None

    def answer(self, requests: Sequence[Request]) -> list[Recommendation]:
        rankings = self.rank(requests)
        for ids, scores, answer in rankings:
            answer.items.extend(map(Item, ids, scores))
        return [ranking.answer for ranking in rankings]

    def rank(self, requests: Sequence[Request]) -> list[Ranking]:
        if not requests:
            return []
        raw = self._histories(requests)
        histories = self.bundle.catalogue.context.visible(raw)
        filters = [self._filter(request) for request in requests]
        ranked = self.top_items(histories, filters, [request.k for request in requests])
        rankings = []
        for request, rule, (ids, scores), known, user in zip(
            requests, filters, ranked, histories.lengths.tolist(), raw.users.tolist(), strict=True
        ):
            candidates_known = 0 if rule.candidates is None else len(rule.candidates)
            answer = Recommendation(
                items=[],
                unknown_items=self._unknown(request.items, known),
                fallback=not known,
                model=self.model,
                version=self.version,
                unknown_user=bool(request.user) and not user,
                unknown_candidates=self._unknown(request.candidates or [], candidates_known),
            )
            rankings.append(Ranking(ids, scores, answer))
        return rankings

    def top_items(
        self, histories: Histories, filters: Filter | Sequence[Filter], ks: Sequence[int]
    ) -> list[tuple[list[str], list[float]]]:
        ranked: dict[int, tuple[list[str], list[float]]] = {}
        by_size: dict[int, list[int]] = {}  # so that one long list does not make the others' as long
        for row, k in enumerate(ks):
            by_size.setdefault((k // 64).bit_length(), []).append(row)
        for group in by_size.values():
            own = filters if isinstance(filters, Filter) else [filters[row] for row in group]
            longest = max(ks[row] for row in group)
            for rows, best in self._pipeline.rank(histories[np.array(group)], longest, own, self._unavailable):
                listed = np.count_nonzero(best.items >= 0, axis=1).tolist()
                for row, items, scores, count in zip(rows.tolist(), *best, listed, strict=True):
                    k = min(ks[group[row]], count)
                    ranked[group[row]] = self._items.decode(items[:k]), scores[:k].tolist()
        return [ranked[row] for row in range(len(histories))]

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
        items = self._items.look_up([item for request in requests for item in request.items])
        values = {name: _values(requests, name) for name in VALUE_FIELDS}
        events = Events(items, np.array(times, dtype=np.int64), **values)
        offsets = offsets_of(np.array([len(request.items) for request in requests]))
        users = catalogue.users.look_up([request.user or "" for request in requests]) + 1
        return Histories(events, offsets[:-1], offsets[1:], users, np.array(nows))

    def _filter(self, request: Request) -> Filter:
        return Filter(
            self.bundle.exclude_seen if request.exclude_seen is None else request.exclude_seen,
            self._known(request.exclude) if request.exclude else None,
            None if request.candidates is None else self._known(request.candidates),
        )

    def _known(self, ids: list[str]) -> np.ndarray:
        indices = self._items.look_up(ids)
        return indices[indices != UNKNOWN]

    def _unknown(self, ids: list[str], known: int) -> list[str]:
        """The distinct ids that the model lacks. Where `known` counts them all, no second look is needed."""
        if known == len(ids):
            return []
        return list(dict.fromkeys(compress(ids, (self._items.look_up(ids) == UNKNOWN).tolist())))


def _values(requests: Sequence[Request], field: str) -> np.ndarray:
    """A field of all the requests' events, with NaN where it is not given."""
    values = [value for request in requests for value in getattr(request, field) or [None] * len(request.items)]
    return np.array(values, dtype=VALUE_FIELDS[field].type.to_pandas_dtype())
