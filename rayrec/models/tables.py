"""Tables with a row for each item or user, which are too large to update whole at every step."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Table(nn.Module):
    """An embedding table. For an optimiser that sets `lookups`, only the rows that were looked up get gradients.

    Unlike a sparse gradient's, their shapes follow from the batch's shapes alone.
    """

    def __init__(self, rows: int, dim: int, std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(rows, dim).normal_(std=std))
        self.lookups: list[tuple[Tensor, Tensor]] | None = None  # ids and their rows

    def forward(self, ids: Tensor) -> Tensor:
        if self.lookups is None:
            return F.embedding(ids, self.weight)
        rows = F.embedding(ids, self.weight.detach()).requires_grad_()
        self.lookups.append((ids, rows))
        return rows


def unit(vectors: Tensor) -> Tensor:
    """Vectors scaled to length 1."""
    return _Unit.apply(vectors) if vectors.requires_grad else vectors * inverse_length(vectors)


def inverse_length(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).clamp_(min=1e-6).reciprocal_()


class _Unit(torch.autograd.Function):
    """Its gradient takes half as many passes over the vectors as autograd's."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor) -> Tensor:
        scale = inverse_length(vectors)
        ctx.save_for_backward(units := vectors * scale, scale)
        return units

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Tensor:
        (gradient,), (units, scale) = upstream, ctx.saved_tensors
        along = (gradient * units).sum(-1, keepdim=True)
        return torch.addcmul(gradient, units, along, value=-1).mul_(scale)
