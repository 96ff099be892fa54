"""What every model offers: scores for the whole catalogue. Networks get theirs from an encoder."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from rayrec.config.base import Config, DropRate
from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.data.sessions import Histories, Sessions
from rayrec.models.catalogue_product import CatalogueProduct
from rayrec.models.layers import Dropout, gather


class Scores(NamedTuple):
    catalogue: Tensor  # [B, items]
    rescore: Callable[[Tensor], Tensor] | None = None  # final scores for a shortlist [B, C] of items


class Model(nn.Module):
    """A counting model fits in `observe` and implements `scores`. Trained models extend `Network`."""

    Config: ClassVar[type[Config]] = Config
    reads_users: ClassVar[bool] = False
    shortlist: int = 0

    def __init__(self, config: Any, shape: Shape) -> None:
        super().__init__()
        self.config, self.shape = config, shape

    def observe(self, sessions: Sessions) -> None:
        """Fill buffers with whatever is counted rather than learned."""

    def scores(self, histories: Histories) -> Scores:
        raise NotImplementedError

    def notes(self) -> list[str]:
        """What the user should know about how the model adapted to the log."""
        return []

    def host_vectors(self) -> np.ndarray:
        """Item vectors [items, d] in main memory, with no columns for a model that has none."""
        return np.zeros((self.shape.items, 0), dtype=np.float32)


class NetworkConfig(Config):
    dim: PositiveInt = 100
    """Width of embeddings and hidden states."""
    max_length: PositiveInt = 20
    """How many of the newest events the network reads."""
    cosine: bool = True
    """Score by cosine times `scale`; otherwise by dot product."""
    scale: PositiveFloat = 13.0
    """The inverse temperature of cosine scores."""
    item_dropout: DropRate = 0.3
    """Dropout on the history's item vectors."""
    init_std: PositiveFloat = 0.03
    """Standard deviation of the item table at the start."""


class AttentionConfig(NetworkConfig):
    heads: PositiveInt = 2
    """Attention heads; must divide `dim`."""
    layers: PositiveInt = 1
    """Stacked attention blocks."""
    dropout: DropRate = 0.2
    """Dropout inside the blocks."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.dim % self.heads:
            divisors = [heads for heads in range(1, self.dim + 1) if self.dim % heads == 0]
            nearest = min(divisors, key=lambda heads: abs(heads - self.heads))
            raise ValueError(f"heads={self.heads} does not divide dim={self.dim}. The nearest that does is {nearest}.")
        return self


class Encoding(NamedTuple):
    queries: Tensor  # [B, P, d]
    # A model's own scorer: from candidate vectors [B or 1, P or 1, C, d] to what it adds to their scores, [B, P, C].
    refine: Callable[[Tensor], Tensor] | None = None


class Network(Model):
    """An encoder from histories to query vectors, scored against the item table that it reads."""

    causal: ClassVar[bool] = False  # `encode` gives every position's query, each blind to later events
    length_groups: ClassVar[int] = 4  # more groups mean less padding and more calls
    config: NetworkConfig

    def __init__(self, config: NetworkConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.items = nn.Embedding(shape.items, config.dim, sparse=True)
        nn.init.normal_(self.items.weight, std=config.init_std)
        self.item_dropout = Dropout(config.item_dropout)

    def encode(self, batch: Batch) -> Tensor:
        """[B, d], or [B, L, d] if the model is causal."""
        raise NotImplementedError

    def forward(self, batch: Batch, positions: Tensor) -> Encoding:
        """Queries for the items after `positions` [B, P]. Only a causal model is asked for more than the last."""
        states = self.encode(batch)
        return Encoding(self.as_queries(gather(states, positions) if self.causal else states[:, None]))

    def extra_loss(self, items: Tensor) -> Tensor | float:
        """A model's own addition to the loss, given the items of a step's histories."""
        return 0.0

    def vectors(self, items: Tensor) -> Tensor:
        return self._unit(self.items(items))

    def embed(self, batch: Batch) -> Tensor:
        return self.item_dropout(self.vectors(batch.items))

    def as_queries(self, states: Tensor) -> Tensor:
        return self._unit(states.float()) * self.config.scale if self.config.cosine else states.float()

    def all_vectors(self) -> Tensor:
        return self._unit(self.items.weight)

    @cached_property
    def _product(self) -> CatalogueProduct:
        """Kept until `train` or `eval` is called."""
        with torch.no_grad():
            return CatalogueProduct(self.all_vectors().detach())

    def host_vectors(self) -> np.ndarray:
        return self._product.table.cpu().numpy()

    def train(self, mode: bool = True) -> Self:
        vars(self).pop("_product", None)
        return super().train(mode)

    def scores(self, histories: Histories) -> Scores:
        table = self._product.table
        batch = Batch.of(histories, min(histories.lengths.max(), self.config.max_length), table.device)
        queries, refine = self(batch, batch.last)
        scores = self._product(queries[:, 0])
        if refine is None:
            return Scores(scores)

        def rescore(shortlist: Tensor) -> Tensor:
            vectors = F.embedding(shortlist.to(table.device).clamp(min=0), table)  # -1 fills a short list
            return (vectors @ queries.mT)[..., 0] + refine(vectors[:, None])[:, 0]

        return Scores(scores, rescore)

    def _unit(self, vectors: Tensor) -> Tensor:
        if not self.config.cosine:
            return vectors
        return vectors * torch.rsqrt((vectors * vectors).sum(-1, keepdim=True) + 1e-12)


def load_weights(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Like `load_state_dict`, for modules whose buffers take their size from the data."""
    for name, buffer in module.named_buffers():
        buffer.data = torch.empty_like(weights[name], device=buffer.device)
    module.load_state_dict(weights)
    module.eval()
