"""A request and its answer, the same in Python and over HTTP."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from numbers import Integral
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from rayrec.data.catalogue import MAX_ID_LENGTH
from rayrec.data.context import MAX_HISTORY
from rayrec.data.sessions import SECOND

MAX_LIST, MAX_K = 100_000, 100_000
MAX_ATTRIBUTES, MAX_LABELS = 32, 1000  # in one request, and in one condition
MAX_DETAILED_K = 1000


def _integer_as_text(value: Any) -> Any:
    is_integer = not isinstance(value, (str, bool)) and isinstance(value, Integral)  # the quick check first
    return str(value) if is_integer else value


Id = Annotated[
    str, Field(max_length=MAX_ID_LENGTH), BeforeValidator(_integer_as_text, json_schema_input_type=str | int)
]
Price = Annotated[float, Field(allow_inf_nan=False, ge=-1e30, le=1e30)]
Entry = TypeVar("Entry")
FailFastList = Annotated[list[Entry], Field(fail_fast=True)]  # only the first fault is reported anyway
Name = Annotated[str, Field(max_length=MAX_ID_LENGTH)]
Label = Name | bool | int | Price


class Range(BaseModel):
    """Both ends count."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    min: Price | None = None
    max: Price | None = None


Condition = Label | Annotated[FailFastList[Label], Field(max_length=MAX_LABELS)] | Range


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    items: FailFastList[Id] = Field(max_length=MAX_HISTORY, description="The session's items, oldest first.")
    k: int = Field(10, ge=1, le=MAX_K, description="How many items to return.")
    timestamps: FailFastList[datetime] | None = Field(
        None, max_length=MAX_HISTORY, description="One for each item: Unix seconds or milliseconds, or ISO 8601."
    )
    prices: FailFastList[Price | None] | None = Field(None, max_length=MAX_HISTORY, description="One for each item.")
    events: FailFastList[Id] | None = Field(None, max_length=MAX_HISTORY, description="One type for each item.")
    target: Id | None = Field(None, description="The type of event to predict; by default as in the run.")
    user: Id | None = Field(None, description="With no `items`, the list is for this user's next visit.")
    session: Id | None = Field(None, description="With no `user`, what keeps a caller on one release.")
    now: datetime | None = Field(None, description="When the next click happens; by default the last timestamp.")
    exclude: FailFastList[Id] | None = Field(None, max_length=MAX_LIST, description="Never return these.")
    exclude_seen: bool | None = Field(None, description="Never return one of `items`; by default as in the run.")
    candidates: FailFastList[Id] | None = Field(None, max_length=MAX_LIST, description="Return only these.")
    where: dict[Name, Condition] | None = Field(
        None, max_length=MAX_ATTRIBUTES, description="By attribute: a value, any of a list of values, or a range."
    )
    max_per: dict[Name, Annotated[int, Field(ge=1, le=MAX_K)]] | None = Field(
        None, max_length=MAX_ATTRIBUTES, description="By attribute: the most items that may share a value."
    )
    fields: FailFastList[Name] | None = Field(None, max_length=MAX_ATTRIBUTES, description="Attributes to return.")
    explain: bool = Field(False, description="Say which of the history's items put each item in the list.")

    @model_validator(mode="after")
    def _lists_match(self) -> Self:
        for name, values in (("timestamps", self.timestamps), ("prices", self.prices), ("events", self.events)):
            if values is not None and len(values) != len(self.items):
                raise ValueError(f"{name} has {len(values)} entries, but items has {len(self.items)}.")
        if self.k > MAX_DETAILED_K and (self.max_per or self.fields or self.explain):
            raise ValueError(f"k can be at most {MAX_DETAILED_K} with max_per, fields or explain.")
        return self


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    score: float


@dataclass(frozen=True, slots=True)
class DetailedItem(Item):
    """For a request with `fields` or `explain`."""

    fields: dict[str, Any] | None = field(default=None, hash=False)
    because: list[str] | None = field(default=None, hash=False)


@dataclass(frozen=True, slots=True)
class Recommendation:
    items: list[DetailedItem | Item]
    unknown_items: list[str]
    fallback: bool
    model: str
    version: str
    # These two describe the request. Answers that recommend the same are equal without them.
    unknown_user: bool = field(default=False, compare=False)
    unknown_candidates: list[str] = field(default_factory=list, compare=False)


class Ranking(NamedTuple):
    """An answer whose items are still two plain lists, which are far cheaper to make and to encode."""

    ids: list[str]
    scores: list[float]
    answer: Recommendation  # which has its items only if they carry `fields` or `because`


def microseconds(time: datetime) -> int:
    return round((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() * SECOND)
