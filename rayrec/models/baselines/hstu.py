"""HSTU (Zhai et al., 2024): gated attention with no softmax, biased by how far apart two events are."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.data.sessions import SECOND
from rayrec.models.base import AttentionConfig, Network
from rayrec.models.layers import Dropout, input_gain, join_heads, lags_between, small_embedding, split_heads

TIME_BUCKETS, BUCKET_WIDTH = 72, 0.301  # in the logarithm of seconds, which reaches past fifty years


class HSTUConfig(AttentionConfig):
    times: bool = True
    """Bias the attention by the time between events, if the log has times."""


class Transducer(nn.Module):
    def __init__(self, config: HSTUConfig, timed: bool) -> None:
        super().__init__()
        self.heads, self.dropout = config.heads, Dropout(config.dropout)
        self.project, self.output = nn.Linear(config.dim, 4 * config.dim, bias=False), nn.Linear(config.dim, config.dim)
        self.by_lag = nn.Parameter(torch.randn(config.max_length) * 0.02)
        self.by_time = nn.Parameter(torch.randn(TIME_BUCKETS) * 0.02) if timed else None

    def forward(self, states: Tensor, lags: Tensor, buckets: Tensor) -> Tensor:
        gates, *parts = F.silu(self.project(F.layer_norm(states, states.shape[-1:]))).chunk(4, dim=-1)
        values, queries, keys = (split_heads(part, self.heads) for part in parts)
        bias = _pick(self.by_lag, lags.clamp(min=0))
        if self.by_time is not None:
            bias = bias + _pick(self.by_time, buckets)
        weights = F.silu(queries @ keys.mT + bias[:, None].to(queries.dtype)) * (lags >= 0)
        attended = join_heads(weights @ values) / len(self.by_lag)
        return states + self.output(self.dropout(gates * F.layer_norm(attended, states.shape[-1:], eps=1e-6)))


class HSTU(Network):
    Config = HSTUConfig
    causal = True
    length_bands = 3

    def __init__(self, config: HSTUConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.positions = small_embedding(config.max_length, config.dim)
        self.blocks = nn.ModuleList(Transducer(config, config.times and shape.days > 0) for _ in range(config.layers))

    def encode(self, batch: Batch) -> Tensor:
        seconds = (batch.times[:, :, None] - batch.times[:, None]).abs() / SECOND
        buckets = (seconds.clamp(min=1).log() / BUCKET_WIDTH).long().clamp(max=TIME_BUCKETS - 1)
        states = self.embed(batch) * input_gain(self.config.dim, self.config.cosine) + self.positions(batch.positions)
        for block in self.blocks:
            states = block(states, lags_between(batch.positions), buckets)
        return states


def _pick(values: Tensor, places: Tensor) -> Tensor:
    """`values[places]`, whose own gradient is slow where places repeat."""
    return values.gather(0, places.flatten()).view(places.shape)
