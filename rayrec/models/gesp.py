"""GESP: frozen graph embeddings with a BiLSTM memory, and GELA, which learns those embeddings."""

from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import Network, NetworkConfig
from rayrec.models.layers import gather


class EmbeddingConfig(NetworkConfig):
    """All that pre-training depends on."""

    embedding: Literal["gela", "transe", "distmult", "complex", "random"] = "gela"
    """How the item vectors are pre-trained. `random` trains them with the network (GESP-G)."""
    hops: PositiveInt = 2
    """Length of GELA's paths."""
    pretrain_epochs: PositiveInt = 6
    """Passes of pre-training."""


class GESPConfig(EmbeddingConfig):
    short_memory: bool = True
    """Use the BiLSTM's memory. Off is GESP-C."""
    long_memory: bool = True
    """Use the mean of the session's vectors. Off is GESP-M."""

    @model_validator(mode="after")
    def _is_buildable(self) -> Self:
        if not (self.short_memory or self.long_memory):
            raise ValueError("GESP needs short_memory or long_memory.")
        if self.embedding == "complex" and self.dim % 2:
            raise ValueError(f"ComplEx needs an even dim, such as {self.dim + 1}.")
        return self


class GELA(Network):
    """The sum of the vectors along a path predicts the path's next item."""

    causal = True
    config: EmbeddingConfig

    def encode(self, batch: Batch) -> Tensor:
        sums = self.embed(batch).cumsum(1)
        return sums - F.pad(sums, (0, 0, self.config.hops, 0))[:, : sums.shape[1]]


class GESP(Network):
    Config = GESPConfig
    config: GESPConfig

    def __init__(self, config: GESPConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        dim = config.dim
        self.items.requires_grad_(config.embedding == "random")
        self.lstms = nn.ModuleList(nn.LSTM(dim, dim, batch_first=True) for _ in range(2 * config.short_memory))
        self.output = nn.Linear((len(self.lstms) + config.long_memory) * dim, dim)

    def encode(self, batch: Batch) -> Tensor:
        vectors = self.embed(batch)  # [B, L, d]
        memories = []
        if self.config.short_memory:
            # Reversing each history in place keeps its padding behind it, out of the backward LSTM's way.
            for lstm, inputs in zip(self.lstms, (vectors, gather(vectors, batch.ages)), strict=True):
                memories.append(gather(lstm(inputs)[0], batch.last)[:, 0])
        if self.config.long_memory:
            memories.append((vectors * batch.mask[..., None]).sum(1) / (batch.last + 1))
        return self.output(torch.cat(memories, dim=-1))
