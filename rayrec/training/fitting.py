"""From a recipe and sessions to a fitted model."""

import hashlib
from collections import deque
from collections.abc import Iterator

import safetensors.torch
import torch
from torch import Tensor

from rayrec.config.training import TrainConfig
from rayrec.data.catalogue import Shape
from rayrec.data.sessions import Sessions
from rayrec.devices import CPU
from rayrec.models.base import Model, Network, Pretraining
from rayrec.models.recipe import Recipe
from rayrec.storage import Location
from rayrec.training.trainer import Trainer, TrainingData


class Fitting:
    """A model on its way to being fitted. One that counts is done after one epoch, and has no trainer."""

    def __init__(
        self,
        recipe: Recipe,
        shape: Shape,
        sessions: Sessions,
        device: torch.device = CPU,
        cache: Location | None = None,
    ) -> None:
        torch.manual_seed(recipe.seed)
        self.model = model = recipe.build(shape)
        self.trainer: Trainer | None = None
        model.observe(sessions)
        if isinstance(model, Network):
            if pretraining := model.pretraining():
                model.items.weight.data.copy_(_pretrained(pretraining, sessions, recipe.seed, device, cache))
            self.trainer = _trainer(model.to(device), sessions, recipe.train, recipe.seed)

    def __iter__(self) -> Iterator[Model]:
        """The same model object after each remaining epoch."""
        for _ in self.trainer.epochs() if self.trainer else [0]:
            yield self.model

    def notes(self) -> list[str]:
        return self.model.notes() + (self.trainer.notes() if self.trainer else [])


def _trainer(model: Network, sessions: Sessions, config: TrainConfig, seed: int) -> Trainer:
    return Trainer(model, TrainingData(sessions, model, config.batch_size), config, seed)


def _pretrained(
    pretraining: Pretraining, sessions: Sessions, seed: int, device: torch.device, cache: Location | None
) -> Tensor:
    """Trials with the same settings and sessions share one result through `cache`."""
    digest = hashlib.sha256(f"{pretraining.settings} {seed}".encode())
    digest.update(sessions.events.items.data)
    digest.update(sessions.offsets.data)
    file = cache and cache / f"{digest.hexdigest()[:16]}.safetensors"
    if file and file.exists():
        return safetensors.torch.load(file.read())["vectors"]

    def train(model: Network, config: TrainConfig) -> None:
        deque(_trainer(model, sessions, config, seed).epochs(), maxlen=0)

    torch.manual_seed(seed)
    vectors = pretraining.learn(sessions, device, train)
    if file:
        file.write(safetensors.torch.save({"vectors": vectors}))
    return vectors
