"""A shop's rules about attributes: which items may be listed, and how many of a kind."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.data.attributes import AVAILABLE, Attributes, as_label
from rayrec.errors import InputError
from rayrec.kernel import kernel

CACHED_BYTES = 64 << 20


class Between(NamedTuple):
    low: float
    high: float


class OneOf(NamedTuple):
    labels: tuple[str, ...]


Conditions = tuple[tuple[str, Between | OneOf], ...]


class LabelIndex(NamedTuple):
    """The items of label `labels[name]` are `items[starts[label]:starts[label + 1]]`."""

    labels: dict[str, int]
    starts: np.ndarray
    items: np.ndarray


class Rules:
    """Each attribute is indexed when it is first asked for. Case and outer spaces make no difference to a label."""

    def __init__(self, attributes: Attributes) -> None:
        self.attributes = attributes
        self.penalties: Callable[[Conditions], np.ndarray]
        self.penalties = lru_cache(min(CACHED_BYTES // (4 * len(attributes)) + 1, 1024))(self._penalties)
        self.groups, self.numbers, self.index = cache(self._groups), cache(self._numbers), cache(self._index)

    def condition(self, name: str, wanted: Between | Sequence[object]) -> tuple[str, Between | OneOf]:
        """A checked condition, from a range or from any of some values."""
        name = self.attributes.named(name)
        is_number = self.attributes.kinds[name] == "number"
        if isinstance(wanted, Between):
            if not is_number:
                raise InputError(f"where: {name!r} is not a number, so it takes values and no min or max.")
            return name, wanted
        labels = tuple(map(as_label, wanted))
        try:
            return name, OneOf(tuple(repr(float(label)) for label in labels) if is_number else labels)
        except ValueError:
            raise InputError(f"where: {name!r} is a number, so it takes numbers, or min and max.") from None

    def within_caps(self, ranked: np.ndarray, caps: Mapping[str, int], k: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The places of the first `k` ranked items that keep to the caps.

        If there are fewer, also which of the catalogue's items could still follow them, or are among them.
        """
        groups = np.stack([self.groups(name)[ranked] for name in caps])
        places = _first_within_caps(groups, np.array(list(caps.values())), k)
        if len(places) == k:
            return places, None
        has_room = np.ones(len(self.attributes), bool)
        for name, own in zip(caps, groups[:, places], strict=True):
            values, counts = np.unique(own[own >= 0], return_counts=True)
            has_room &= ~np.isin(self.groups(name), values[counts == caps[name]])
        has_room[ranked[places]] = True
        return places, has_room

    def _penalties(self, conditions: Conditions) -> np.ndarray:
        """To add to the catalogue's scores: 0 where all the conditions hold, and else -inf."""
        return penalties_outside(np.logical_and.reduce([self._holds(*condition) for condition in conditions]))

    def _holds(self, name: str, wanted: Between | OneOf) -> np.ndarray:
        if isinstance(wanted, Between):
            return (wanted.low <= self.numbers(name)) & (self.numbers(name) <= wanted.high)
        if self.attributes.kinds[name] == "number":
            return np.isin(self.numbers(name), np.array(wanted.labels, float))
        (labels, starts, items), holds = self.index(name), np.zeros(len(self.attributes), bool)
        for label in map(labels.get, _folded(pa.array(wanted.labels, pa.string())).to_pylist()):
            if label is not None:
                holds[items[starts[label] : starts[label + 1]]] = True
        return holds

    def _numbers(self, name: str) -> np.ndarray:
        return self.attributes.columns[name].to_numpy(zero_copy_only=False)

    def _groups(self, name: str) -> np.ndarray:
        """A number for each item's value, or -1 if it has none."""
        values = self.attributes.columns[name]
        values = values if self.attributes.kinds[name] == "number" else _folded(values)
        return values.dictionary_encode().indices.fill_null(-1).to_numpy()

    def _index(self, name: str) -> LabelIndex:
        """`Makeup|Nails` answers to either part, and to the whole."""
        values = self.attributes.columns[name].fill_null("true" if name == AVAILABLE else "")
        items = np.arange(len(values))
        if self.attributes.kinds[name] == "category":
            parts = pc.split_pattern(values, "|")
            values, items = pa.concat_arrays([values, parts.flatten()]), np.append(items, pc.list_parent_indices(parts))
        encoded = _folded(values).dictionary_encode()
        pairs = np.unique(encoded.indices.to_numpy().astype(np.int64) << 32 | items)
        labels = {label: number for number, label in enumerate(encoded.dictionary.to_pylist()) if label}
        starts = np.searchsorted(pairs >> 32, np.arange(len(encoded.dictionary) + 1))
        return LabelIndex(labels, starts, pairs.astype(np.int32))


def penalties_outside(is_allowed: np.ndarray) -> np.ndarray:
    return np.array([-np.inf, 0], np.float32).take(is_allowed.view(np.uint8))


def _folded(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(pc.utf8_lower(pc.utf8_normalize(texts, "NFKC")))


@kernel
def _first_within_caps(groups: np.ndarray, caps: np.ndarray, k: int) -> np.ndarray:
    places, count = np.empty(k, np.int64), 0
    for place in range(groups.shape[1]):
        fits = count < k
        for rule, cap in enumerate(caps):
            group = groups[rule, place]
            fits = fits and (group < 0 or np.count_nonzero(groups[rule][places[:count]] == group) < cap)
        if fits:
            places[count], count = place, count + 1
    return places[:count]
