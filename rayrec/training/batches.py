"""Cutting sessions into training steps of one fixed shape, on the training device."""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayrec.data.batch import Batch
from rayrec.data.sessions import Histories, Sessions
from rayrec.devices import on_device
from rayrec.models.base import Network

BAND_COST = 100  # the calls for one more band take about as long as this many padded events


class Band(NamedTuple):
    """Histories of similar length, with the positions whose next item is to be predicted."""

    batch: Batch
    positions: Tensor  # [B or 1, P]
    targets: Tensor  # [B, P]
    weights: Tensor  # [B, P], 0 for padding
    types: Tensor  # [B, P], the targets'


class Step(NamedTuple):
    bands: list[Band]
    slots: Tensor  # the places, among all the bands' B × P, that are not padding in every step


class BatchSource:
    """Every event but a session's first is a target once per epoch.

    An example is one prefix or, for a causal model, one window in which every position has a target. The examples are
    sorted by length and dealt out like cards, so row r of every step has nearly the same length. Each step is then a
    fair sample, and all have the same shapes.
    """

    def __init__(self, sessions: Sessions, model: Network, steps: int) -> None:
        self.device, self.causal, window = model.device, model.causal, model.config.max_length
        targets = sessions.targets()
        self.target_count, session = len(targets), sessions.session_of(targets)
        if self.causal:
            ends_window = (sessions.offsets[session + 1] - 1 - targets) % window == 0
            targets, session = targets[ends_window], session[ends_window]
        lengths = np.minimum(targets - sessions.offsets[session], window).astype(np.int32)
        self.steps = min(steps, len(targets))
        widths = np.sort(lengths)[::-1][:: self.steps]  # each row's longest history
        # A GPU takes longer to launch another band's kernels than to compute the padding.
        self.bands = band_rows(widths, model.length_bands if self.device.type == "cpu" else 1)

        def move(array: np.ndarray) -> Any:
            return on_device(array, self.device)

        self.sessions: Any = replace(  # tensors in place of its arrays
            sessions, events=sessions.events.map(move), offsets=move(sessions.offsets), users=move(sessions.users)
        )
        self.stops, self.lengths = move(targets), move(lengths)
        self.first_places = move(np.arange(len(widths)) * self.steps)
        is_filled = [np.arange(widths[rows.start]) < widths[rows, None] for rows in self.bands]
        self.positions = [move(np.arange(band.shape[1])[None]) for band in is_filled]
        self.filled = [move(np.flatnonzero(band)) for band in is_filled]
        is_slot = np.concatenate([band.ravel() if self.causal else band[:, 0] for band in is_filled])
        self.slots = move(np.flatnonzero(is_slot))
        self.order = torch.empty_like(self.stops)
        self.cursor = torch.zeros((), dtype=torch.int64, device=self.device)

    def shuffle(self) -> None:
        """Begin an epoch. Tensors change in place, since a captured step reads them where they are."""
        shuffled = torch.randperm(len(self.stops), device=self.device)
        self.order.copy_(self.stops[shuffled[self.lengths[shuffled].argsort(descending=True, stable=True)]])
        self.cursor.zero_()

    def draw(self) -> Step:
        """The epoch's next step."""
        places = self.first_places + self.cursor
        self.cursor += 1
        stops: Any = self.order[places.clamp(max=len(self.order) - 1)]
        is_dealt = places < len(self.order)
        sessions, session = self.sessions, torch.searchsorted(self.sessions.offsets, stops, right=True) - 1
        histories = Histories(
            sessions.events, sessions.offsets[session], stops, sessions.users[session], sessions.time_of_asking(stops)
        )
        bands = [
            self._band(histories[rows], positions, filled, is_dealt[rows, None])
            for rows, positions, filled in zip(self.bands, self.positions, self.filled, strict=True)
        ]
        return Step(bands, self.slots)

    def _band(self, histories: Histories, positions: Tensor, filled: Tensor, is_dealt: Tensor) -> Band:
        batch = replace(Batch.of(histories, positions, self.device), filled=filled)
        items, types, stops = histories.events.items, histories.events.types, histories.stops[:, None]
        if not self.causal:
            return Band(batch, batch.last, items[stops].long(), is_dealt.float(), types[stops])
        targets = stops - batch.ages
        timed = replace(batch, now=self.sessions.time_of_asking(targets))
        return Band(timed, positions, items[targets].long(), (batch.mask & is_dealt).float(), types[targets])


def band_rows(widths: np.ndarray, most: int) -> list[slice]:
    """Up to `most` ranges of rows, whose widths descend, that take the least padding."""
    cuts = [0, *(np.flatnonzero(np.diff(widths)) + 1).tolist(), len(widths)]
    # For each cut, the cheapest way to band the rows before it: its cost and its cuts.
    best = {stop: (stop * int(widths[0]), [0, stop]) for stop in cuts[1:]}
    for _ in range(most - 1):
        best = {
            stop: min(
                [best[stop]]
                + [
                    (cost + (stop - start) * int(widths[start]) + BAND_COST, [*earlier, stop])
                    for start, (cost, earlier) in best.items()
                    if start < stop
                ]
            )
            for stop in best
        }
    return [slice(start, stop) for start, stop in itertools.pairwise(best[len(widths)][1])]
