"""PARSRec (Gholami et al., 2022): the user and an RNN's state query an attention over the items so far."""

import torch
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.data.sessions import Sessions
from rayrec.models.base import AttentionConfig
from rayrec.models.baselines.personal import PersonalConfig, PersonalNetwork
from rayrec.models.layers import input_gain
from rayrec.models.pg_dsasr import DualAttention
from rayrec.models.side_inputs import EarlierSessions


class PARSRecConfig(PersonalConfig, AttentionConfig):
    event_residual: bool = True
    """Add the current item's vector to the attention's output, which cannot tell which event is the newest."""


class PARSRec(PersonalNetwork):
    Config = PARSRecConfig
    length_bands = 2
    config: PARSRecConfig

    def __init__(self, config: PARSRecConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        dim = config.dim
        self.earlier, self.query = EarlierSessions(), nn.Linear(2 * dim, dim)
        self.attentions = nn.ModuleList(DualAttention(dim, config.heads, [dim]) for _ in range(config.layers))
        self.norm, self.transition, self.output = nn.LayerNorm(dim), nn.Linear(2 * dim, dim), nn.Linear(2 * dim, dim)

    def observe(self, sessions: Sessions) -> None:
        self.earlier.observe(sessions)

    def encode(self, batch: Batch) -> Tensor:
        vectors, user = self.embed(batch) * input_gain(self.config.dim, self.config.cosine), self.user(batch)
        earlier_items, weights = self.earlier(batch.users, batch.started)
        state = (weights[..., None] * self.items(earlier_items)).sum(1)
        memories = [(one, *one.remember([vectors])) for one in self.attentions if isinstance(one, DualAttention)]
        steps = []
        for step, event in enumerate(vectors.unbind(1), start=1):
            attended = query = self.query(torch.cat([user, state], dim=-1))
            for attention, keys, values in memories:
                attended = attended + self.dropout(attention(attended, keys[:, :, :step], values[:, :, :step]))
            attended = self.norm(attended + event if self.config.event_residual else attended)
            steps.append(torch.cat([attended, query], dim=-1))
            state = self.transition(steps[-1]).relu()
        return self.output(torch.stack(steps, dim=1))
