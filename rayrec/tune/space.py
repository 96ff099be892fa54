"""What is searched for a model, and what is fixed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from optuna.distributions import BaseDistribution
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from rayrec.artifacts.run import Run, StoredSpace, leaders
from rayrec.config.base import explain
from rayrec.config.compose import compose_yaml
from rayrec.config.settings import Settings
from rayrec.config.training import TrainConfig
from rayrec.errors import InputError, unknown
from rayrec.models import MODELS, PLUGINS, is_network, model_class
from rayrec.models.base import Network
from rayrec.models.recipe import Recipe
from rayrec.storage import Location
from rayrec.tune.priors import TYPICAL, Profile
from rayrec.tune.ranges import Span, corners, distribution, is_well_formed, nearest, widened

Point = dict[str, Any]
SEEDS = 3  # of an earlier run's leaders


@dataclass(frozen=True)
class Space:
    default: Recipe
    ranges: dict[str, Span]
    guesses: list[Point] = field(default_factory=list)  # changes that the log suggests
    seeds: list[Point] = field(default_factory=list)  # from an earlier run

    @classmethod
    def load(
        cls, name: str, settings: Settings, pins: Mapping[str, Any], searched: bool = True, log: Profile = TYPICAL
    ) -> "Space":
        """Pinned settings leave the search, and so do choices that they make invalid."""
        file = _file_of(name)
        own = _users_ranges(name, settings) if searched else {}
        follows_log = searched and settings.preset != "paper" and is_network(name)
        if follows_log:
            values = Recipe.of(name, file["default"]).values()
            file["space"] = {key: widened(span, values[key]) for key, span in log.ranges().items()} | file["space"]
        chosen = (file.get("paper", {}) if settings.preset == "paper" else {}) | dict(pins)
        fixed = {key: value for key, value in (file.get("default", {}) | chosen).items() if value is not None}
        spans = {key: span for key, span in file["space"].items() if searched and key not in chosen}
        spans |= {key: span for key, span in own.items() if key not in pins}
        ranges = {key: _typed(name, key, span) for key, span in spans.items() if span is not None}
        default = _default_within(name, fixed, ranges, settings.seed)
        for key, span in ranges.items():
            if isinstance(span, list):
                ranges[key] = [choice for choice in span if _is_possible(default, ranges, key, choice)]
        return cls(default, ranges, log.guesses() if follows_log else [])

    def stored(self) -> StoredSpace:
        fixed = {key: value for key, value in self.default.values().items() if key not in self.ranges}
        return StoredSpace(fixed=fixed, ranges=self.ranges, guesses=self.guesses)

    def as_in(self, stored: StoredSpace) -> "Space":
        """The space that a run began with. A setting that it does not know keeps its class's default."""
        start = Space(self.default, stored.ranges).within(self.default.values())
        default = Recipe.of(self.default.name, stored.fixed | start, self.default.seed)
        return Space(default, stored.ranges, stored.guesses)

    def seeded(self, earlier: Sequence[Recipe]) -> "Space":
        """With those of the recipes that are this model's."""
        return replace(self, seeds=[self.within(one.values()) for one in earlier if one.name == self.default.name])

    def within(self, values: Mapping[str, Any]) -> Point:
        """The values that are searched, each moved into its range."""
        return {key: nearest(span, values[key]) for key, span in self.ranges.items() if key in values}

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {key: distribution(span) for key, span in self.ranges.items()}

    @property
    def default_point(self) -> dict[str, Any]:
        return {key: self.default.values()[key] for key in self.ranges}

    def recipe(self, point: Mapping[str, Any]) -> Recipe:
        return Recipe.of(self.default.name, self.default.values() | dict(point), self.default.seed)


def spaces_for(
    names: Sequence[str], settings: Settings, searched: bool = True, log: Profile = TYPICAL
) -> dict[str, Space]:
    """A pinned model setting applies to the models that have it. One that none has is an error."""
    pins = settings.pins()
    claimed = {key for key in pins if any(key in _fields(name) for name in names)}
    _refuse_unknown_ranges(names, settings)
    return {
        name: Space.load(
            name, settings, {k: v for k, v in pins.items() if k in _fields(name) or k not in claimed}, searched, log
        )
        for name in names
    }


def best_recipes(path: str) -> list[Recipe]:
    """Those of a run's leading trials, for seeding another search."""
    run = Run(Location.of(path))
    if not run.exists() or not (best := leaders(run.records())):
        raise InputError(f"search.seed_from: {run.folder} is not a run with a completed trial.")
    spaces = run.config().spaces
    return [Recipe.of(one.model, spaces[one.model].fixed | one.point) for one in best if one.model in MODELS][:SEEDS]


def _file_of(name: str) -> dict[str, Any]:
    """The model's file in `search_spaces/`, or the like for one of the user's."""
    if name not in PLUGINS:
        return compose_yaml("search_spaces", name)
    plugin = PLUGINS[name]
    shared = compose_yaml("search_spaces", "_network") if issubclass(plugin.model, Network) else {"space": {}}
    # The user's defaults are theirs to choose, so the shared ranges make room for them.
    values = Recipe.of(name, plugin.default).values()
    space = {key: widened(span, values[key]) for key, span in shared["space"].items()}
    return shared | {"default": plugin.default, "space": space | plugin.space}


def _fields(name: str) -> dict[str, FieldInfo]:
    """The settings that bear on a model."""
    model = model_class(name)
    sections = {"model": model.Config} | ({"train": TrainConfig} if issubclass(model, Network) else {})
    return {f"{part}.{key}": one for part, config in sections.items() for key, one in config.model_fields.items()}


def _users_ranges(name: str, settings: Settings) -> dict[str, Any]:
    """Those for this model by name come over those for all."""
    space = settings.search.space
    return {key: space[one] for key in _fields(name) for one in (key, f"{name}.{key}") if one in space}


def _refuse_unknown_ranges(names: Sequence[str], settings: Settings) -> None:
    """A range for a model that is not searched is no error, so that one file can serve several searches."""
    for key in settings.search.space:
        name, _, setting = key.partition(".")
        owners, setting = ([name], setting) if name in MODELS else (names, key)
        if setting not in (known := {one: None for owner in owners for one in _fields(owner)}):
            raise InputError(f"search.space: {unknown('setting', setting, known)}")


def _typed(name: str, key: str, span: Any) -> Span:
    """The range with its values checked, and of the setting's own type."""
    if key not in (fields := _fields(name)):
        raise InputError(f"The space of {name}: {unknown('setting', key, fields)}")
    if not is_well_formed(span):
        raise InputError(f"The range of {key} must be choices such as [1,2], or {{low:0.1,high:0.5}}, got {span!r}.")
    adapter: TypeAdapter[Any] = TypeAdapter(fields[key].rebuild_annotation(), config=ConfigDict(allow_inf_nan=False))
    try:
        values = [adapter.validate_python(value) for value in corners(span)]
        typed = list(dict.fromkeys(values)) if isinstance(span, list) else span | {"low": values[0], "high": values[1]}
        distribution(typed)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The range of {key}: {explain(error) if isinstance(error, ValidationError) else error}"
        ) from None
    return typed


def _default_within(name: str, fixed: dict[str, Any], ranges: Mapping[str, Span], seed: int) -> Recipe:
    """The defaults, moved into the ranges."""
    defaults = {key: one.default for key, one in _fields(name).items()} | fixed
    values = fixed | {key: nearest(span, defaults[key]) for key, span in ranges.items()}
    # A pinned width may rule out the default number of heads, yet leave another.
    changes = (change for change in _changes(ranges) if "model.dim" not in change)
    change = next((change for change in changes if is_valid(name, values | change)), {})
    return Recipe.of(name, values | change, seed)


def _is_possible(default: Recipe, ranges: Mapping[str, Span], key: str, choice: Any) -> bool:
    return any(is_valid(default.name, default.values() | change | {key: choice}) for change in _changes(ranges))


def _changes(ranges: Mapping[str, Span]) -> list[dict[str, Any]]:
    """No change, and then each single choice."""
    return [{}, *({key: choice} for key, span in ranges.items() if isinstance(span, list) for choice in span)]


def is_valid(name: str, values: Mapping[str, Any]) -> bool:
    try:
        Recipe.of(name, values)
    except InputError:
        return False
    return True
