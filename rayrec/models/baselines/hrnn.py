"""HRNN (Quadrana et al., 2017): a GRU over each session, started by a second GRU over the user's earlier sessions."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.data.sessions import ANONYMOUS, Sessions
from rayrec.models.base import Network, NetworkConfig
from rayrec.models.layers import gather, recurrent
from rayrec.models.side_inputs import EarlierSessions

EVENTS_PER_SESSION = 6  # the newest, of an earlier session


class HRNNConfig(NetworkConfig):
    sessions: PositiveInt = 2
    """How many of the user's earlier sessions are read."""
    propagate: bool = False
    """Give the user's state to every step (HRNN All), and not only to the first (HRNN Init)."""


class LastSessions(EarlierSessions):
    def newest(self, users: Tensor, before: Tensor, count: int) -> list[tuple[Tensor, Tensor]]:
        """Oldest first, each one's items [B, EVENTS_PER_SESSION] and their number [B, 1], which is 0 for none."""
        first = torch.searchsorted(self.keys, users << 32)
        stop = torch.searchsorted(self.keys, (users << 32) + torch.searchsorted(self.ends, before))
        sessions, places = [], torch.arange(EVENTS_PER_SESSION, device=users.device)
        for _ in range(count):
            start = torch.searchsorted(self.keys, self.keys[(stop - 1).clamp(min=0)]).maximum(first)
            lengths = ((stop - start).clamp(0, EVENTS_PER_SESSION) * (users != ANONYMOUS))[:, None]
            positions = (stop[:, None] - lengths + places).clamp(max=len(self.items) - 1)
            sessions.append((self.items[positions], lengths))
            stop = start
        return sessions[::-1]


class HRNN(Network):
    Config = HRNNConfig
    causal = True
    reads_users = True
    length_bands = 2
    config: HRNNConfig

    def __init__(self, config: HRNNConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        dim = config.dim
        self.earlier = LastSessions()
        self.session_gru = nn.GRU(dim * (1 + config.propagate), dim, batch_first=True)
        self.user_gru, self.start, self.output = nn.GRUCell(dim, dim), nn.Linear(dim, dim), nn.Linear(dim, dim)

    def observe(self, sessions: Sessions) -> None:
        self.earlier.observe(sessions)

    def encode(self, batch: Batch) -> Tensor:
        vectors = self.embed(batch)
        user = vectors.new_zeros(len(vectors), self.config.dim)
        count = self.config.sessions if len(self.earlier.keys) > 1 else 0  # none in a log where nobody returns
        for items, lengths in self.earlier.newest(batch.users, batch.started, count):
            final = gather(self._session(self.items(items), user), (lengths - 1).clamp(min=0))[:, 0]
            user = torch.where(lengths > 0, self.user_gru(final, user), user)
        return self.output(self._session(vectors, user))

    def _session(self, vectors: Tensor, user: Tensor) -> Tensor:
        if self.config.propagate:
            vectors = torch.cat([vectors, user[:, None].expand_as(vectors)], dim=-1)
        return recurrent(self.session_gru, vectors, torch.tanh(self.start(user)).float()[None])
