"""From a training step's batches to its loss."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayrec.config.training import TrainConfig
from rayrec.models.base import Encoding, Network
from rayrec.models.softmax import ChunkedSoftmax
from rayrec.training.batches import Band, Step
from rayrec.training.negatives import Negatives, NegativeSampler

SCORER_NEGATIVES = 32  # a model's own scorer costs a whole attention per candidate


class Objective(nn.Module):
    """The mean loss per target. It reads nothing back from the device, and no shape in it depends on the data."""

    def __init__(self, model: Network, config: TrainConfig, popularity: np.ndarray) -> None:
        super().__init__()
        self.model, self.binary = model, config.loss == "binary"
        self.full = config.loss == "full" or config.negatives >= np.count_nonzero(popularity)
        # An item with no events has had no chance to be clicked, so it is no negative.
        self.warm_items = torch.from_numpy(np.flatnonzero(popularity)).to(model.device)
        self.sampler = NegativeSampler(popularity, config.negatives).to(model.device)
        self.scorer_sampler = NegativeSampler(popularity, SCORER_NEGATIVES).to(model.device)

    def shuffle(self) -> None:
        self.sampler.shuffle()
        self.scorer_sampler.shuffle()

    def forward(self, step: Step) -> Tensor:
        def filled(tensors: list[Tensor]) -> Tensor:
            return torch.cat([tensor.flatten(0, 1) for tensor in tensors]).index_select(0, step.slots)

        encoded = [self._encode(band) for band in step.bands]
        weights = filled([band.weights for band, _ in encoded])
        if self.binary:
            total = torch.stack([self._binary(*pair) for pair in encoded]).sum()
        else:
            queries = filled([encoding.queries for _, encoding in encoded])
            total = self._softmax(queries, filled([band.targets for band in step.bands]), weights)
            if encoded[0][1].refine is not None:
                negatives = self.scorer_sampler()
                total = total + sum(self._scorer_softmax(*pair, negatives) for pair in encoded)
        history_items = torch.cat([band.batch.items.flatten() for band in step.bands])
        return total / weights.sum().clamp(min=1e-3) + self.model.extra_loss(history_items)

    def _encode(self, band: Band) -> tuple[Band, Encoding]:
        encoding = self.model(band.batch, band.positions)
        if self.model.event_inputs is None:
            return band, encoding
        asked, weights = self.model.event_inputs.draw(band.types)
        return band._replace(weights=band.weights * weights), self.model.asking(encoding, asked)

    def _softmax(self, queries: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        encoder = self.model.items
        if self.full and len(self.warm_items) == len(encoder.weight):
            vectors = encoder.catalogue()
            bias, hits = vectors.new_zeros(len(vectors)), targets
        else:
            items, bias = (self.warm_items, queries.new_zeros(len(self.warm_items))) if self.full else self.sampler()
            vectors = encoder(items)
            places = torch.searchsorted(items, targets).clamp(max=len(items) - 1)
            hits = places.masked_fill(items[places] != targets, -1)
        return ChunkedSoftmax.apply(queries, (queries * encoder(targets)).sum(-1), vectors, bias, hits, weights)

    def _scorer_softmax(self, band: Band, encoding: Encoding, negatives: Negatives) -> Tensor:
        """The model's own scorer, against a few negatives."""
        positive = self._logits(encoding, band.targets[..., None])
        negative = self._logits(encoding, negatives.items[None, None]) + negatives.log_weights
        negative = negative.masked_fill(negatives.items == band.targets[..., None], -torch.inf)
        return -(torch.cat([positive, negative], dim=-1).log_softmax(-1)[..., 0] * band.weights).sum()

    def _binary(self, band: Band, encoding: Encoding) -> Tensor:
        negatives = self.warm_items[torch.randint_like(band.targets, len(self.warm_items))]
        touched = torch.cat([band.batch.items, band.targets], dim=1)
        untouched = (negatives[..., None] != touched[:, None]).all(-1)
        positive, negative = self._logits(encoding, torch.stack([band.targets, negatives], dim=-1)).unbind(-1)
        return ((F.softplus(-positive) + F.softplus(negative) * untouched) * band.weights).sum()

    def _logits(self, encoding: Encoding, items: Tensor) -> Tensor:
        """Final scores [B, P, C] of items [B or 1, P or 1, C]."""
        vectors = self.model.items(items)
        logits = torch.einsum("bpd,bpcd->bpc", encoding.queries, vectors).float()
        return logits if encoding.refine is None else logits + encoding.refine(vectors)
