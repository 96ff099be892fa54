"""Cutting sessions into training steps with little padding."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayrec.data.batch import Batch, window_positions
from rayrec.data.sessions import Sessions
from rayrec.models.base import Network

MIN_STEPS = 64
MIN_GROUP_EVENTS = 128  # a smaller group costs more in calls than it saves in padding


class Group(NamedTuple):
    """Histories of similar length, with the positions whose next item is to be predicted."""

    batch: Batch
    positions: Tensor  # [B or 1, P]
    targets: Tensor  # [B, P]
    real: Tensor  # [B, P], false for padding


class Examples:
    """Every event but a session's first is a target once per epoch.

    An example is one prefix or, for a causal model, one window in which every position has a target. Examples fall
    into bands by length, and each step takes the same share of every band: a fair sample, in shapes that recur.
    """

    def __init__(self, sessions: Sessions, model: Network, batch_size: int) -> None:
        self.sessions, self.causal, window = sessions, model.causal, model.config.max_length
        self.device = model.items.weight.device
        targets = sessions.targets()
        self.count = len(targets)
        session = sessions.session_of(targets)
        if self.causal:
            ends_window = (sessions.offsets[session + 1] - 1 - targets) % window == 0
            targets, session = targets[ends_window], session[ends_window]
        self.steps = min(max(-(-self.count // batch_size), MIN_STEPS), len(targets))
        lengths = np.minimum(targets - sessions.offsets[session], window)
        bands = np.clip(lengths.sum() // (self.steps * MIN_GROUP_EVENTS), 1, model.length_groups)
        band = _band_by_length(lengths, bands)
        self.bands = {lengths[band == index].max(): targets[band == index] for index in np.unique(band)}

    def epoch(self, rng: np.random.Generator) -> Iterator[list[Group]]:
        shares = {width: np.array_split(rng.permutation(band), self.steps) for width, band in self.bands.items()}
        for step in rng.permutation(self.steps):
            if groups := [self._group(share[step], width) for width, share in shares.items() if len(share[step])]:
                yield groups

    def _group(self, stops: np.ndarray, width: int) -> Group:
        histories = self.sessions.before(stops)
        batch = Batch.of(histories, width, self.device)
        positions, real = window_positions(stops + 1, histories.lengths, width if self.causal else 1)
        arrays = (self.sessions.events.items[positions].astype(np.int64), real, self.sessions.time_of_asking(positions))
        targets, mask, now = (torch.from_numpy(array).to(self.device) for array in arrays)
        return Group(replace(batch, now=now), batch.positions if self.causal else batch.last, targets, mask)


def _band_by_length(lengths: np.ndarray, bands: int) -> np.ndarray:
    """Bands that hold about equally many events."""
    events = np.bincount(lengths, weights=lengths)
    midpoints = (events.cumsum() - events / 2) / events.sum()
    return (midpoints * bands).astype(int)[lengths]
