"""The HTTP interface: bodies, limits and the OpenAPI document."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any, Self

import pydantic_core
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from rayrec.config.base import explain
from rayrec.data.sessions import SECOND
from rayrec.request import (
    MAX_HISTORY,
    MAX_K,
    MAX_LIST,
    FailFastList,
    Id,
    Ranking,
    Recommendation,
    Request,
    microseconds,
)

MAX_BODY_BYTES = 2 << 20
MAX_BATCH = 256
MAX_WRITTEN = 10_000  # events or items in one request
MAX_SECONDS_AHEAD = 3600
LIMITS = {"body_bytes": MAX_BODY_BYTES, "items": MAX_HISTORY, "k": MAX_K, "list": MAX_LIST, "batch": MAX_BATCH}
SMALL_BODY_BYTES = 32 << 10
ITEMS_PER_PIECE = 1000
ANSWER = TypeAdapter(Recommendation)
ANSWER_OPENING = b'{"items":['


class Refusal(Exception):
    """A request that gets a `Problem` for its answer."""

    def __init__(self, status: int, detail: str, headers: dict[str, str] | None = None) -> None:
        self.status, self.detail, self.headers = status, detail, headers


def require_method(given: str, method: str) -> None:
    if given != method:
        raise Refusal(405, f"Use {method}.", {"Allow": method})


class BatchRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    requests: FailFastList[Request] = Field(max_length=MAX_BATCH)

    @model_validator(mode="after")
    def _answer_is_bounded(self) -> Self:
        if sum(request.k for request in self.requests) > MAX_K:
            raise ValueError(f"k: the values of a batch add up to more than {MAX_K}.")
        return self


@dataclass(frozen=True, slots=True)
class Answer(Recommendation):
    request_id: str = field(kw_only=True)


class BatchAnswer(BaseModel):
    results: list[Answer]


class Event(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    request_id: Id | None = Field(None, description="That of the list in which the item was shown.")
    user: Id | None = None
    session: Id | None = None
    item: Id
    event: str = Field("click", min_length=1, max_length=100, description="Such as `click`, `cart` or `purchase`.")
    time: datetime | None = Field(None, description="Unix seconds or milliseconds, or ISO 8601. By default, now.")

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not self.item or not (self.user or self.session or self.request_id):
            raise ValueError("An event needs an item, and a user, a session or a request_id.")
        if self.time and not 0 <= microseconds(self.time) / SECOND <= time.time() + MAX_SECONDS_AHEAD:
            raise ValueError("time lies before 1970, or over an hour ahead of the server's clock.")
        return self


class Events(BaseModel):
    model_config = ConfigDict(extra="forbid")

    events: FailFastList[Event] = Field(max_length=MAX_WRITTEN)


class ItemChange(BaseModel):
    """Any other key is an attribute, such as `title` or `available`. One that is left out stays; null removes it."""

    model_config = ConfigDict(extra="allow")

    id: Id


class Items(BaseModel):
    model_config = ConfigDict(extra="forbid")

    items: FailFastList[ItemChange] = Field(max_length=MAX_WRITTEN)


class Stored(BaseModel):
    stored: int


class Problem(BaseModel):
    detail: str


def parse(body: bytes | bytearray, many: bool) -> list[Request]:
    return parse_as(BatchRequest, body).requests if many else [parse_as(Request, body)]


def parse_as[Body: BaseModel](kind: type[Body], body: bytes | bytearray) -> Body:
    try:
        if len(body) < SMALL_BODY_BYTES:
            return kind.model_validate_json(body)
        return kind.model_validate(_with_few_keys(pydantic_core.from_json(body)))
    except ValidationError as error:
        raise Refusal(422, explain(error)) from None
    except ValueError as error:
        raise Refusal(422, f"Invalid JSON: {error}.") from None


def _with_few_keys(body: Any) -> Any:
    """Validation reports every unknown key. One more key than a request has is enough to keep an unknown one."""
    if not isinstance(body, dict):
        return body
    kept = dict(islice(body.items(), len(Request.model_fields) + 1))
    kept |= {key: body[key] for key in ("items", "requests") if key in body}
    if isinstance(requests := kept.get("requests"), list):
        kept["requests"] = [*map(_with_few_keys, requests[: MAX_BATCH + 1])]
    return kept


def answer_pieces(ranking: Ranking, request_id: str) -> Iterator[bytes]:
    """The JSON of an `Answer`, in pieces that each take under a millisecond."""
    yield ANSWER_OPENING
    for start in range(0, 0 if ranking.answer.items else len(ranking.ids), ITEMS_PER_PIECE):  # or it has them itself
        pairs = zip(*(column[start : start + ITEMS_PER_PIECE] for column in (ranking.ids, ranking.scores)), strict=True)
        items = pydantic_core.to_json([{"id": item, "score": score} for item, score in pairs], inf_nan_mode="null")
        yield (b"," if start else b"") + items[1:-1]
    yield b'%b,"request_id":"%b"}' % (ANSWER.dump_json(ranking.answer)[len(ANSWER_OPENING) : -1], request_id.encode())


def body_pieces(answers: Iterable[Iterable[bytes]], many: bool) -> Iterator[bytes]:
    """The JSON of a `BatchAnswer`, or else of the only answer."""
    if many:
        yield b'{"results":['
    for position, pieces in enumerate(answers):
        if position:
            yield b","
        yield from pieces
    if many:
        yield b"]}"


@cache
def openapi(models: tuple[str, ...], route: str, needs_key: bool) -> dict[str, Any]:
    kinds: list[Any] = [Request, Answer, BatchRequest, BatchAnswer, Events, Items, Stored, Problem]
    adapters: Any = [(kind, "validation", TypeAdapter(kind)) for kind in kinds]
    references, definitions = TypeAdapter.json_schemas(adapters, ref_template="#/components/schemas/{model}")

    def json_of(kind: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": references[kind, "validation"]}}}

    def post(summary: str, asked: Any, answered: Any, refusals: dict[str, str] | None = None) -> dict[str, Any]:
        problems = (refusals or {}) | {
            "401": "No valid API key",
            "408": "A body that did not arrive in time",
            "413": f"A body over {MAX_BODY_BYTES} bytes",
            "422": "An invalid field",
        }
        responses = {status: {"description": text} | json_of(Problem) for status, text in problems.items()}
        responses |= {"200": {"description": summary} | json_of(answered), "503": {"description": "Try again later"}}
        return {
            "post": {"summary": summary, "requestBody": {"required": True} | json_of(asked), "responses": responses}
        }

    about = {"/ready": "The model is loaded and warm", "/info": "The served models, their settings and the limits"}
    paths = {
        path: {"get": {"summary": text, "responses": {"200": {"description": text}}}} for path, text in about.items()
    }
    for prefix in ("", *(f"/models/{name}" for name in models)):
        paths[f"{prefix}/recommend"] = post("The likeliest next items", Request, Answer)
        paths[f"{prefix}/recommend/batch"] = post("An answer for each request", BatchRequest, BatchAnswer)
        paths[f"{prefix}/similar"] = post("The items most like the given ones", Request, Answer)
        paths[f"{prefix}/similar/batch"] = post("Similar items for each request", BatchRequest, BatchAnswer)
    writing = {"403": "No key beyond loopback, or a web page from another origin"}
    paths["/items"] = post("Add or change items", Items, Stored, writing)
    paths["/events"] = post("Log what users did", Events, Stored, writing | {"409": "Logging is off"})
    return {
        "openapi": "3.1.0",
        "info": {"title": "rayrec", "version": "1"},
        "servers": [{"url": route}],
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"key": []}] if needs_key else [],
    }
