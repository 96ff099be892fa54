"""The items that a folder of shards describes."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rayrec.data.attributes import Attributes, parquet_bytes
from rayrec.data.catalogue import Vocabulary
from rayrec.data.text import WORDS, AttributeEncoder, Kind

IDS = "ids.parquet"


@dataclass(frozen=True)
class Items:
    ids: Vocabulary
    is_listed: np.ndarray  # in an item table, so that the item is known before its first event
    attributes: Attributes
    from_log: tuple[str, ...] = ()  # the attributes that the log's own columns gave, and no table

    @classmethod
    def none(cls) -> "Items":
        return cls(Vocabulary(pa.array([], pa.large_string())), np.zeros(0, bool), Attributes.none(0))

    def encoded(self, learned: dict[str, Kind], text_encoder: str, is_known: np.ndarray | None = None) -> "Items":
        """With vectors of the `learned` attributes, from an encoder that has seen the known items alone."""
        known = self.attributes if is_known is None else self.attributes.take(np.flatnonzero(is_known))
        if not learned or not len(known):
            return self
        encoder = AttributeEncoder.fit(known.columns, learned, text_encoder)
        if not len(encoder.tokens):  # no two items have anything in common
            return self
        vectors = encoder.encode(self.attributes.columns)
        return replace(self, attributes=replace(self.attributes, vectors=vectors, encoder=encoder))

    def over(self, earlier: "Items") -> "Items":
        """These items, and what only the `earlier` ones tell.

        An item that has left the table keeps its attributes. A column that has left it goes, as it may be private.
        """
        if not len(earlier.ids):
            return self
        ids = Vocabulary.of(pa.chunked_array([self.ids.ids, earlier.ids.ids]))
        new, old = (items.attributes.take(items.ids.encode(ids.ids)) for items in (self, earlier))
        is_listed = np.pad(self.is_listed, (0, len(ids) - len(self.ids)))
        columns, kinds = old.columns | new.columns, old.kinds | new.kinds
        if self.is_listed.any():
            kinds = {name: kind for name, kind in kinds.items() if name in new.kinds or name in earlier.from_log}
            columns = {name: columns[name] for name in kinds}
        for name in old.columns.keys() & new.columns.keys():
            if old.columns[name].type == new.columns[name].type:
                former = pc.if_else(is_listed, None, old.columns[name])
                columns[name] = pc.coalesce(new.columns[name], former)
        from_log = (*self.from_log, *(name for name in earlier.from_log if name not in new.kinds))
        merged = Items(ids, is_listed, replace(Attributes.none(len(ids)), columns=columns, kinds=kinds), from_log)
        encoders = [one.encoder for one in (old, new) if one.encoder]
        learned = {name: kinds[name] for encoder in encoders for name in encoder.kinds if name in kinds}
        return merged.encoded(learned, (encoders and encoders[-1].language_model) or WORDS)

    def catalogue_after(self, clicked: Vocabulary) -> Vocabulary:
        """The items with events, and then the listed ones with none, if their attributes can tell what they are."""
        if self.attributes.encoder is None:
            return clicked
        unclicked = self.ids.ids.filter(self.is_listed & (clicked.encode(self.ids.ids) < 0))
        return Vocabulary(pa.concat_arrays([clicked.ids, unclicked]))

    def attributes_of(self, items: Vocabulary) -> Attributes:
        return self.attributes.take(self.ids.encode(items.ids)) if len(self.ids) else Attributes.none(len(items))

    def digest(self) -> int:
        """Of all but the vectors, whose last bits may differ between machines. 0 for no items."""
        if not len(self.ids):
            return 0
        encoder, order = self.attributes.encoder, pc.sort_indices(self.ids.ids)
        digest = hashlib.sha256(
            repr((self.attributes.kinds, encoder and (encoder.kinds, encoder.language_model))).encode()
        )
        for column in (self.ids.ids, *self.attributes.columns.values()):
            digest.update("\0".join(column.take(order).cast(pa.string()).fill_null("").to_pylist()).encode())
        return int.from_bytes(digest.digest()[:8])

    def to_files(self) -> dict[str, bytes]:
        ids = pa.table(
            {"id": self.ids.ids, "is_listed": self.is_listed}, metadata={"from_log": json.dumps(self.from_log)}
        )
        return {IDS: parquet_bytes(ids)} | self.attributes.to_files() if len(ids) else {}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "Items":
        if not files:
            return cls.none()
        ids = pq.read_table(pa.BufferReader(files[IDS]))
        attributes = Attributes.from_files(files, len(ids))
        recorded = (ids.schema.metadata or {}).get(b"from_log")
        from_log = tuple(json.loads(recorded)) if recorded else ("title", "category", "brand")  # which any log may have
        return cls(Vocabulary(ids["id"].combine_chunks()), ids["is_listed"].to_numpy(), attributes, from_log)
