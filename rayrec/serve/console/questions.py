"""The answers to the page's questions. None of them is logged."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow.compute as pc
import pydantic_core
import ray
from pydantic import BaseModel, Field

from rayrec.artifacts.releases import Release, ReleaseStore
from rayrec.config.plugins import RegisteredModels
from rayrec.data.attributes import AVAILABLE, TITLE
from rayrec.errors import InputError, cause_of
from rayrec.recommender import Recommender
from rayrec.request import Request
from rayrec.serve.heavy import HeavyLane
from rayrec.serve.loaded import LoadedRelease
from rayrec.serve.schema import Refusal, parse_as
from rayrec.serve.status.application import application_status

FRESH_SECONDS = 5
FOUND_ITEMS, LISTED_ITEMS, FILTERS, SUGGESTED_VALUES = 8, 10, 8, 200


class Search(BaseModel):
    text: str = Field(max_length=1000)


class Console:
    def __init__(self, store: ReleaseStore, loaded: LoadedRelease, lane: HeavyLane) -> None:
        self._store, self._loaded, self._lane = store, loaded, lane
        self._status: asyncio.Task[bytes] | None = None
        self._fresh_until = 0.0
        self.questions: dict[str, Callable[[bytearray], Any]] = {
            "/items": self._items,
            "/filters": self._filters,
            "/lists": self._lists,
        }

    async def status(self) -> bytes:
        """One reading at a time, which all who ask meanwhile share."""
        if self._status is None or (self._status.done() and time.monotonic() > self._fresh_until):
            self._status = asyncio.create_task(self._read_status())
        return await asyncio.shield(self._status)

    async def answer(self, path: str, body: bytearray) -> bytes:
        def pieces() -> Iterator[bytes]:
            yield pydantic_core.to_json(self.questions[path](body))

        return await self._lane.join(pieces())

    async def _read_status(self) -> bytes:
        """In another process, since it reads the whole log."""
        try:
            return await ray.remote(num_cpus=0)(_status).remote(self._store, self._loaded.release, RegisteredModels())
        except ray.exceptions.RayError as error:
            raise Refusal(503, str(cause_of(error))) from None
        finally:
            self._fresh_until = time.monotonic() + FRESH_SECONDS

    def _items(self, body: bytearray) -> list[dict[str, Any]]:
        text, found = parse_as(Search, body).text, dict[str, Any]()
        for model in self._loaded.arms.values():
            for item in model.find_items(text, FOUND_ITEMS):
                found[item.id] = found.get(item.id) or (item.fields or {}).get(TITLE)
        return [{"id": item, "title": title} for item, title in found.items()][:FOUND_ITEMS]

    def _filters(self, _: bytearray) -> list[dict[str, Any]]:
        """Numbers, and categories with their commonest values."""
        filters = {}
        for model in self._loaded.arms.values():
            for name, kind in model.attributes.items():
                if kind != "text" and name != AVAILABLE:
                    filters[name] = {"name": name, "values": _commonest(model, name) if kind == "category" else None}
        return list(filters.values())[:FILTERS]

    def _lists(self, body: bytearray) -> dict[str, Any]:
        request = parse_as(Request, body).model_copy(update={"k": LISTED_ITEMS, "explain": True})
        return {arm: self._explained(model, request) for arm, model in self._loaded.arms.items()}

    def _explained(self, model: Recommender, request: Request) -> dict[str, Any]:
        try:
            [answer] = model.answer([request])
        except InputError as error:  # the other arm may know the attribute
            return {"items": [], "problem": str(error)}
        items = []
        for item in answer.items:
            because = [self._titled(one) for one in getattr(item, "because", ()) if one != "popular"]
            items.append(self._titled(item.id) | {"because": because})
        return {"items": items}

    def _titled(self, item: str) -> dict[str, Any]:
        """From whichever arm has a title for it."""
        for model in self._loaded.arms.values():
            catalogue = model.bundle.catalogue
            [row] = catalogue.items.look_up([item])
            if row >= 0 and TITLE in model.attributes and (title := catalogue.attributes.columns[TITLE][row].as_py()):
                return {"id": item, "title": title}
        return {"id": item}


def _status(store: ReleaseStore, release: Release, _: RegisteredModels) -> bytes:
    recorded = next((one for one in store.history()[-1:] if one.rollout == release.rollout), release)
    return application_status(store, recorded).model_dump_json().encode()


def _commonest(model: Recommender, name: str) -> list[str]:
    counted = pc.value_counts(model.bundle.catalogue.attributes.columns[name].drop_null())
    counts = Counter[str]()
    for one in counted.sort("descending", by="counts")[: 10 * SUGGESTED_VALUES].to_pylist():
        counts.update(dict.fromkeys(one["values"].split("|"), one["counts"]))
    return sorted(value for value, _ in counts.most_common(SUGGESTED_VALUES))
