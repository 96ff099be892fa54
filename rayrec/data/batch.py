"""Histories as padded tensors."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rayrec.data.sessions import Histories


@dataclass(frozen=True)
class Batch:
    """B histories, oldest event first, padded on the right to length L by repeating their last event."""

    items: Tensor  # [B, L]
    times: Tensor  # [B, L]
    prices: Tensor  # [B, L]
    mask: Tensor  # [B, L], true for real events
    last: Tensor  # [B, 1], the position of the newest event
    now: Tensor  # [B, 1], when the prediction is asked for; [B, L] when training every position
    users: Tensor  # [B]
    started: Tensor  # [B], when the session began, even if that is before the window

    @classmethod
    def of(cls, histories: Histories, width: int, device: torch.device) -> "Batch":
        """The newest `width` events of each history. None may be empty."""
        positions, mask = window_positions(histories.stops, histories.lengths, width)
        events = histories.events[positions]
        arrays = (
            events.items.astype(np.int64),
            events.times,
            events.prices,
            mask,
            mask.sum(1, keepdims=True) - 1,
            histories.now[:, None],
            histories.users.astype(np.int64),
            histories.events.times[histories.starts],
        )
        return cls(*(torch.tensor(array, device=device) for array in arrays))

    @property
    def positions(self) -> Tensor:
        """[1, L]: 0, 1, 2, …"""
        return torch.arange(self.items.shape[1], device=self.items.device)[None]

    @property
    def ages(self) -> Tensor:
        """[B, L]: how many events ago, with 0 for the newest and for padding."""
        return (self.last - self.positions).clamp(min=0)

    def visible_from(self, positions: Tensor) -> Tensor:
        """[B, P, L]: which events each of the positions [B, P] may see."""
        return self.positions[:, None] <= positions[..., None]


def window_positions(stops: np.ndarray, lengths: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of up to `lengths` events before `stops`, cut or padded to `width`, and which of them are real."""
    positions = (stops - np.minimum(lengths, width))[:, None] + np.arange(width)
    return np.minimum(positions, stops[:, None] - 1), positions < stops[:, None]
