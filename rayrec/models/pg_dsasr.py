"""PG-DSASR: price-guided dual attention inside a GRU."""

from typing import Literal, Self, cast

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from rayrec.config.base import DropRate
from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.data.sessions import ANONYMOUS, Sessions
from rayrec.models.base import AttentionConfig, Network
from rayrec.models.layers import Dropout, small_embedding, split_heads
from rayrec.models.side_inputs import EarlierSessions, PriceLevels
from rayrec.models.tables import Table


class PGDSASRConfig(AttentionConfig):
    price_levels: PositiveInt = 10
    """Quantile buckets for prices."""
    price: bool = True
    """Off is PG-DSASR-P."""
    dual: bool = True
    """Off is PG-DSASR-D: one attention over the joined embeddings."""
    cell: Literal["gru", "rnn"] = "gru"
    """`rnn` is PG-DSASR-G."""
    layer_norm: bool = True
    """Normalise the cell's input."""
    query_residual: bool = True
    """Add the query to the attention's output."""
    event_residual: bool = True
    """Add the current event's embeddings too; attention alone cannot tell which event is the newest."""
    user_dropout: DropRate = 0.3
    """Share of training sessions that are shown as anonymous."""


class DualAttention(nn.Module):
    """Independent attentions over several sources, run as one attention with all their heads."""

    def __init__(self, dim: int, heads: int, source_dims: list[int]) -> None:
        super().__init__()
        self.heads = heads
        self.memories = nn.ModuleList(nn.Linear(width, 2 * dim, bias=False) for width in source_dims)
        self.query = nn.Linear(dim, len(source_dims) * dim)
        self.output = nn.Linear(len(source_dims) * dim, dim)

    def remember(self, sources: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Keys and values, each [B, all heads, L, d / heads], for sources [B, L, ·]."""
        pairs = [memory(source).chunk(2, dim=-1) for memory, source in zip(self.memories, sources, strict=True)]
        keys, values = (
            split_heads(torch.cat(parts, -1), self.heads * len(pairs)) for parts in zip(*pairs, strict=True)
        )
        return keys, values

    def forward(self, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        heads = self.query(query).view(len(query), keys.shape[1], 1, -1)
        return self.output(nn.functional.scaled_dot_product_attention(heads, keys, values).flatten(1))


class PGDSASR(Network):
    Config = PGDSASRConfig
    causal = True
    reads_users = True
    length_bands = 2
    config: PGDSASRConfig

    def __init__(self, config: PGDSASRConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        dim = config.dim
        priced = config.price and shape.has_prices
        self.price_levels = PriceLevels(config.price_levels, shape.items) if priced else None
        self.prices = small_embedding(config.price_levels + 1, dim) if priced else None
        self.users = Table(shape.users + 1, dim, std=0.02)
        self.earlier = EarlierSessions()
        self.query = nn.Linear(2 * dim, dim)
        first_sources = [dim] * (1 + priced) if config.dual else [dim * (1 + priced)]
        self.layers = nn.ModuleList(
            DualAttention(dim, config.heads, [dim] * len(first_sources) if depth else first_sources)
            for depth in range(config.layers)
        )
        self.dropout = Dropout(config.dropout)
        self.norm = nn.LayerNorm(dim) if config.layer_norm else nn.Identity()
        self.cell = (nn.GRUCell if config.cell == "gru" else nn.RNNCell)(dim, dim)

    def observe(self, sessions: Sessions) -> None:
        self.earlier.observe(sessions)
        if self.price_levels is not None:
            self.price_levels.observe(sessions.events)

    def notes(self) -> list[str]:
        missing = self.config.price and not self.shape.has_prices
        return ["The log has no prices, so PG-DSASR runs as PG-DSASR-P."] if missing else []

    def rows_in(self, former: Self, items: Tensor, users: Tensor) -> dict[str, Tensor]:
        """A new user starts from the anonymous one's embedding."""
        return super().rows_in(former, items, users) | {"users.weight": F.pad(users + 1, (1, 0), value=ANONYMOUS)}

    def encode(self, batch: Batch) -> Tensor:
        users = batch.users
        if self.training:
            users = users.masked_fill(torch.rand(len(users), device=users.device) < self.config.user_dropout, ANONYMOUS)
        user = self.users(users)
        earlier_items, weights = self.earlier(users, batch.started)
        state = (weights[..., None] * self.items(earlier_items)).sum(1)  # h₀, [B, d]

        sources = [self.embed(batch)]  # each [B, L, d]
        if self.prices is not None and self.price_levels is not None:
            sources.append(self.prices(self.price_levels(batch.items, batch.prices)))
        events = torch.stack(sources).sum(0).unbind(1)
        first, *upper = cast(list[DualAttention], self.layers)
        keys, values = first.remember(sources if self.config.dual else [torch.cat(sources, dim=-1)])
        memories: list[list[tuple[Tensor, Tensor]]] = [[] for _ in upper]

        states = []
        for step, event in enumerate(events, start=1):
            query = self.query(torch.cat([user, state], dim=-1))
            attended = first(query, keys[:, :, :step], values[:, :, :step])
            for layer, memory in zip(upper, memories, strict=True):
                memory.append(layer.remember([attended[:, None]] * len(layer.memories)))
                attended = layer(query, *(torch.cat(steps, dim=2) for steps in zip(*memory, strict=True)))
            inputs = self.dropout(attended)
            if self.config.query_residual:
                inputs = inputs + query
            if self.config.event_residual:
                inputs = inputs + event
            state = self.cell(self.norm(inputs), state)
            states.append(state)
        return torch.stack(states, dim=1)
