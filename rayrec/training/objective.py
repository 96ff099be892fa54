"""The loss of one training step."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rayrec.config.training import TrainConfig
from rayrec.models.base import Encoding, Network
from rayrec.models.softmax import ChunkedSoftmax
from rayrec.training.batches import Group
from rayrec.training.negatives import Negatives, NegativeSampler

SCORER_NEGATIVES = 32  # a model's own scorer costs a whole attention per candidate


class Loss:
    def __init__(self, model: Network, config: TrainConfig, popularity: np.ndarray, rng: np.random.Generator) -> None:
        self.model, self.binary = model, config.loss == "binary"
        device = model.items.weight.device
        self.full = config.loss == "full" or config.negatives >= len(popularity)
        self.sampler = NegativeSampler(popularity, config.negatives, rng, device)
        self.scorer_sampler = NegativeSampler(popularity, SCORER_NEGATIVES, rng, device)

    def shuffle(self) -> None:
        self.sampler.shuffle()
        self.scorer_sampler.shuffle()

    def __call__(self, groups: list[Group]) -> Tensor:
        """The mean loss per target."""
        encoded = [(group, self.model(group.batch, group.positions)) for group in groups]
        targets = torch.cat([group.targets[group.real] for group in groups])
        if self.binary:
            total = torch.stack([self._binary(*pair) for pair in encoded]).sum()
        else:
            queries = torch.cat([encoding.queries.flatten(0, 1) for _, encoding in encoded])
            real = torch.cat([group.real.flatten() for group in groups]).nonzero()[:, 0]
            total = self._softmax(queries.index_select(0, real), targets)
            if encoded[0][1].refine is not None:
                negatives = self.scorer_sampler.draw()
                total = total + sum(self._scorer_softmax(*pair, negatives) for pair in encoded)
        return total / len(targets) + self.model.extra_loss(
            torch.cat([group.batch.items.flatten() for group in groups])
        )

    def _softmax(self, queries: Tensor, targets: Tensor) -> Tensor:
        if self.full:
            vectors = self.model.all_vectors()
            bias, hits, target_vectors = vectors.new_zeros(len(vectors)), targets, self.model.vectors(targets)
        else:
            items, bias = self.sampler.draw()
            vectors, target_vectors = self.model.vectors(torch.cat([items, targets])).split([len(items), len(targets)])
            places = torch.searchsorted(items, targets).clamp(max=len(items) - 1)
            hits = torch.where(items[places] == targets, places, -1)
        return ChunkedSoftmax.apply(queries, (queries * target_vectors).sum(-1), vectors, bias, hits)

    def _scorer_softmax(self, group: Group, encoding: Encoding, negatives: Negatives) -> Tensor:
        """The model's own scorer, against a few negatives."""
        positive = self._logits(encoding, group.targets[..., None])
        negative = self._logits(encoding, negatives.items[None, None]) + negatives.log_weights
        negative = negative.masked_fill(negatives.items == group.targets[..., None], -torch.inf)
        return -(torch.cat([positive, negative], dim=-1).log_softmax(-1)[..., 0] * group.real).sum()

    def _binary(self, group: Group, encoding: Encoding) -> Tensor:
        negatives = torch.randint_like(group.targets, self.model.shape.items)
        touched = torch.cat([group.batch.items, group.targets], dim=1)
        untouched = (negatives[..., None] != touched[:, None]).all(-1)
        positive, negative = self._logits(encoding, torch.stack([group.targets, negatives], dim=-1)).unbind(-1)
        return ((F.softplus(-positive) + F.softplus(negative) * untouched) * group.real).sum()

    def _logits(self, encoding: Encoding, items: Tensor) -> Tensor:
        """Final scores [B, P, C] of items [B or 1, P or 1, C]."""
        vectors = self.model.vectors(items)
        logits = torch.einsum("bpd,bpcd->bpc", encoding.queries, vectors).float()
        return logits if encoding.refine is None else logits + encoding.refine(vectors)
