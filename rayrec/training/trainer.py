"""The training loop. It yields after each epoch, and the caller decides whether to go on."""

from collections.abc import Iterator

import numpy as np
import torch

from rayrec.config.training import TrainConfig
from rayrec.data.sessions import Sessions
from rayrec.models.base import Network
from rayrec.training.batches import Examples, Group
from rayrec.training.objective import Loss
from rayrec.training.optimizers import Optimizer


class Diverged(ArithmeticError):
    """The loss is no longer a number."""


class Trainer:
    def __init__(self, model: Network, sessions: Sessions, config: TrainConfig, seed: int) -> None:
        self.model, self.config, self.rng = model, config, np.random.default_rng(seed)
        self.examples = Examples(sessions, model, config.batch_size)
        popularity = np.bincount(sessions.events.items, minlength=model.shape.items)
        self.loss = Loss(model, config, popularity, self.rng)
        self.optimizer = Optimizer(model, config, self.examples.steps)
        self.device = model.items.weight.device
        self.bfloat16 = config.mixed_precision and _has_bfloat16(self.device)

    def step(self, groups: list[Group]) -> torch.Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            loss = self.loss(groups)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def epochs(self) -> Iterator[float]:
        """Each epoch's mean loss. While the caller has control, the model is ready to rank."""
        for epoch in range(1, self.config.epochs + 1):
            self.model.train()
            self.loss.shuffle()
            loss = torch.stack([self.step(groups) for groups in self.examples.epoch(self.rng)]).mean()
            if not loss.isfinite():
                raise Diverged(f"The loss became {loss.item()} in epoch {epoch}. Try a lower train.lr.")
            self.model.eval()
            yield loss.item()


def _has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
