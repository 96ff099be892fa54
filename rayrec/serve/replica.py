"""A replica: HTTP in, batches through the recommenders, JSON out."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import pydantic_core
from ray import serve
from ray.serve import metrics
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from rayrec.artifacts.releases import Release, ReleaseStore
from rayrec.cluster.assigned import claim_device
from rayrec.config.plugins import RegisteredModels
from rayrec.errors import unknown
from rayrec.recommender import Recommender
from rayrec.request import Ranking, Request
from rayrec.serve import schema
from rayrec.serve.access import is_allowed
from rayrec.serve.heavy import HeavyLane, in_groups, is_light
from rayrec.serve.loaded import LoadedRelease
from rayrec.serve.scaling import WAITING
from rayrec.serve.schema import Refusal
from rayrec.serve.uploads import Uploads

MAX_BATCH_SIZE = 64
MAX_WAITING = {"light": 256, "heavy": 128}
POLL_SECONDS = 1


class Call(NamedTuple):
    recommender: Recommender
    requests: list[Request]
    many: bool


class Replica:
    """Its routes are few, and matching them by hand costs far less than a web framework."""

    def __init__(
        self, store: ReleaseStore, release: Release, key_digest: bytes | None, device: str, _: RegisteredModels
    ) -> None:
        self.loaded = LoadedRelease(store, release, claim_device(1, device))
        self.key_digest, self.route = key_digest, release.serve.route.rstrip("/")
        self.raylet = os.getppid()
        self.pages = {"/ready": self._ready, "/info": self._info, "/openapi.json": self._openapi}
        self.uploads, self.waiting = Uploads(), Counter[str]()
        self.ranking_thread = ThreadPoolExecutor(1)
        self.heavy_lane = HeavyLane(self.ranking_thread)
        self.polling = asyncio.get_running_loop().create_task(self._poll())
        self.batch_sizes = metrics.Histogram(
            "rayrec_batch_size", "Requests ranked together.", [1, 2, 4, 8, 16, 32, 64, 256]
        )
        self.latencies = metrics.Histogram(
            "rayrec_ranking_ms", "Time to rank a batch.", [1, 2, 5, 10, 25, 50, 100, 1000]
        )
        self.unknown_items = metrics.Counter("rayrec_unknown_items", "Items in requests that the model does not know.")
        self.fallbacks = metrics.Counter("rayrec_fallbacks", "Requests answered with the popular items.")

    def reconfigure(self, label: dict[str, Any]) -> None:
        """Serve requires this of a deployment with a `user_config`. Ours only tells commands what is deployed."""

    async def record_autoscaling_stats(self) -> dict[str, int]:
        return {WAITING: self.waiting.total()}

    async def __call__(self, http: HttpRequest) -> Response:
        self.loaded.has_been_asked = True
        try:
            return Response(await self._route(http), media_type="application/json")
        except Refusal as refusal:
            problem = pydantic_core.to_json({"detail": refusal.detail})
            return Response(problem, refusal.status, refusal.headers, media_type="application/json")

    async def _route(self, http: HttpRequest) -> bytes:
        path, models = http.scope["path"].removeprefix(self.route), self.loaded.models
        digest = None if path == "/ready" else self.key_digest
        if digest and not is_allowed(http.headers.get("authorization", ""), digest):
            raise Refusal(401, "Send the API key as 'Authorization: Bearer KEY'.", {"WWW-Authenticate": "Bearer"})
        if path in self.pages:
            _require_method(http, "GET")
            return pydantic_core.to_json(self.pages[path]())
        prefix, found, action = path.partition("/recommend")
        model = prefix.removeprefix("/models/") or next(iter(models))
        if not found or action not in ("", "/batch"):
            raise Refusal(404, "No such path. See /openapi.json.")
        if model not in models:
            raise Refusal(404, str(unknown("model", model, models)))
        _require_method(http, "POST")
        body, many = await self.uploads.read(http.receive), bool(action)
        # Parsed before batching, where one exception would fail every request of the batch.
        if len(body) < schema.SMALL_BODY_BYTES and is_light(requests := schema.parse(body, many)):
            return await self._wait_for("light", self._batched, Call(models[model], requests, many))
        return await self._wait_for("heavy", self.heavy_lane.join, self._heavy_pieces(models[model], body, many))

    async def _wait_for(self, lane: str, answer: Callable[[Any], Awaitable[bytes]], work: Any) -> bytes:
        """Each lane has a queue of its own, which a request joins only once its body is whole."""
        if self.waiting[lane] >= MAX_WAITING[lane]:
            raise Refusal(503, f"Too many {lane} requests are waiting.")
        self.waiting[lane] += 1
        try:
            return await answer(work)
        finally:
            self.waiting[lane] -= 1

    @serve.batch(max_batch_size=MAX_BATCH_SIZE, batch_wait_timeout_s=0)
    async def _batched(self, calls: list[Call]) -> list[bytes]:
        """Whatever arrived while the last batch was ranked; a lone request waits for nothing."""
        self.heavy_lane.give_way()
        return await asyncio.get_running_loop().run_in_executor(self.ranking_thread, self._answer, calls)

    def _answer(self, calls: list[Call]) -> list[bytes]:
        requests: dict[Recommender, list[Request]] = {}
        for call in calls:
            requests.setdefault(call.recommender, []).extend(call.requests)
        rankings = {recommender: iter(self._rank(recommender, own)) for recommender, own in requests.items()}
        return [
            b"".join(schema.body_pieces(islice(rankings[call.recommender], len(call.requests)), call.many))
            for call in calls
        ]

    def _heavy_pieces(self, recommender: Recommender, body: bytearray, many: bool) -> Iterator[bytes]:
        requests = schema.parse(body, many)
        yield b""  # so that a long parse is a turn by itself
        rankings = (one for group in in_groups(requests) for one in self._rank(recommender, group))
        yield from schema.body_pieces(rankings, many)

    def _rank(self, recommender: Recommender, requests: list[Request]) -> list[Ranking]:
        began = time.perf_counter()
        rankings = recommender.rank(requests)
        self.latencies.observe((time.perf_counter() - began) * 1000)
        self.batch_sizes.observe(len(rankings))
        if count := sum(len(ranking.answer.unknown_items) for ranking in rankings):
            self.unknown_items.inc(count)
        if count := sum(ranking.answer.fallback for ranking in rankings):
            self.fallbacks.inc(count)
        return rankings

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await asyncio.to_thread(self.loaded.catch_up)

    def _ready(self) -> dict[str, bool]:
        if os.getppid() != self.raylet:  # a replica can outlive it, where nothing would replace or update it
            raise Refusal(503, "This replica's Ray node has ended.")
        return {"ready": True}

    def _info(self) -> dict[str, Any]:
        models = {
            name: one.manifest.model_dump(include={"params", "shape", "exclude_seen", "training"})
            | {"version": one.version, "reranked": one.bundle.reranker is not None}
            for name, one in self.loaded.models.items()
        }
        winner = next(iter(models))
        return {"model": winner, "version": models[winner]["version"], "models": models, "limits": schema.LIMITS}

    def _openapi(self) -> dict[str, Any]:
        return schema.openapi(tuple(self.loaded.models), self.route or "/", self.key_digest is not None)


def _require_method(http: HttpRequest, method: str) -> None:
    if http.method != method:
        raise Refusal(405, f"Use {method}.", {"Allow": method})
