"""FMLP-Rec (Zhou et al., 2022): a Transformer with a learned filter in the frequency domain in place of attention."""

import torch
from pydantic import PositiveInt
from torch import Tensor, fft, nn

from rayrec.config.base import DropRate
from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import Network, NetworkConfig
from rayrec.models.layers import TransformerBlock, small_embedding


class FMLPConfig(NetworkConfig):
    layers: PositiveInt = 1
    """Stacked filter blocks."""
    dropout: DropRate = 0.2
    """Dropout inside the blocks."""


class LearnedFilter(nn.Module):
    """A complex weight for each frequency of the window, and each feature."""

    def __init__(self, dim: int, window: int) -> None:
        super().__init__()
        self.window, self.spectrum = window, nn.Parameter(torch.randn(window // 2 + 1, dim, 2) * 0.02)

    def forward(self, states: Tensor) -> Tensor:
        # Over the window itself, the product would wrap later events round to earlier ones. Twice the length does not.
        length = states.shape[1]
        response = fft.irfft(torch.view_as_complex(self.spectrum), self.window, dim=0)[:length]
        product = fft.rfft(states.float(), 2 * length, dim=1) * fft.rfft(response, 2 * length, dim=0)
        return fft.irfft(product, 2 * length, dim=1)[:, :length]


class FMLPRec(Network):
    Config = FMLPConfig
    causal = True
    length_bands = 3

    def __init__(self, config: FMLPConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        dim = config.dim
        self.positions, self.norm = small_embedding(config.max_length, dim), nn.LayerNorm(dim)
        self.blocks = nn.Sequential(
            *(
                TransformerBlock(LearnedFilter(dim, config.max_length), dim, config.dropout)
                for _ in range(config.layers)
            )
        )

    def encode(self, batch: Batch) -> Tensor:
        return self.blocks(self.norm(self.embed(batch) + self.positions(batch.positions)))
