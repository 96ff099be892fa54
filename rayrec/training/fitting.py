"""From a recipe and sessions to a fitted model."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial

import safetensors.torch
import torch
from torch import Tensor

from rayrec.config.training import TrainConfig
from rayrec.data.catalogue import Catalogue
from rayrec.data.sessions import Sessions
from rayrec.devices import CPU
from rayrec.models.base import Model, Network, Pretraining
from rayrec.models.recipe import Recipe
from rayrec.storage import Location
from rayrec.training.feeds import Feed, InMemory
from rayrec.training.trainer import Trainer


class Fitting:
    """A model on its way to being fitted. One that counts is done after one epoch, and has no trainer.

    `feed` gives a network its batches, from the network and the batch size. By default they come from `sessions`.
    """

    def __init__(
        self,
        recipe: Recipe,
        catalogue: Catalogue,
        sessions: Sessions,
        device: torch.device = CPU,
        cache: Location | None = None,
        feed: Callable[[Network, int], Feed] | None = None,
    ) -> None:
        self.sessions, self.device, self.seed = sessions, device, recipe.seed
        self.feed = feed or partial(InMemory, sessions)
        torch.manual_seed(recipe.seed)
        self.model = model = recipe.build(catalogue.shape)
        model.describe(catalogue)
        self.trainer: Trainer | None = None
        model.observe(sessions)
        if isinstance(model, Network):
            if pretraining := model.pretraining():
                model.items.weight.data.copy_(self._pretrained(pretraining, cache))
            model.items.begin_training(catalogue.popularity == 0, model.config.id_dropout)
            self.trainer = self._trainer(model.to(device), recipe.train)

    def __iter__(self) -> Iterator[Model]:
        """The same model object after each remaining epoch."""
        for _ in self.trainer.epochs() if self.trainer else [0]:
            yield self.model

    def notes(self) -> list[str]:
        return self.model.notes() + (self.trainer.notes() if self.trainer else [])

    def _trainer(self, model: Network, config: TrainConfig) -> Trainer:
        return Trainer(model, self.feed(model, config.batch_size), config, self.seed)

    def _pretrained(self, pretraining: Pretraining, cache: Location | None) -> Tensor:
        """Trials with the same settings and sessions share one result through `cache`."""
        digest = hashlib.sha256(f"{pretraining.settings} {self.seed}".encode())
        digest.update(self.sessions.events.items.data)
        digest.update(self.sessions.offsets.data)
        file = cache and cache / f"{digest.hexdigest()[:16]}.safetensors"
        if file and file.exists():
            return safetensors.torch.load(file.read())["vectors"]
        torch.manual_seed(self.seed)
        vectors = pretraining.learn(self.sessions, self.device, lambda *what: self._trainer(*what).finish())
        if file:
            file.write(safetensors.torch.save({"vectors": vectors}))
        return vectors
