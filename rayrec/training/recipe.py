"""A complete description of one model to train, and the way from it to a fitted model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from rayrec.config.base import Config
from rayrec.config.training import TrainConfig
from rayrec.data.catalogue import Shape
from rayrec.data.sessions import Sessions
from rayrec.models import MODELS
from rayrec.models.base import Model, Network
from rayrec.models.gesp import GESP
from rayrec.storage import Location
from rayrec.training.loop import Trainer
from rayrec.training.pretraining import pretrained_vectors

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Recipe:
    name: str
    model: Config
    train: TrainConfig
    seed: int = 0

    @classmethod
    def of(cls, name: str, values: Mapping[str, Any], seed: int = 0) -> "Recipe":
        """From flat keys, such as `model.dim` and `train.lr`."""
        model, train = (
            {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
            for prefix in ("model.", "train.")
        )
        return cls(name, MODELS[name].Config.parse(model, "model"), TrainConfig.parse(train, "train"), seed)

    def values(self) -> dict[str, Any]:
        sections = {"model": self.model, "train": self.train}
        return {f"{section}.{key}": value for section, config in sections.items() for key, value in config}

    @property
    def epochs(self) -> int:
        return self.train.epochs if issubclass(MODELS[self.name], Network) else 1

    def build(self, shape: Shape) -> Model:
        return MODELS[self.name](self.model, shape)

    def fit(
        self, shape: Shape, sessions: Sessions, device: torch.device = CPU, cache: Location | None = None
    ) -> Iterator[Model]:
        """The same model object after each epoch. A counting model is done after one."""
        torch.manual_seed(self.seed)
        model = self.build(shape)
        model.observe(sessions)
        if not isinstance(model, Network):
            yield model
            return
        if isinstance(model, GESP) and model.config.embedding != "random":
            model.items.weight.copy_(pretrained_vectors(model.config, shape, sessions, self.seed, device, cache))
        torch.manual_seed(self.seed)  # whether or not the pre-training came from the cache
        for _ in Trainer(model.to(device), sessions, self.train, self.seed).epochs():
            yield model
