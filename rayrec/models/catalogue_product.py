"""The product of queries with every item vector, which is most of the cost of ranking."""

import torch
from torch import Tensor

USUAL_BATCH = 64


class CatalogueProduct:
    """On x86, oneDNN with a table packed once is two to three times as fast as a plain float32 product."""

    def __init__(self, table: Tensor) -> None:
        self.table = table
        x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX") and torch.backends.mkldnn.is_available()
        packable = x86 and table.is_cpu and table.dtype == torch.float32
        self.packed = torch.ops.mkldnn._reorder_linear_weight(table, USUAL_BATCH) if packable else None

    def __call__(self, queries: Tensor) -> Tensor:
        if self.packed is None:
            return queries @ self.table.T
        return torch.ops.mkldnn._linear_pointwise(queries.detach(), self.packed, None, "none", [], "")
