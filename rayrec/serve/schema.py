"""The HTTP interface: bodies, limits and the OpenAPI document."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from rayrec.request import MAX_K, Recommendation, Request

MAX_BODY_BYTES = 2 << 20
MAX_BATCH = 256


class BatchRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    requests: list[Request] = Field(max_length=MAX_BATCH)

    @model_validator(mode="after")
    def _answer_is_bounded(self) -> Self:
        if sum(request.k for request in self.requests) > MAX_K:
            raise ValueError(f"k: the values of a batch add up to more than {MAX_K}.")
        return self


class BatchAnswer(BaseModel):
    results: list[Recommendation]


class Problem(BaseModel):
    detail: str


def openapi(models: list[str], route: str, needs_key: bool) -> dict[str, Any]:
    kinds: list[Any] = [Request, Recommendation, BatchRequest, BatchAnswer, Problem]
    adapters: Any = [(kind, "validation", TypeAdapter(kind)) for kind in kinds]
    references, definitions = TypeAdapter.json_schemas(adapters, ref_template="#/components/schemas/{model}")

    def json_of(kind: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": references[kind, "validation"]}}}

    def post(summary: str, asked: Any, answered: Any) -> dict[str, Any]:
        problems = {"401": "No valid API key", "413": f"A body over {MAX_BODY_BYTES} bytes", "422": "An invalid field"}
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
