"""GESP: frozen graph embeddings with a BiLSTM memory."""

from functools import partial
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import Network, Pretraining
from rayrec.models.graph_embeddings import EmbeddingConfig, learn_embeddings
from rayrec.models.layers import gather, recurrent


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


class GESP(Network):
    Config = GESPConfig
    config: GESPConfig

    def __init__(self, config: GESPConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        dim = config.dim
        self.items.requires_grad_(config.embedding == "random")
        self.lstms = nn.ModuleList(nn.LSTM(dim, dim, batch_first=True) for _ in range(2 * config.short_memory))
        self.output = nn.Linear((len(self.lstms) + config.long_memory) * dim, dim)

    def pretraining(self) -> Pretraining | None:
        if self.config.embedding == "random":
            return None
        # Dropout and the window belong to the network: searching them must not repeat the pre-training.
        shared = EmbeddingConfig.model_fields.keys() - {"item_dropout", "max_length"}
        settings = EmbeddingConfig(**self.config.model_dump(include=shared))
        return Pretraining(settings, partial(learn_embeddings, settings, self.shape))

    def encode(self, batch: Batch) -> Tensor:
        vectors = self.embed(batch)  # [B, L, d]
        memories = []
        if self.config.short_memory:
            # Reversing each history in place keeps its padding behind it, out of the backward LSTM's way.
            for lstm, inputs in zip(self.lstms, (vectors, gather(vectors, batch.ages)), strict=True):
                memories.append(gather(recurrent(lstm, inputs), batch.last)[:, 0])
        if self.config.long_memory:
            memories.append((vectors * batch.mask[..., None]).sum(1) / (batch.last + 1))
        return self.output(torch.cat(memories, dim=-1))
