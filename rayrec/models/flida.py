"""Flida: local convolution, dates and cross-attention."""

from functools import partial
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.data.sessions import DAY, Sessions
from rayrec.models.base import AttentionConfig, Encoding, Network
from rayrec.models.layers import TransformerBlock, attend, gather, masked_softmax, small_embedding


class FlidaConfig(AttentionConfig):
    filters: PositiveInt = 4
    """Vertical filters."""
    kernel: PositiveInt = 3
    """Their height."""
    convolution: bool = True
    """Off is Flida-1."""
    cross_attention: bool = True
    """Off is Flida-2: the dot product with the last state."""
    dates: bool = True
    """Off is Flida-3: positions in place of dates."""
    local_residual: bool = True
    """Start the blocks' residual path from the convolution's output too, which carries the order of events."""
    local_values: bool = False
    """Let the first block's attention take its values from that path too, in place of the raw item embeddings."""
    shortlist: PositiveInt = 256
    """Items, best by dot product, that the cross-attention rescores."""


class LocalConvolution(nn.Module):
    def __init__(self, dim: int, filters: int, kernel: int) -> None:
        super().__init__()
        self.filters = nn.Parameter(torch.randn(filters, kernel) * kernel**-0.5)
        self.fuse = nn.Linear(filters * dim, dim)

    def forward(self, vectors: Tensor) -> Tensor:
        # Both steps are linear, so the filters fold into the fusing layer and no [B, L, filters, d] tensor is built.
        filters, kernel = self.filters.shape
        weight = torch.einsum("ofd,fk->okd", self.fuse.weight.unflatten(1, (filters, -1)), self.filters).flatten(1)
        padded = F.pad(vectors, (0, 0, kernel - 1, 0))
        windows = torch.cat([padded[:, lag : lag + vectors.shape[1]] for lag in range(kernel)], dim=-1)
        return F.linear(windows, weight, self.fuse.bias)


class DateAttention(nn.Module):
    """Queries and keys come from the local features and the dates; values from what they were made of."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.match, self.value = nn.Linear(2 * dim, 2 * dim), nn.Linear(dim, dim)

    def forward(self, _residual: Tensor, values: Tensor, local: Tensor, dates: Tensor, allowed: Tensor) -> Tensor:
        queries, keys = self.match(torch.cat([local, dates], dim=-1)).chunk(2, dim=-1)
        return attend(queries, keys, self.value(values), self.heads, allowed)


class CrossAttention(nn.Module):
    """Each candidate attends over the history's states, and a linear layer scores the result."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.candidate, self.date, self.key = (nn.Linear(dim, dim, bias=False) for _ in range(3))
        # The value projection and the scoring layer, multiplied out: one number per head and state.
        self.value = nn.Linear(dim, heads, bias=False)

    def forward(self, states: Tensor, dates: Tensor, allowed: Tensor, candidates: Tensor) -> Tensor:
        """States [B, L, d], dates [B, P, d], allowed [B, P, L] and candidates [·, ·, C, d] give [B, P, C]."""
        keys = self.key(states).unflatten(-1, (self.heads, -1))
        keys = keys * keys.shape[-1] ** -0.5
        # Candidates outnumber states, so their projection is applied to the keys instead.
        probes = torch.einsum("blhk,hkd->bhld", keys, self.candidate.weight.unflatten(0, (self.heads, -1)))
        by_item = torch.einsum("bhld,bpcd->bhlpc", probes, candidates)
        by_date = torch.einsum("bphk,blhk->bhpl", self.date(dates).unflatten(-1, (self.heads, -1)), keys)
        # exp(a + b) = exp(a) exp(b), so the softmax's sums are products, and no [B, heads, L, P, C] tensor is built.
        item_terms = (by_item - by_item.detach().amax(2, keepdim=True)).exp()
        date_terms = masked_softmax(by_date, allowed[:, None])
        weights = torch.stack([date_terms * self.value(states).mT[:, :, None], date_terms])
        sums, totals = torch.einsum("kbhpl,bhlpc->kbhpc", weights, item_terms).float()
        return (sums / (totals + 1e-20)).sum(1)


class Flida(Network):
    Config = FlidaConfig
    causal = True
    config: FlidaConfig
    days: Tensor

    def __init__(self, config: FlidaConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        dim = config.dim
        self.shortlist = config.shortlist
        self.dated = config.dates and shape.days > 0
        self.register_buffer("days", torch.zeros(shape.days, dtype=torch.int64))
        self.dates = small_embedding(shape.days if self.dated else config.max_length + 1, dim)
        self.convolution = LocalConvolution(dim, config.filters, config.kernel) if config.convolution else nn.Identity()
        self.blocks = nn.ModuleList(
            TransformerBlock(DateAttention(dim, config.heads), dim, config.dropout, F.relu)
            for _ in range(config.layers)
        )
        self.scorer = CrossAttention(dim, config.heads) if config.cross_attention else None

    def observe(self, sessions: Sessions) -> None:
        if self.dated:
            self.days = torch.from_numpy(np.unique(sessions.events.times // DAY))

    def notes(self) -> list[str]:
        return ["The log has no times, so Flida runs as Flida-3."] if self.config.dates and not self.dated else []

    def rows_in(self, former: Self, items: Tensor, users: Tensor) -> dict[str, Tensor]:
        """A new date starts from the nearest earlier one."""
        days = F.pad(self.days, (0, self.shape.days - len(self.days)), value=2**62)
        dates = (torch.searchsorted(former.days.cpu(), days, right=True) - 1).clamp(min=0)
        return super().rows_in(former, items, users) | ({"dates.weight": dates} if self.dated else {})

    def when(self, times: Tensor, positions: Tensor) -> Tensor:
        """The embedding of the nearest trained date that is not later, or of the position."""
        if not self.dated:
            return self.dates(positions.expand_as(times))
        return self.dates((torch.searchsorted(self.days, times // DAY, right=True) - 1).clamp(min=0))

    def encode(self, batch: Batch) -> Tensor:
        raw = self.embed(batch) * (self.config.dim**0.5 if self.config.cosine else 1)  # [B, L, d]
        local, dates = self.convolution(raw), self.when(batch.times, batch.positions)
        states = raw + local + dates if self.config.local_residual else raw
        values = states if self.config.local_values else raw
        for block in self.blocks:
            states = values = local = block(states, values, local, dates, batch.visible_from(batch.positions))
        return states

    def forward(self, batch: Batch, positions: Tensor) -> Encoding:
        states = self.encode(batch)
        queries = self.as_queries(gather(states, positions))
        if self.scorer is None:
            return Encoding(queries)
        target_dates = self.when(batch.now, positions + 1)
        return Encoding(queries, partial(self.scorer, states, target_dates, batch.visible_from(positions)))
