"""A Faiss index of a network's item vectors, which proposes a query's likely best items without scoring them all."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from rayrec.models.base import Network

CELLS_PER_ROOT = 2  # there are this many cells for each square root of the catalogue's size
ITEMS_PER_CELL_TO_LEARN, ROUNDS = 48, 8
ITEMS_PER_CHUNK = 200_000
POOL, ITEMS_READ_FOR_POOL = 192, 60_000


@dataclass(frozen=True)
class Index:
    """Items lie in cells around centres, as four-bit codes of every two dimensions. A query reads its nearest cells.

    Inner products with the codes are rough, so what this proposes must be scored again.
    """

    cells: Any  # a faiss.IndexIVFPQFastScan
    probes: int = 1  # how many cells a query reads

    @classmethod
    def of(cls, model: Network) -> "Index":
        """The model must be on a CPU."""
        faiss, items = _faiss(), _known_items(model)
        count = max(min(int(CELLS_PER_ROOT * len(items) ** 0.5), len(items) // ITEMS_PER_CELL_TO_LEARN), 1)
        sample = _rows(model, np.random.default_rng(0).permutation(items)[: count * ITEMS_PER_CELL_TO_LEARN])
        width = sample.shape[1]
        cells = faiss.index_factory(width, f"IVF{count},PQ{width // 2}x4fsr", faiss.METRIC_INNER_PRODUCT)
        cells.cp.niter, cells.cp.min_points_per_centroid, cells.pq.cp.min_points_per_centroid = ROUNDS, 1, 1
        cells.train(sample)
        return cls(cells)._with(model, items)

    @property
    def cell_count(self) -> int:
        return self.cells.nlist

    @property
    def pool(self) -> int:
        """How many items to propose. The more are read, the more of them get a high rough score by chance."""
        read = self.cells.ntotal * self.probes / self.cell_count
        return int(POOL * max(read / ITEMS_READ_FOR_POOL, 1) ** 0.5)

    def search(
        self, queries: np.ndarray, bias_weight: float, count: int, widening: float = 1, among: np.ndarray | None = None
    ) -> np.ndarray:
        """[B, count] items, filled up with -1. `among` marks those that may be found; `widening` reads more cells."""
        faiss, padded = _faiss(), np.zeros((len(queries), self.cells.d), np.float32)
        padded[:, : queries.shape[1]], padded[:, -1] = queries, bias_weight
        options = faiss.SearchParametersIVF(nprobe=min(int(self.probes * widening), self.cell_count))
        if among is not None:
            selector = faiss.IDSelectorBitmap(np.packbits(among, bitorder="little"))
            options.sel = selector  # which holds only a pointer to it
        return self.cells.search(padded, count, params=options)[1]

    def with_changed(self, model: Network, items: np.ndarray) -> "Index":
        """A copy in which these items have the vectors that the model gives them now."""
        faiss = _faiss()
        cells = faiss.deserialize_index(faiss.serialize_index(self.cells))
        cells.remove_ids(items.astype(np.int64))
        return replace(self, cells=cells)._with(model, items if model.knows is None else items[model.knows[items]])

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(
            {"cells": _faiss().serialize_index(self.cells), "probes": np.array([self.probes])}
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> "Index":
        arrays = safetensors.numpy.load(content)
        return cls(_faiss().deserialize_index(arrays["cells"]), int(arrays["probes"][0]))

    def _with(self, model: Network, items: np.ndarray) -> "Index":
        for start in range(0, len(items), ITEMS_PER_CHUNK):
            chunk = items[start : start + ITEMS_PER_CHUNK].astype(np.int64)
            self.cells.add_with_ids(_rows(model, chunk), chunk)
        return self


def _known_items(model: Network) -> np.ndarray:
    return np.arange(model.shape.items) if model.knows is None else np.flatnonzero(model.knows)


@torch.inference_mode()
def _rows(model: Network, items: np.ndarray) -> np.ndarray:
    """The items' vectors at an even width, whose last column has their bias in the units of the others."""
    rows = np.zeros((len(items), model.config.dim // 2 * 2 + 2), np.float32)
    rows[:, : model.config.dim] = model.items(torch.from_numpy(items)).numpy()
    if model.cold_bias is not None:
        rows[:, -1] = model.cold_bias.numpy()[items] / model.config.scale
    return rows


def _faiss() -> Any:
    """Only a large catalogue pays for its import. It takes as many threads as torch has been given."""
    import faiss

    faiss.omp_set_num_threads(torch.get_num_threads())
    return faiss
