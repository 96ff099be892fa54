"""A replica: HTTP in, batches through the recommenders, JSON out."""

import asyncio
import logging
import time
from typing import Any, NamedTuple

import pydantic_core
import torch
from pydantic import TypeAdapter, ValidationError
from ray import serve
from ray.serve import metrics
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from rayrec.artifacts.releases import Release, ReleaseStore
from rayrec.config.base import explain
from rayrec.errors import unknown
from rayrec.recommender import Recommender
from rayrec.request import MAX_HISTORY, MAX_K, MAX_LIST, Recommendation, Request
from rayrec.serve import schema
from rayrec.serve.access import is_allowed

logger = logging.getLogger("ray.serve")
MAX_BATCH_SIZE = 64
SMALL_BODY_BYTES = 16 << 10  # a larger one is parsed off the event loop
POLL_SECONDS = 1
ANSWER = TypeAdapter(Recommendation)


class Call(NamedTuple):
    model: str
    requests: list[Request]


class Replica:
    """Its routes are few, and matching them by hand costs far less than a web framework."""

    def __init__(self, store: ReleaseStore, release: Release, key_digest: bytes | None) -> None:
        torch.set_num_threads(1)
        device = "cuda" if release.serve.gpus and torch.cuda.is_available() else "cpu"
        self.store, self.key_digest, self.route = store, key_digest, release.serve.route.rstrip("/")
        self.models = {name: Recommender(store.bundle(version), device) for name, version in release.versions.items()}
        self.winner = next(iter(self.models))
        for recommender in self.models.values():
            recommender.warm_up()
        self.unavailable_stamp: Any = None
        self._read_unavailable()
        self.polling = asyncio.get_running_loop().create_task(self._poll_unavailable())
        self.pages = {"/ready": {"ready": True}, "/info": self._info()}
        self.pages["/openapi.json"] = schema.openapi(list(self.models), release.serve.route, key_digest is not None)
        self.batch_sizes = metrics.Histogram(
            "rayrec_batch_size", "Requests ranked together.", [1, 2, 4, 8, 16, 32, 64, 256]
        )
        self.latencies = metrics.Histogram(
            "rayrec_ranking_ms", "Time to rank a batch.", [1, 2, 5, 10, 25, 50, 100, 1000]
        )
        self.unknown_items = metrics.Counter("rayrec_unknown_items", "Items in requests that the model does not know.")
        self.fallbacks = metrics.Counter("rayrec_fallbacks", "Requests answered with the popular items.")

    def reconfigure(self, label: dict[str, str]) -> None:
        """Serve requires this of a deployment with a `user_config`. Ours only tells commands where the store is."""

    async def __call__(self, http: HttpRequest) -> Response:
        path = http.scope["path"].removeprefix(self.route)
        if (
            self.key_digest
            and path != "/ready"
            and not is_allowed(http.headers.get("authorization", ""), self.key_digest)
        ):
            return _problem(401, "Send the API key as 'Authorization: Bearer KEY'.", {"WWW-Authenticate": "Bearer"})
        if path in self.pages:
            return _json(pydantic_core.to_json(self.pages[path])) if http.method == "GET" else _only("GET")
        prefix, found, action = path.partition("/recommend")
        model = prefix.removeprefix("/models/") or self.winner
        if not found or action not in ("", "/batch"):
            return _problem(404, "No such path. See /openapi.json.")
        if model not in self.models:
            return _problem(404, str(unknown("model", model, self.models)))
        return await self._recommend(http, model, many=bool(action)) if http.method == "POST" else _only("POST")

    async def _recommend(self, http: HttpRequest, model: str, many: bool) -> Response:
        body = bytearray()
        async for chunk in http.stream():
            body += chunk
            if len(body) > schema.MAX_BODY_BYTES:
                return _problem(413, f"body: more than {schema.MAX_BODY_BYTES} bytes.")
        parse: Any = (schema.BatchRequest if many else Request).model_validate_json
        try:  # before batching, where one exception would fail every request of the batch
            parsed = parse(body) if len(body) < SMALL_BODY_BYTES else await asyncio.to_thread(parse, body)
        except ValidationError as error:
            return _problem(422, explain(error))
        answers = await self._batched(Call(model, parsed.requests if many else [parsed]))
        return _json(b'{"results":[%b]}' % b",".join(answers) if many else answers[0])

    @serve.batch(max_batch_size=MAX_BATCH_SIZE, batch_wait_timeout_s=0)
    async def _batched(self, calls: list[Call]) -> list[list[bytes]]:
        """Whatever arrived while the last batch was ranked; a lone request waits for nothing."""
        began = time.perf_counter()
        answers, encoded = await asyncio.to_thread(self._answer, calls)
        self.latencies.observe((time.perf_counter() - began) * 1000)
        self.batch_sizes.observe(len(answers))
        if count := sum(len(answer.unknown_items) for answer in answers):
            self.unknown_items.inc(count)
        if count := sum(answer.fallback for answer in answers):
            self.fallbacks.inc(count)
        return encoded

    def _answer(self, calls: list[Call]) -> tuple[list[Recommendation], list[list[bytes]]]:
        answers = {
            model: self.models[model].answer(
                [request for call in calls if call.model == model for request in call.requests]
            )
            for model in {call.model for call in calls}
        }
        encoded = {model: map(ANSWER.dump_json, own) for model, own in answers.items()}
        by_call = [[next(encoded[call.model]) for _ in call.requests] for call in calls]
        return [answer for own in answers.values() for answer in own], by_call

    async def _poll_unavailable(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await asyncio.to_thread(self._read_unavailable)
            except (OSError, ValueError) as error:
                logger.warning("Keeping the former list of unavailable items: %s", error)

    def _read_unavailable(self) -> None:
        info = self.store.unavailable_file.info()
        # An object store dates files to the second, so one that has only just changed may have changed twice.
        if (stamp := (info.mtime_ns, info.size)) != self.unavailable_stamp or time.time_ns() - (
            info.mtime_ns or 0
        ) < 3e9:
            items = self.store.unavailable()
            for recommender in self.models.values():
                recommender.set_unavailable(items)
            self.unavailable_stamp = stamp

    def _info(self) -> dict[str, Any]:
        models = {
            name: one.manifest.model_dump(include={"params", "shape", "exclude_seen", "training"})
            | {"version": one.version, "reranked": one.bundle.reranker is not None}
            for name, one in self.models.items()
        }
        limits = {
            "body_bytes": schema.MAX_BODY_BYTES,
            "items": MAX_HISTORY,
            "k": MAX_K,
            "list": MAX_LIST,
            "batch": schema.MAX_BATCH,
        }
        return {"model": self.winner, "version": self.models[self.winner].version, "models": models, "limits": limits}


def _json(body: bytes, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(body, status, headers, media_type="application/json")


def _problem(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return _json(pydantic_core.to_json({"detail": detail}), status, headers)


def _only(method: str) -> Response:
    return _problem(405, f"Use {method}.", {"Allow": method})
