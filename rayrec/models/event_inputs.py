"""How a network reads events' types, and is asked for one."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayrec.data.event_types import DEFAULT, EventTypes

RANK = 32


class EventInputs(nn.Module):
    """At the start it changes nothing, so the network is the one that it would be without types."""

    weights: Tensor
    default_rates: Tensor

    def __init__(self, types: int, dim: int) -> None:
        super().__init__()
        self.gates, self.shifts = (nn.Parameter(torch.zeros(types, dim)) for _ in range(2))
        self.down, self.up = nn.Linear(dim, RANK), nn.Linear(RANK, dim, bias=False)
        self.mixes = nn.Parameter(torch.zeros(types, RANK))
        self.register_buffer("weights", torch.ones(types), persistent=False)
        self.register_buffer("default_rates", torch.ones(types), persistent=False)

    def describe(self, types: EventTypes) -> None:
        """Where there are several target types, half of their events are learned as the default and half by name."""
        self.weights.copy_(torch.tensor(types.weights))
        self.default_rates.copy_(torch.tensor(types.is_target) * (1.0 if len(types.targets) == 1 else 0.5))

    def forward(self, vectors: Tensor, types: Tensor) -> Tensor:
        """Item vectors [B, L, d] as events of these types."""
        types = types.long()
        return torch.addcmul(vectors + F.embedding(types, self.shifts), vectors, 4 * F.embedding(types, self.gates))

    def turned(self, states: Tensor, asked: Tensor) -> Tensor:
        """States [B, P, d] for the default targets, turned to what is asked for, [B, P]."""
        return states + self.up(self.down(states) * F.embedding(asked, F.pad(10 * self.mixes, (0, 0, 1, 0))))

    def draw(self, types: Tensor) -> tuple[Tensor, Tensor]:
        """For training targets of these types: what to ask for, and their weights."""
        types = types.long()
        rates = self.default_rates[types]
        return torch.where(torch.rand_like(rates) < rates, DEFAULT, types + 1), self.weights[types]
