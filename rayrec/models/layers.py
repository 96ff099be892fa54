"""Building blocks that several models share."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def gather(states: Tensor, positions: Tensor) -> Tensor:
    """The rows of `states` [B, L, d] at `positions` [B or 1, P]."""
    return states.gather(1, positions[..., None].expand(len(states), -1, states.shape[-1]))


def lags_between(positions: Tensor) -> Tensor:
    """From positions [1, L], how far each of them [1, L, 1] lies after each other one [1, 1, L]."""
    return positions[:, :, None] - positions[:, None]


def input_gain(dim: int, unit_length: bool) -> float:
    """The factor that gives unit-length vectors entries of about 1, for layers that no norm comes before."""
    return dim**0.5 if unit_length else 1.0


def masked_softmax(logits: Tensor, allowed: Tensor) -> Tensor:
    """Softmax over the allowed entries of the last axis; zeros where none is allowed."""
    return logits.masked_fill(~allowed, torch.finfo(logits.dtype).min).softmax(-1) * allowed


def split_heads(states: Tensor, heads: int) -> Tensor:
    """[B, L, d] to [B, heads, L, d / heads]."""
    return states.unflatten(-1, (heads, -1)).transpose(1, 2)


def join_heads(states: Tensor) -> Tensor:
    return states.transpose(1, 2).flatten(2)


def attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int, allowed: Tensor) -> Tensor:
    """Multi-head attention of queries [B, P, d] over the keys [B, L, d] that `allowed` [B, P, L] marks."""
    queries, keys, values = (split_heads(states, heads) for states in (queries, keys, values))
    logits = queries @ keys.mT * queries.shape[-1] ** -0.5
    return join_heads(logits.masked_fill(~allowed[:, None], -torch.inf).softmax(-1) @ values)


def recurrent(rnn: nn.Module, inputs: Tensor, start: Tensor | None = None) -> Tensor:
    """An RNN's states [B, L, d]. Under autocast, cuDNN's would compute in float16, whose gradients underflow."""
    if not inputs.is_cuda:
        return rnn(inputs, start)[0]
    with torch.autocast("cuda", enabled=False):
        return rnn(inputs.float(), start)[0]


def small_embedding(rows: int, dim: int) -> nn.Embedding:
    """A table that starts quieter than the unit-length item vectors it is added to."""
    table = nn.Embedding(rows, dim)
    nn.init.normal_(table.weight, std=0.02)
    return table


class CachingModule(nn.Module):
    """Its cached properties, which are worked out from its weights, last until `train` or `eval` is called."""

    def train(self, mode: bool = True) -> Self:
        for name in [name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)]:
            delattr(self, name)
        return super().train(mode)


class Dropout(nn.Module):
    """Dropout in steps of 1/256. One random word decides eight entries, which is far quicker on a CPU."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.threshold = round(rate * 256)

    def forward(self, states: Tensor) -> Tensor:
        if not self.training or not self.threshold:
            return states
        words = torch.empty(states.numel() // 8 + 1, dtype=torch.int64, device=states.device).random_(-(2**63), None)
        draws = words.view(torch.uint8)[: states.numel()].view(states.shape).to(states.dtype)
        return states * draws.sub_(self.threshold - 1).clamp_(0, 1).mul_(256 / (256 - self.threshold))


class FeedForward(nn.Module):
    """Two layers with dropout and a residual."""

    def __init__(self, dim: int, dropout: float, activation: Callable[[Tensor], Tensor] = F.gelu) -> None:
        super().__init__()
        self.inner, self.outer = nn.Linear(dim, dim), nn.Linear(dim, dim)
        self.activation, self.dropout = activation, Dropout(dropout)

    def forward(self, states: Tensor) -> Tensor:
        return states + self.dropout(self.outer(self.activation(self.inner(states))))


class SelfAttention(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads, self.project = heads, nn.Linear(dim, 3 * dim)

    def forward(self, states: Tensor, allowed: Tensor, whole: Tensor | None = None) -> Tensor:
        """`states` may be just the start of the `whole` sequence, if no other outputs are needed."""
        queries, keys, values = self.project(states if whole is None else whole).chunk(3, dim=-1)
        return attend(queries if whole is None else queries[:, : states.shape[1]], keys, values, self.heads, allowed)


class InterestAttention(nn.Module):
    """Attention over a fixed number of interests, pooled from the sequence: softmax(Q f(K)ᵀ / √d) f(V)."""

    def __init__(self, dim: int, heads: int, interests: int) -> None:
        super().__init__()
        self.heads, self.project = heads, nn.Linear(dim, 3 * dim)
        self.interests = nn.Linear(dim, interests, bias=False)

    def pool(self, states: Tensor, mask: Tensor) -> Tensor:
        """f(X) = softmax(X δᵀ)ᵀ X, from [B, L, d] to [B, interests, d]."""
        return (self.interests(states).softmax(-1) * mask[..., None]).mT @ states

    def forward(self, states: Tensor, allowed: Tensor) -> Tensor:
        queries, keys, values = self.project(states).chunk(3, dim=-1)
        keys, values = self.pool(keys, allowed[:, 0]), self.pool(values, allowed[:, 0])
        return attend(queries, keys, values, self.heads, allowed.new_ones(1, 1, 1))


class TransformerBlock(nn.Module):
    """Attention, then a feed-forward layer, each with a residual and layer norm."""

    def __init__(
        self, attention: nn.Module, dim: int, dropout: float, activation: Callable[[Tensor], Tensor] = F.gelu
    ) -> None:
        super().__init__()
        self.attention, self.dropout = attention, Dropout(dropout)
        self.feed_forward = FeedForward(dim, dropout, activation)
        self.attention_norm, self.output_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)

    def forward(self, states: Tensor, *context: Tensor) -> Tensor:
        states = self.attention_norm(states + self.dropout(self.attention(states, *context)))
        return self.output_norm(self.feed_forward(states))


class SoftAttention(nn.Module):
    """Σᵢ βᵢ xᵢ with βᵢ = qᵀ σ(W₁ guide + W₂ xᵢ + c), unnormalised."""

    def __init__(self, dim: int, guide_dim: int) -> None:
        super().__init__()
        self.guide, self.key = nn.Linear(guide_dim, dim), nn.Linear(dim, dim, bias=False)
        self.weight = nn.Linear(dim, 1, bias=False)

    def forward(self, guides: Tensor, states: Tensor, allowed: Tensor) -> Tensor:
        """Guides [B, P, ·], states [B, L, d] and `allowed` [B, P, L] give [B, P, d]."""
        gates = torch.sigmoid(self.guide(guides)[:, :, None] + self.key(states)[:, None])
        return (self.weight(gates)[..., 0] * allowed) @ states
