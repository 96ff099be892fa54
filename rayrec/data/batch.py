"""Histories as padded tensors."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from rayrec.data.schema import Events
from rayrec.data.sessions import Histories


@dataclass(frozen=True)
class Batch:
    """B histories, oldest event first, padded on the right to length L by repeating their last event."""

    events: Events  # each field [B, L]
    positions: Tensor  # [1, L]: 0, 1, 2, …
    last: Tensor  # [B, 1], the position of the newest event
    now: Tensor  # [B, 1], when the prediction is asked for; [B, L] when training every position
    users: Tensor  # [B]
    started: Tensor  # [B], when the session began, even if that is before the window
    filled: Tensor | None = None  # in training, the places among B × L outside which all is padding

    @classmethod
    def of(cls, histories: Histories, positions: Any, device: torch.device) -> "Batch":
        """The newest L events of each history, none of which may be empty.

        The histories and `positions` [1, L] are NumPy arrays, or tensors that are already on the device.
        """
        last = histories.lengths[:, None].clip(max=positions.shape[1]) - 1
        window = histories.stops[:, None] - 1 - last + positions.clip(max=last)
        tensor = partial(torch.as_tensor, device=device)
        return cls(
            histories.events[window].map(tensor),
            tensor(positions),
            tensor(last),
            tensor(histories.now[:, None]),
            tensor(histories.users).long(),
            tensor(histories.events.times[histories.starts]),
        )

    @cached_property
    def items(self) -> Tensor:
        """[B, L]"""
        return self.events.items.long()

    @property
    def times(self) -> Tensor:
        """[B, L]"""
        return self.events.times

    @property
    def prices(self) -> Tensor:
        """[B, L]"""
        return self.events.prices

    @cached_property
    def mask(self) -> Tensor:
        """[B, L]: true for real events."""
        return self.positions <= self.last

    @cached_property
    def ages(self) -> Tensor:
        """[B, L]: how many events ago, with 0 for the newest and for padding."""
        return (self.last - self.positions).clamp(min=0)

    def visible_from(self, positions: Tensor) -> Tensor:
        """[B, P, L]: which events each of the positions [B, P] may see."""
        return self.positions[:, None] <= positions[..., None]
