"""What a model was trained on. This is the one place where users' ids become indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.data.attributes import Attributes
from rayrec.data.context import Context
from rayrec.data.schema import Events
from rayrec.data.sessions import DAY, UNKNOWN

MAX_ID_LENGTH = 1024  # in a request, and of an added item
MAX_IDS_IN_A_DICT = 2_000_000
TRENDING_HALF_LIFE = 14 * DAY


class Vocabulary:
    """Distinct ids; the index of an id is its position."""

    def __init__(self, ids: pa.Array) -> None:
        self.ids = ids

    @classmethod
    def of(cls, values: pa.DictionaryArray | pa.ChunkedArray) -> "Vocabulary":
        return cls(pc.unique(values).cast(pa.large_string()).drop_null())

    def __len__(self) -> int:
        return len(self.ids)

    def extended(self, ids: list[str]) -> "Vocabulary":
        longer = Vocabulary(pa.concat_arrays([self.ids, pa.array(ids, self.ids.type)]))
        longer._indices = self._indices | {one: len(self) + index for index, one in enumerate(ids)}  # with bare ids
        return longer

    def encode(self, values: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Indices for a column of a log."""
        indices = pc.index_in(values, self.ids, skip_nulls=True)
        if self._bare_ids is not None:
            indices = pc.coalesce(indices, pc.index_in(values, self._bare_ids, skip_nulls=True))
        return indices.fill_null(UNKNOWN).to_numpy().astype(np.int32)

    def look_up(self, ids: Sequence[str]) -> np.ndarray:
        """Indices for the few ids of a request, where `encode` would hash the whole vocabulary again."""
        return np.array([self._indices.get(one, UNKNOWN) for one in ids], dtype=np.int32)

    def decode(self, indices: np.ndarray) -> list[str]:
        return self._objects[indices].tolist()

    @cached_property
    def _objects(self) -> np.ndarray:
        return self.ids.to_numpy(zero_copy_only=False)

    @cached_property
    def _indices(self) -> dict[str, int]:
        bare = [] if self._bare_ids is None else self._bare_ids.to_pylist()
        return {one: index for ids in (bare, self._objects) for index, one in enumerate(ids)}

    @cached_property
    def _bare_ids(self) -> pa.Array | None:
        """Ids that all end in `.0` were whole numbers before an export made floats of them, and a shop sends those."""
        are_floats = len(self) and pc.all(pc.ends_with(self.ids, ".0")).as_py()
        return pc.utf8_slice_codeunits(self.ids, 0, -2) if are_floats else None


class HashedVocabulary(Vocabulary):
    """It looks ids up by sorted hashes, in a tenth of a dict's memory. A forgotten user's id is null."""

    def look_up(self, ids: Sequence[str]) -> np.ndarray:
        if not len(self) or not any(ids):
            return np.full(len(ids), UNKNOWN, np.int32)
        (hashes, indices), wanted = self._by_hash, np.array([hash(one) for one in ids])
        places = hashes.searchsorted(wanted).clip(max=len(hashes) - 1)
        return np.where(hashes[places] == wanted, indices[places], np.int32(UNKNOWN))

    def decode(self, indices: np.ndarray) -> list[str]:
        return self.ids.take(indices).to_pylist()

    def extended(self, ids: list[str]) -> Vocabulary:
        longer = HashedVocabulary(pa.concat_arrays([self.ids, pa.array(ids, self.ids.type)]))
        (hashes, indices), new = self._by_hash, np.array([hash(one) for one in ids])
        places, order = hashes.searchsorted(np.sort(new)), new.argsort()
        longer._by_hash = np.insert(hashes, places, new[order]), np.insert(indices, places, len(self) + order)
        return longer

    def __getstate__(self) -> dict[str, pa.Array]:
        return {"ids": self.ids}  # Python hashes text differently in each process

    @cached_property
    def _by_hash(self) -> tuple[np.ndarray, np.ndarray]:
        spellings = [self.ids] if self._bare_ids is None else [self.ids, self._bare_ids]
        chunks = (ids[start : start + 10_000].to_pylist() for ids in spellings for start in range(0, len(ids), 10_000))
        hashes = np.fromiter((hash(one) for chunk in chunks for one in chunk), np.int64)
        order = hashes.argsort()
        return hashes[order], (order % len(self)).astype(np.int32)


def vocabulary_for(ids: pa.Array) -> Vocabulary:
    """For answering requests: the quicker kind, unless it would take too much memory."""
    return HashedVocabulary(ids) if len(ids) > MAX_IDS_IN_A_DICT else Vocabulary(ids)


@dataclass(frozen=True)
class Shape:
    """All that a model must know of its data in order to allocate its weights."""

    items: int
    users: int = 0
    days: int = 0  # distinct calendar dates; none in a log with no times
    has_prices: bool = False
    attribute_width: int = 0  # of the items' attribute vectors
    event_types: int = 0


@dataclass(frozen=True)
class Catalogue:
    items: Vocabulary
    users: Vocabulary
    popularity: np.ndarray  # events per item. One with none is cold: only its attributes are known
    shape: Shape
    last_time: int
    context: Context
    attributes: Attributes
    trending: np.ndarray  # what a stranger is shown, by its score
    added: int = 0  # how many of the last items came after training


def trending_counts(events: Events, items: int) -> np.ndarray:
    """Each item's events, of which older ones count less, though never nothing."""
    weights = np.maximum(0.5 ** ((events.times.max() - events.times) / TRENDING_HALF_LIFE), 1e-9)
    return np.bincount(events.items, weights, items).astype(np.float32)
