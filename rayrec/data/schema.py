"""The fields of an event. One that is declared here reaches shards, histories, batches and requests."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pyarrow as pa


def _stored(column: str, kind: pa.DataType, **options: Any) -> Any:
    return field(metadata={"stored": pa.field(column, kind)}, **options)


@dataclass(frozen=True)
class Events:
    """One array for each field, all of one shape: NumPy's on the host, or tensors on a device."""

    items: Any = _stored("item", pa.string())  # in memory, int32 catalogue indices
    times: Any = _stored("time", pa.int64())  # microseconds; in a log with no times, any rising number
    prices: Any = _stored("price", pa.float32())  # NaN where there is none
    types: Any = _stored("type", pa.int8(), default=None)  # places in the log's `EventTypes`; by default the first

    def __post_init__(self) -> None:
        if self.types is None:
            object.__setattr__(self, "types", np.zeros(self.times.shape, np.int8))

    def __getitem__(self, selection: Any) -> "Events":
        return self.map(lambda array: array[selection])

    def map(self, change: Callable[[Any], Any]) -> "Events":
        return Events(*map(change, vars(self).values()))


STORED_FIELDS: dict[str, pa.Field] = {one.name: one.metadata["stored"] for one in fields(Events)}
# Items, times and types have rules of their own. Any other field is a number that passes through as it is.
VALUE_FIELDS = {name: stored for name, stored in STORED_FIELDS.items() if name not in ("items", "times", "types")}
