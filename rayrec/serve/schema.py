"""The HTTP interface: bodies, limits and the OpenAPI document."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any, Self

import pydantic_core
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from rayrec.config.base import explain
from rayrec.request import MAX_HISTORY, MAX_K, MAX_LIST, FailFastList, Ranking, Recommendation, Request

MAX_BODY_BYTES = 2 << 20
MAX_BATCH = 256
LIMITS = {"body_bytes": MAX_BODY_BYTES, "items": MAX_HISTORY, "k": MAX_K, "list": MAX_LIST, "batch": MAX_BATCH}
SMALL_BODY_BYTES = 32 << 10
ITEMS_PER_PIECE = 1000
ANSWER = TypeAdapter(Recommendation)
ANSWER_OPENING = b'{"items":['


class Refusal(Exception):
    """A request that gets a `Problem` for its answer."""

    def __init__(self, status: int, detail: str, headers: dict[str, str] | None = None) -> None:
        self.status, self.detail, self.headers = status, detail, headers


class BatchRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    requests: FailFastList[Request] = Field(max_length=MAX_BATCH)

    @model_validator(mode="after")
    def _answer_is_bounded(self) -> Self:
        if sum(request.k for request in self.requests) > MAX_K:
            raise ValueError(f"k: the values of a batch add up to more than {MAX_K}.")
        return self


class BatchAnswer(BaseModel):
    results: list[Recommendation]


class Problem(BaseModel):
    detail: str


def parse(body: bytes | bytearray, many: bool) -> list[Request]:
    kind: Any = BatchRequest if many else Request
    try:
        if len(body) < SMALL_BODY_BYTES:
            parsed = kind.model_validate_json(body)
        else:
            parsed = kind.model_validate(_with_few_keys(pydantic_core.from_json(body)))
    except ValidationError as error:
        raise Refusal(422, explain(error)) from None
    except ValueError as error:
        raise Refusal(422, f"Invalid JSON: {error}.") from None
    return parsed.requests if many else [parsed]


def _with_few_keys(body: Any) -> Any:
    """Validation reports every unknown key. One more key than a request has is enough to keep an unknown one."""
    if not isinstance(body, dict):
        return body
    kept = dict(islice(body.items(), len(Request.model_fields) + 1))
    kept |= {key: body[key] for key in ("items", "requests") if key in body}
    if isinstance(requests := kept.get("requests"), list):
        kept["requests"] = [*map(_with_few_keys, requests[: MAX_BATCH + 1])]
    return kept


def answer_pieces(ranking: Ranking) -> Iterator[bytes]:
    """The JSON of a `Recommendation`, in pieces that each take under a millisecond."""
    yield ANSWER_OPENING
    for start in range(0, len(ranking.ids), ITEMS_PER_PIECE):
        pairs = zip(*(column[start : start + ITEMS_PER_PIECE] for column in (ranking.ids, ranking.scores)), strict=True)
        items = pydantic_core.to_json([{"id": item, "score": score} for item, score in pairs], inf_nan_mode="null")
        yield (b"," if start else b"") + items[1:-1]
    yield ANSWER.dump_json(ranking.answer).removeprefix(ANSWER_OPENING)


def body_pieces(rankings: Iterable[Ranking], many: bool) -> Iterator[bytes]:
    """The JSON of a `BatchAnswer`, or else of the only answer."""
    if many:
        yield b'{"results":['
    for position, ranking in enumerate(rankings):
        if position:
            yield b","
        yield from answer_pieces(ranking)
    if many:
        yield b"]}"


@cache
def openapi(models: tuple[str, ...], route: str, needs_key: bool) -> dict[str, Any]:
    kinds: list[Any] = [Request, Recommendation, BatchRequest, BatchAnswer, Problem]
    adapters: Any = [(kind, "validation", TypeAdapter(kind)) for kind in kinds]
    references, definitions = TypeAdapter.json_schemas(adapters, ref_template="#/components/schemas/{model}")

    def json_of(kind: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": references[kind, "validation"]}}}

    def post(summary: str, asked: Any, answered: Any) -> dict[str, Any]:
        problems = {
            "401": "No valid API key",
            "408": "A body that did not arrive in time",
            "413": f"A body over {MAX_BODY_BYTES} bytes",
            "422": "An invalid field",
        }
        responses = {status: {"description": text} | json_of(Problem) for status, text in problems.items()}
        responses |= {"200": {"description": summary} | json_of(answered), "503": {"description": "The queue is full"}}
        return {
            "post": {"summary": summary, "requestBody": {"required": True} | json_of(asked), "responses": responses}
        }

    about = {"/ready": "The model is loaded and warm", "/info": "The served models, their settings and the limits"}
    paths = {
        path: {"get": {"summary": text, "responses": {"200": {"description": text}}}} for path, text in about.items()
    }
    for prefix in ("", *(f"/models/{name}" for name in models)):
        paths[f"{prefix}/recommend"] = post("The likeliest next items", Request, Recommendation)
        paths[f"{prefix}/recommend/batch"] = post("An answer for each request", BatchRequest, BatchAnswer)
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
