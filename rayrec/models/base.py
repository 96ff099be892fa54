"""What every model offers: scores for the whole catalogue. Networks get theirs from an encoder."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from rayrec.config.base import Config, DropRate
from rayrec.config.training import TrainConfig
from rayrec.data.batch import Batch
from rayrec.data.catalogue import Catalogue, Shape
from rayrec.data.event_types import UNTYPED
from rayrec.data.sessions import Histories, Sessions
from rayrec.devices import CPU
from rayrec.models.event_inputs import EventInputs
from rayrec.models.item_encoder import ItemEncoder
from rayrec.models.layers import CachingModule, Dropout, gather
from rayrec.models.products import CatalogueProduct
from rayrec.models.tables import unit

COLD_SHARE = 0.15  # more cold items than this share of the others are each less likely
LAST = -1000.0  # the score of an item of which a network knows nothing


class Scores(NamedTuple):
    catalogue: Tensor  # [B, items]
    rescore: Callable[[Tensor], Tensor] | None = None  # final scores for a shortlist [B, C] of items


class QueryVectors(NamedTuple):
    vectors: Tensor  # [B, d]
    rescore: Callable[[Tensor], Tensor] | None = None


class Model(CachingModule):
    """A counting model fits in `observe` and implements `scores`. Trained models extend `Network`."""

    Config: ClassVar[type[Config]] = Config
    reads_users: ClassVar[bool] = False
    shortlist: int = 0

    def __init__(self, config: Any, shape: Shape) -> None:
        super().__init__()
        self.config, self.shape = config, shape
        self.attribute_vectors = np.zeros((shape.items, 0), np.int8)
        self.types = UNTYPED
        self.knows: np.ndarray | None = None  # the items that it can read in a history, if not all

    def describe(self, catalogue: Catalogue) -> None:
        """Take the items' attributes and the event types, which a bundle stores beside the weights."""
        self.types = catalogue.context.types
        if getattr(self.config, "attributes", True):
            self.attribute_vectors = catalogue.attributes.vectors
        is_described = self.attribute_vectors.any(1) if isinstance(self, Network) else False
        knows = (catalogue.popularity > 0) | is_described
        self.knows = None if knows.all() else knows

    def observe(self, sessions: Sessions) -> None:
        """Fill buffers with whatever is counted rather than learned."""

    def scores(self, histories: Histories) -> Scores:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return CPU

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
    attributes: bool = True
    """Learn from the items' attributes, where the log has any. Unless it is set, validation decides."""
    event_types: bool = True
    """Read the history's event types, where the log has any."""
    id_dropout: DropRate = 0.3
    """With attributes, how often training hides an item's id."""
    novelty: float = 0.6
    """Added to the score of an item with no events, which gets them only by being shown."""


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


class Pretraining(NamedTuple):
    settings: Config  # all that the vectors depend on; trials that agree on it share one result
    # From the sessions, the device, and a function that trains a network on them, to vectors [items, d].
    learn: Callable[[Sessions, torch.device, Callable[["Network", TrainConfig], None]], Tensor]


class Network(Model):
    """An encoder from histories to query vectors, scored against the item table that it reads."""

    causal: ClassVar[bool] = False  # `encode` gives every position's query, each blind to later events
    length_bands: ClassVar[int] = 4  # on a CPU; more bands mean less padding and more calls
    config: NetworkConfig
    cold_bias: Tensor | None

    def __init__(self, config: NetworkConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        attribute_width = shape.attribute_width * config.attributes
        self.items = ItemEncoder(shape.items, config.dim, config.init_std, config.cosine, attribute_width)
        self.item_dropout = Dropout(config.item_dropout)
        self.event_inputs = EventInputs(shape.event_types, config.dim) if shape.event_types else None
        self.register_buffer("cold_bias", None, persistent=False)

    def describe(self, catalogue: Catalogue) -> None:
        super().describe(catalogue)
        self.items.describe(self.attribute_vectors)
        if self.event_inputs is not None:
            self.event_inputs.describe(catalogue.context.types)
        if not catalogue.popularity.all():
            self.cold_bias = torch.from_numpy(_cold_bias(catalogue, self.knows, self.config.novelty)).to(self.device)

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

    def pretraining(self) -> Pretraining | None:
        """How the item vectors are learned before the network is, if they are."""
        return None

    def rows_in(self, former: Self, items: Tensor, users: Tensor) -> dict[str, Tensor]:
        """For each table whose size follows the log, its rows' places in a model of an earlier log, or -1.

        `items` and `users` have those places for this log's catalogue.
        """
        return {"items.weight": items}

    @property
    def device(self) -> torch.device:
        return self.items.weight.device

    def embed(self, batch: Batch) -> Tensor:
        vectors = self.item_dropout(self.items(batch.items))
        if self.event_inputs is None or not self.config.event_types:
            return vectors
        return self.event_inputs(vectors, batch.events.types)

    def asking(self, encoding: Encoding, asked: Tensor) -> Encoding:
        """The encoding for events of the types that are asked for, [B, P], in a log that has types."""
        assert self.event_inputs is not None
        states = encoding.queries / self.config.scale if self.config.cosine else encoding.queries
        return encoding._replace(queries=self.as_queries(self.event_inputs.turned(states, asked)))

    def as_queries(self, states: Tensor) -> Tensor:
        return unit(states.float()) * self.config.scale if self.config.cosine else states.float()

    @cached_property
    def product(self) -> CatalogueProduct:
        return self.items.product()

    @torch.no_grad()
    def host_vectors(self) -> np.ndarray:
        return self.items.catalogue().detach().cpu().numpy()

    def scores(self, histories: Histories) -> Scores:
        queries, rescore = self.queries(histories)
        return Scores(self.product(queries, self.cold_bias), rescore)

    def queries(self, histories: Histories) -> QueryVectors:
        width = min(histories.lengths.max(), self.config.max_length)
        batch = Batch.of(histories, np.arange(width)[None], self.device)
        encoding = self(batch, batch.last)
        if histories.asked is not None and self.event_inputs is not None:
            encoding = self.asking(encoding, torch.as_tensor(histories.asked[:, None], device=self.device).long())
        queries, refine = encoding.queries[:, 0], encoding.refine
        if refine is None:
            return QueryVectors(queries)

        def rescore(shortlist: Tensor) -> Tensor:
            items = shortlist.clamp(min=0)  # -1 fills a short list
            return self.item_scores(queries, items) + refine(self.items(items)[:, None])[:, 0]

        return QueryVectors(queries, rescore)

    def item_scores(self, queries: Tensor, items: Tensor) -> Tensor:
        """What `scores` has in the columns [B, C]."""
        scores = (queries[:, None] @ self.items(items).mT)[:, 0]
        return scores if self.cold_bias is None else scores + self.cold_bias[items]


def _cold_bias(catalogue: Catalogue, knows: np.ndarray | None, novelty: float) -> np.ndarray:
    """A table may list far more items than are ever clicked. Those share one allowance, and added items another."""
    is_cold, trained = catalogue.popularity == 0, len(catalogue.popularity) - catalogue.added
    allowance, bias = COLD_SHARE * np.count_nonzero(~is_cold), np.zeros(len(is_cold), np.float32)
    for group in (slice(trained), slice(trained, None)):
        crowding = max(np.count_nonzero(is_cold[group]) / allowance, 1)
        bias[group][is_cold[group]] = novelty - np.log(crowding)
    return bias if knows is None else np.where(knows, bias, np.float32(LAST))


def load_weights(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Like `load_state_dict`, for modules whose buffers take their size from the data. Those are not copied."""
    for name, buffer in module.named_buffers():
        if name in weights:
            buffer.data = weights[name].to(buffer.device)
    module.load_state_dict(weights)
    module.eval()
