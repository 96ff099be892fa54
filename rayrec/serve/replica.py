"""A replica: which path leads where, and who may take it."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pydantic_core
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from rayrec.artifacts.releases import Release, ReleaseStore
from rayrec.artifacts.traffic import TrafficLog
from rayrec.cluster.assigned import claim_device
from rayrec.config.plugins import RegisteredModels
from rayrec.errors import unknown
from rayrec.serve import schema
from rayrec.serve.access import Guard
from rayrec.serve.answering import Answerer, Route
from rayrec.serve.console.page import page
from rayrec.serve.console.questions import Console
from rayrec.serve.heavy import is_light
from rayrec.serve.loaded import LoadedRelease
from rayrec.serve.scaling import WAITING
from rayrec.serve.schema import Refusal
from rayrec.serve.upkeep import Upkeep
from rayrec.serve.uploads import Uploads
from rayrec.serve.writers import EventWriter, ItemWriter, ListWriter, event_rows

MAX_WAITING = {"light": 256, "heavy": 128, "writing": 512}
LIST_PATHS = re.compile("(/models/(?P<model>[^/]+))?/(?P<action>recommend|similar)(?P<batch>/batch)?")
JSON = "application/json"


class Replica:
    """Its routes are few, and matching them by hand costs far less than a web framework."""

    def __init__(self, store: ReleaseStore, release: Release, guard: Guard, device: str, _: RegisteredModels) -> None:
        self.guard, self.route, self.raylet = guard, release.serve.route.rstrip("/"), os.getppid()
        self.uploads, self.waiting, ranking_thread = Uploads(), Counter[str](), ThreadPoolExecutor(1)
        self.loaded = LoadedRelease(store, release, claim_device(1, device))
        lists, self.events = ListWriter(TrafficLog(store), release), EventWriter(TrafficLog(store))
        self.answerer = Answerer(self.loaded, lists, ranking_thread)
        self.items, self.console = ItemWriter(self.loaded), Console(store, self.loaded, self.answerer.heavy_lane)
        self.pages = {"/ready": self._ready, "/info": self._info, "/openapi.json": self._openapi}
        self.writes = {"/events": self._log_events, "/items": self._change_items}
        self.upkeep = Upkeep(store, self.loaded, lists)

    def reconfigure(self, label: dict[str, Any]) -> None:
        """Serve requires this of a deployment with a `user_config`. Ours only tells commands what is deployed."""

    async def record_autoscaling_stats(self) -> dict[str, int]:
        return {WAITING: self.waiting["light"] + self.waiting["heavy"]}

    async def __del__(self) -> None:
        """Serve awaits this once the last request is answered."""
        if hasattr(self, "upkeep"):
            await self.upkeep.finish()

    async def __call__(self, http: HttpRequest) -> Response:
        self.loaded.has_been_asked = True
        path = http.scope["path"].removeprefix(self.route)
        try:
            if path.startswith("/console"):
                return await self._console(http, path.removeprefix("/console"))
            return Response(await self._route(http, path), media_type=JSON)
        except Refusal as refusal:
            return Response(pydantic_core.to_json({"detail": refusal.detail}), refusal.status, refusal.headers, JSON)

    async def _route(self, http: HttpRequest, path: str) -> bytes:
        if path != "/ready":
            self.guard.admit_reader(http.headers)
        if found := LIST_PATHS.fullmatch(path):
            return await self._list(http, found["model"], found["action"] == "similar", bool(found["batch"]))
        if path in self.pages:
            schema.require_method(http.method, "GET")
            return pydantic_core.to_json(self.pages[path]())
        if path in self.writes:
            self.guard.admit_writer(http.headers)
            stored = await self._wait_for("writing", self.writes[path], await self._body(http))
            return pydantic_core.to_json(schema.Stored(stored=stored))
        raise Refusal(404, "No such path. See /openapi.json.")

    async def _list(self, http: HttpRequest, name: str | None, similar: bool, many: bool) -> bytes:
        models = self.loaded.models
        if name and name not in models:
            raise Refusal(404, str(unknown("model", name, models)))
        body, route = await self._body(http), Route(models[name] if name else None, similar, many)
        if len(body) < schema.SMALL_BODY_BYTES and is_light(requests := schema.parse(body, many)):
            return await self._wait_for("light", self.answerer.light, requests, route)
        return await self._wait_for("heavy", self.answerer.heavy, body, route)

    async def _console(self, http: HttpRequest, path: str) -> Response:
        self.guard.admit_to_console(http.headers)
        if path in self.console.questions:
            answer = await self._wait_for("heavy", self.console.answer, path, await self._body(http))
            return Response(answer, media_type=JSON)
        if path not in ("", "/status"):
            raise Refusal(404, "No such path. The console is at /console.")
        schema.require_method(http.method, "GET")
        if path:
            return Response(await self.console.status(), headers={"Cache-Control": "no-store"}, media_type=JSON)
        html, headers = page()
        return Response(html, headers=headers, media_type="text/html")

    async def _change_items(self, body: bytearray) -> int:
        rows = await asyncio.to_thread(lambda: schema.parse_as(schema.Items, body).model_dump()["items"])
        await self.items.write(rows)
        return len(rows)

    async def _log_events(self, body: bytearray) -> int:
        if not self.loaded.release.serve.log_days:
            raise Refusal(409, "This server logs nothing, as serve.log_days is 0.")
        rows = await asyncio.to_thread(lambda: event_rows(schema.parse_as(schema.Events, body).events))
        await self.events.write(rows)
        return len(rows)

    async def _body(self, http: HttpRequest) -> bytearray:
        schema.require_method(http.method, "POST")
        return await self.uploads.read(http.receive)

    async def _wait_for[Done](self, lane: str, answer: Callable[..., Awaitable[Done]], *arguments: Any) -> Done:
        """Each lane has a queue of its own, which a request joins only once its body is whole."""
        if self.waiting[lane] >= MAX_WAITING[lane]:
            raise Refusal(503, f"Too many {lane} requests are waiting.")
        self.waiting[lane] += 1
        try:
            return await answer(*arguments)
        finally:
            self.waiting[lane] -= 1

    def _ready(self) -> dict[str, bool]:
        if os.getppid() != self.raylet:  # a replica can outlive it, where nothing would replace or update it
            raise Refusal(503, "This replica's Ray node has ended.")
        return {"ready": True}

    def _info(self) -> dict[str, Any]:
        models = {
            name: one.manifest.model_dump(include={"params", "shape", "exclude_seen", "training"})
            | {
                "version": one.version,
                "reranked": one.bundle.reranker is not None,
            }
            | {"attributes": one.attributes, "event_types": one.event_types}
            for name, one in self.loaded.models.items()
        }
        current, release = self.loaded.arms["current"], self.loaded.release
        new = release.experiment and {
            "model": release.model,
            "version": release.version,
            "share": release.experiment.share,
        }
        served = {"model": current.model, "version": current.version, "experiment": new}
        return served | {"models": models, "limits": schema.LIMITS}

    def _openapi(self) -> dict[str, Any]:
        return schema.openapi(tuple(self.loaded.models), self.route or "/", self.guard.digest is not None)
