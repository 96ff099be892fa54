"""Users' ids in, users' ids out."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from pydantic import ValidationError

from rayrec.answering import Answering
from rayrec.artifacts.bundle import Bundle, Manifest, find_bundle
from rayrec.artifacts.editing import by_role, with_items
from rayrec.config.base import explain
from rayrec.data.attributes import TITLE
from rayrec.data.forgotten import Digests
from rayrec.errors import InputError
from rayrec.request import DetailedItem, Item, Ranking, Recommendation, Request
from rayrec.storage import Location

MAX_SEARCH_WORDS = 8


class Recommender:
    """A loaded run or bundle."""

    def __init__(
        self, path: "str | os.PathLike[str] | Location", device: str | torch.device = "cpu", exact: bool = False
    ) -> None:
        folder = find_bundle(Location.of(path))
        self.manifest = Manifest.read(folder)  # once, since a refresh may replace it at any moment
        self.model, self.version = self.manifest.model, self.manifest.version
        self.answering = Answering(Bundle.listed_in(self.manifest, folder, torch.device(device), exact), self.version)

    @property
    def bundle(self) -> Bundle:
        return self.answering.bundle

    @property
    def attributes(self) -> dict[str, str]:
        """The names that `where`, `max_per` and `fields` take, each with its kind: text, category or number."""
        return dict(self.bundle.catalogue.attributes.kinds)

    @property
    def event_types(self) -> list[str]:
        """The names that `events` and `target` take."""
        return list(self.bundle.catalogue.context.types.names)

    def recommend(self, items: Iterable[str | int] = (), k: int = 10, **options: Any) -> Recommendation:
        """The `k` likeliest next items after `items`, oldest first. `options` are the other fields of `Request`.

        Unknown items are skipped and listed. With no known item, a known `user` gets a list for their next
        visit, and anyone else what is trending.
        """
        return self.recommend_batch([items], k, **options)[0]

    def recommend_batch(self, sessions: Iterable[Any], k: int = 10, **options: Any) -> list[Recommendation]:
        """Each session is a list of items, or a dict of `Request` fields that override `k` and `options`."""
        own_fields = (session if isinstance(session, dict) else {"items": session} for session in sessions)
        return self.answer([checked({"k": k} | options | fields) for fields in own_fields])

    def similar(self, items: Iterable[str | int], k: int = 10, **options: Any) -> Recommendation:
        """The `k` items that are most like `items`, and never one of those. `options` are as for `recommend`."""
        return self.answer([checked({"items": items, "k": k} | options)], similar=True)[0]

    def add_items(self, items: Iterable[Mapping[str, Any]]) -> None:
        """Add or change items in this object, with no training. Each has an `id`, and any attributes.

        An attribute that is left out keeps its value, and None removes it. If any item is refused, nothing changes.
        """
        self.set_items(by_role(items, self.attributes))

    def set_items(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """As `add_items`, for rows that name each attribute as the model does."""
        changed = replace(self.answering, bundle=with_items(self.bundle, rows))
        changed.rank(self._first_requests())
        self.answering = changed

    def find_items(self, text: str, k: int = 10) -> list[DetailedItem]:
        """The most clicked items that have all the words in their title or id, each with its clicks and title."""
        catalogue = self.bundle.catalogue
        columns, names = catalogue.attributes.columns, [TITLE] * (TITLE in catalogue.attributes.columns)
        is_match = np.ones(len(catalogue.items), bool)
        for word in text.split()[:MAX_SEARCH_WORDS]:
            texts = (catalogue.items.ids, *(columns[name].fill_null("") for name in names))
            is_match &= np.logical_or.reduce([pc.match_substring(one, word, ignore_case=True) for one in texts])
        found = np.flatnonzero(is_match)
        found = found[np.argsort(-catalogue.popularity[found], kind="stable")[:k]]
        clicks = catalogue.popularity[found].astype(float).tolist()
        return list(map(DetailedItem, catalogue.items.decode(found), clicks, catalogue.attributes.values(found, names)))

    def warm_up(self) -> None:
        """Compile and cache all that a first request would otherwise wait for."""
        session, _ = requests = self._first_requests()
        caps = dict.fromkeys(list(self.attributes)[:1], session.k)
        self.rank([*requests, session.model_copy(update={"max_per": caps, "explain": True})])

    @property
    def unavailable(self) -> list[str]:
        """The model's items that no answer holds: those on the list, and those whose `available` is false."""
        return self.bundle.catalogue.items.decode(self.answering.unavailable)

    def set_unavailable(self, items: Iterable[str | int]) -> int:
        """Replace the list of items that are left out of every answer, and return how many of them the model knows.

        A list that has ids, but none of the model's, is refused. An empty one clears the list.
        """
        if isinstance(items, str | bytes):
            raise InputError(f"set_unavailable takes a list of ids, such as [{items!r:.60}].")
        ids = [str(item) for item in items]
        known = np.unique(self.answering.known(ids))
        if ids and not len(known):
            raise InputError(f"The model knows none of these ids, such as {ids[0]!r:.60}. The former list stays.")
        self.leave_out(ids)
        return len(known)

    def leave_out(self, ids: list[str]) -> None:
        """`set_unavailable` for a stored list, which may be all about another model's items."""
        self.answering = self.answering.leaving_out(ids, self.answering.forgotten)

    def forget(self, digests: Digests) -> None:
        """Answer these users as strangers, although the bundle was read before they were forgotten."""
        self.answering = self.answering.leaving_out(self.answering.left_out, digests)

    def answer(self, requests: Sequence[Request], similar: bool = False) -> list[Recommendation]:
        rankings = self.rank(requests, similar)
        for ids, scores, answer in rankings:
            if not answer.items:
                answer.items.extend(map(Item, ids, scores))
        return [ranking.answer for ranking in rankings]

    def rank(self, requests: Sequence[Request], similar: bool = False) -> list[Ranking]:
        return self.answering.rank(requests, similar)

    def _first_requests(self) -> list[Request]:
        catalogue = self.bundle.catalogue
        user = next(iter(catalogue.users.ids[:100].drop_null().to_pylist()), None)
        return [Request(items=items, user=user) for items in (catalogue.items.decode(np.zeros(3, dtype=int)), [])]


def checked(fields: Mapping[str, Any]) -> Request:
    try:
        return Request(**fields)
    except ValidationError as error:
        raise InputError(explain(error)) from None
