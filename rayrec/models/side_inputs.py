"""What the training log says about prices and users, kept as buffers so that it travels with the weights."""

import numpy as np
import torch
from torch import Tensor, nn

from rayrec.data.schema import Events
from rayrec.data.sessions import ANONYMOUS, Sessions


class PriceLevels(nn.Module):
    """Quantile buckets 1 to `levels`. An event with no price takes its item's last one; level 0 is "unknown"."""

    per_item = {"last_prices": torch.nan}
    edges: Tensor
    last_prices: Tensor

    def __init__(self, levels: int, items: int) -> None:
        super().__init__()
        self.register_buffer("edges", torch.zeros(levels - 1))
        self.register_buffer("last_prices", torch.full((items,), torch.nan))

    def observe(self, events: Events) -> None:
        priced = events[np.isfinite(events.prices)]
        if not len(priced.prices):  # only events that are held out for now have any
            return
        quantiles = np.linspace(0, 1, len(self.edges) + 2)[1:-1]
        self.edges = torch.from_numpy(np.quantile(priced.prices, quantiles)).float()
        newest_first = priced[np.argsort(priced.times, kind="stable")[::-1]]
        items, newest = np.unique(newest_first.items, return_index=True)
        self.last_prices[items] = torch.from_numpy(newest_first.prices[newest])

    def forward(self, items: Tensor, prices: Tensor) -> Tensor:
        prices = torch.where(prices.isnan(), self.last_prices[items], prices)
        return (torch.bucketize(prices, self.edges) + 1).masked_fill(prices.isnan(), 0)


class EarlierSessions(nn.Module):
    """The newest items of a user's sessions that ended before a given time, with weights that fade and sum to 1."""

    KEPT = 20
    FADE = 0.9
    ends: Tensor  # the distinct times at which sessions ended
    keys: Tensor  # for each event, its user and the rank of its session's end, in one sorted number
    items: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("ends", "keys", "items"):
            self.register_buffer(name, torch.zeros(1, dtype=torch.int64))

    def observe(self, sessions: Sessions) -> None:
        users = sessions.users.astype(np.int64)
        if np.bincount(users)[ANONYMOUS + 1 :].max(initial=0) < 2:
            return  # training never sees an earlier session, so serving must not either
        ends, ranks = np.unique(sessions.events.times[sessions.offsets[1:] - 1], return_inverse=True)
        keys = np.repeat((users << 32) + ranks, sessions.lengths)
        order = np.argsort(keys, kind="stable")[np.count_nonzero(keys >> 32 == ANONYMOUS) :]
        self.ends, self.keys = torch.from_numpy(ends), torch.from_numpy(keys[order])
        self.items = torch.from_numpy(sessions.events.items[order]).long()

    def forget(self, users: np.ndarray) -> None:
        stays = ~torch.isin(self.keys >> 32, torch.from_numpy(users))
        self.keys, self.items = (values[stays] if stays.any() else values[:1] * 0 for values in (self.keys, self.items))

    def forward(self, users: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
        first = torch.searchsorted(self.keys, users << 32)
        stop = torch.searchsorted(self.keys, (users << 32) + torch.searchsorted(self.ends, before))
        ages = torch.arange(self.KEPT, device=users.device)
        positions = stop[:, None] - 1 - ages
        weights = self.FADE**ages * ((positions >= first[:, None]) & (users != ANONYMOUS)[:, None])
        return self.items[positions.clamp(min=0)], weights / weights.sum(1, keepdim=True).clamp(min=1)
