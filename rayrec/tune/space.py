"""What is searched for a model, and what is fixed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from rayrec.artifacts.run import StoredSpace
from rayrec.config.compose import compose_yaml
from rayrec.config.settings import Settings
from rayrec.errors import InputError
from rayrec.models import MODELS
from rayrec.models.recipe import Recipe


@dataclass(frozen=True)
class Space:
    default: Recipe
    ranges: dict[str, Any]  # a list of choices, or low, high and log

    @classmethod
    def load(cls, name: str, settings: Settings, pins: Mapping[str, Any], searched: bool = True) -> "Space":
        """Pinned settings leave the search, and so do choices that they make invalid."""
        file = compose_yaml("search_spaces", name)
        chosen = (file.get("paper", {}) if settings.preset == "paper" else {}) | dict(pins)
        fixed = {key: value for key, value in (file.get("default", {}) | chosen).items() if value is not None}
        ranges = {key: span for key, span in file["space"].items() if searched and span and key not in chosen}
        choices = [{key: choice} for key, span in ranges.items() if isinstance(span, list) for choice in span]
        # A pinned width may rule out the default number of heads, yet leave another.
        fixed |= next((change for change in [{}, *choices] if _is_valid(name, fixed | change)), {})
        default = Recipe.of(name, fixed, settings.seed)
        for key, span in ranges.items():
            if isinstance(span, list):
                ranges[key] = [choice for choice in span if _is_valid(name, fixed | {key: choice})]
        return cls(default, ranges)

    def stored(self) -> StoredSpace:
        fixed = {key: value for key, value in self.default.values().items() if key not in self.ranges}
        return StoredSpace(fixed=fixed, ranges=self.ranges)

    def as_in(self, stored: StoredSpace) -> "Space":
        """The space that a run began with. A setting that it does not know keeps its class's default."""
        start = {key: value for key, value in self.default.values().items() if key in stored.ranges}
        return Space(Recipe.of(self.default.name, stored.fixed | start, self.default.seed), stored.ranges)

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {
            key: CategoricalDistribution(span) if isinstance(span, list) else FloatDistribution(**span)
            for key, span in self.ranges.items()
        }

    @property
    def default_point(self) -> dict[str, Any]:
        return {key: self.default.values()[key] for key in self.ranges}

    def recipe(self, point: Mapping[str, Any]) -> Recipe:
        return Recipe.of(self.default.name, self.default.values() | dict(point), self.default.seed)


def spaces_for(names: Sequence[str], settings: Settings, searched: bool = True) -> dict[str, Space]:
    """A pinned model setting applies to the models that have it. One that none has is an error."""

    def has(name: str, key: str) -> bool:
        return key.removeprefix("model.") in MODELS[name].Config.model_fields

    pins = settings.pins()
    claimed = {key for key in pins if any(has(name, key) for name in names)}
    return {
        name: Space.load(name, settings, {k: v for k, v in pins.items() if has(name, k) or k not in claimed}, searched)
        for name in names
    }


def _is_valid(name: str, values: Mapping[str, Any]) -> bool:
    try:
        Recipe.of(name, values)
    except InputError:
        return False
    return True
