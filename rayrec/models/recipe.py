"""A complete description of one model to train."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rayrec.config.base import Config
from rayrec.config.training import TrainConfig
from rayrec.data.catalogue import Shape
from rayrec.models import is_network, model_class
from rayrec.models.base import Model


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
        return cls(name, model_class(name).Config.parse(model, "model"), TrainConfig.parse(train, "train"), seed)

    def values(self) -> dict[str, Any]:
        sections = {"model": self.model, "train": self.train}
        return {f"{section}.{key}": value for section, config in sections.items() for key, value in config}

    @property
    def epochs(self) -> int:
        return self.train.epochs if is_network(self.name) else 1

    def build(self, shape: Shape) -> Model:
        return model_class(self.name)(self.model, shape)
