"""The large matrix products, which are most of the cost of training and ranking.

On x86 they go to oneDNN. Torch's own float32 product leaves AVX-512 unused on AMD's CPUs, and is half as fast there.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

HAS_ONEDNN = torch.backends.cpu.get_cpu_capability().startswith("AVX") and torch.backends.mkldnn.is_available()
USUAL_BATCH = 64
MAX_PACKED_BYTES = 512 << 20  # laying a table out takes its size again, for a moment
MIN_MULTIPLICATIONS = 4_000_000  # for fewer, setting oneDNN up takes longer than it saves


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` of a matrix."""
    if (
        len(inputs) * weight.numel() < MIN_MULTIPLICATIONS
        or not _suits_onednn(inputs)
        or torch.is_autocast_enabled("cpu")
    ):
        return F.linear(inputs, weight, bias)
    return _OneDnnLinear.apply(inputs, weight, bias)


class CatalogueProduct:
    """The product of queries with every item vector, from a table that is laid out for it once."""

    def __init__(self, table: Tensor, scales: Tensor | None = None) -> None:
        """`scales` has a factor for each row."""
        self.scales = scales
        self.is_packed = _suits_onednn(table) and table.nbytes <= MAX_PACKED_BYTES
        self.table = torch.ops.mkldnn._reorder_linear_weight(table, USUAL_BATCH) if self.is_packed else table

    def __call__(self, queries: Tensor, bias: Tensor | None = None) -> Tensor:
        product = _onednn if self.is_packed else F.linear
        if self.scales is None:
            return product(queries.detach(), self.table, bias)
        scores = product(queries.detach(), self.table, None).mul_(self.scales)
        return scores if bias is None else scores.add_(bias)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _onednn(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradient, (inputs, weight) = upstream[0].contiguous(), ctx.saved_tensors
        by_bias = gradient.sum(0) if ctx.needs_input_grad[2] else None
        by_inputs = _onednn(gradient, weight.T) if ctx.needs_input_grad[0] else None
        return by_inputs, _onednn(inputs.T, gradient.T).T, by_bias


def _suits_onednn(matrix: Tensor) -> bool:
    return HAS_ONEDNN and matrix.is_cpu and matrix.dtype == torch.float32


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # It falls back to a far slower kernel for a weight that is neither a whole matrix nor the transpose of one.
    if not weight.is_mkldnn and not weight.T.is_contiguous():
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
