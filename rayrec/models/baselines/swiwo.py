"""SWIWO-I (Hu et al., 2017): a shallow network over the session's items, which fade with their age."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import Network, NetworkConfig
from rayrec.models.layers import input_gain, lags_between, masked_softmax


class SWIWOConfig(NetworkConfig):
    decay: NonNegativeFloat = 0.75
    """An item's weight is in proportion to exp(−`decay` × its age)."""


class SWIWO(Network):
    Config = SWIWOConfig
    causal = True
    length_bands = 2
    config: SWIWOConfig

    def __init__(self, config: SWIWOConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.output = nn.Linear(config.dim, config.dim)

    def encode(self, batch: Batch) -> Tensor:
        # The half only shifts the output's bias, but without it every query starts out nearly the same.
        hidden, lags = (
            torch.sigmoid(self.embed(batch) * input_gain(self.config.dim, self.config.cosine)) - 0.5,
            lags_between(batch.positions),
        )
        return self.output(masked_softmax(-self.config.decay * lags.float(), lags >= 0) @ hidden)
