"""From `key=value` arguments and YAML presets to `Settings`."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_origin

import hydra
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from rayrec.config.base import Config
from rayrec.config.plugins import import_plugins
from rayrec.config.settings import Settings
from rayrec.errors import InputError, one_line, unknown
from rayrec.storage import Location

_PACKAGE = Path(__file__).parents[1]
YAML_ROOT = _PACKAGE / "yaml" if (_PACKAGE / "yaml").is_dir() else _PACKAGE.parent  # in a wheel, or in a checkout
SPACE = "search.space"
PATHS = ("path", "test_path", "items_path")


def compose_yaml(folder: str, name: str) -> dict[str, Any]:
    """One of the shipped files, merged with those that its `defaults` list names."""
    return copy.deepcopy(_composed(folder, name))


@cache  # Hydra takes a twentieth of a second, and a search asks for each model's file several times
def _composed(folder: str, name: str) -> dict[str, Any]:
    with hydra.initialize_config_dir(str(YAML_ROOT / folder), version_base="1.3"):
        content = OmegaConf.to_container(hydra.compose(name))
    assert isinstance(content, dict)
    return {str(key): value for key, value in content.items()}


def parse_arguments(arguments: Sequence[str]) -> dict[str, Any]:
    """Only lists go through Hydra's grammar, which would expand `${x}` and refuse many paths."""
    values: dict[str, Any] = {}
    for argument in arguments:
        key, has_value, text = argument.lstrip("+").partition("=")
        if not has_value:
            raise InputError(f"Expected key=value, got {argument!r}.")
        parse = _parse_list if key in LIST_KEYS else _parse_range if key.startswith(f"{SPACE}.") else None
        values[key] = None if text == "null" else parse(key, text) if parse else text
    return values


def settings_from(values: Mapping[str, Any], base: Mapping[str, Any] | None = None) -> Settings:
    """Dotted keys over the preset that `data` names, over `base`. This imports the plug-ins that they name."""
    values, tree = _with_one_space(values), dict(base or {})
    if isinstance(preset := values.get("data"), str):
        if preset not in (presets := sorted(file.stem for file in (YAML_ROOT / "data").glob("[!_]*.yaml"))):
            raise unknown("data preset", preset, presets)
        tree |= compose_yaml("data", values.pop("data"))
        if not values.get("data.path"):
            raise InputError(f"data={preset} describes a public log, but rayrec ships none. Add data.path=YOUR_COPY.")
    for key, value in values.items():
        tree = _with(tree, key.split("."), value)
    settings = Settings.parse(tree)
    import_plugins(settings.plugins)
    return _with_absolute_paths(settings)


def _with_one_space(values: Mapping[str, Any]) -> dict[str, Any]:
    """The file's ranges and the single ones as `search.space`, so that a run does not depend on the file."""
    space = _read_space(Location.of(path)) if (path := values.get("search.space_path")) else {}
    own = {key: value for key, value in values.items() if key == SPACE or key.startswith(f"{SPACE}.")}
    space |= {key.removeprefix(f"{SPACE}."): span for key, span in _flat(own).items()}
    return {key: value for key, value in values.items() if key not in own} | ({SPACE: space} if space else {})


def _read_space(file: Location) -> dict[str, Any]:
    try:
        content = yaml.safe_load(file.read())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"search.space_path: cannot read {file}. {one_line(error)}") from None
    if not isinstance(content, dict):
        raise InputError(f"search.space_path: {file} must have lines such as `model.dim: [64, 128]`.")
    return _flat(content)


def _flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted keys, down to the ranges."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        is_branch = isinstance(value, Mapping) and not value.keys() & {"low", "high"}
        flat |= _flat(value, f"{prefix}{key}.") if is_branch else {f"{prefix}{key}": value}
    return flat


def _with_absolute_paths(settings: Settings) -> Settings:
    """Settings that mean the same on a worker, and in a later command from another folder."""
    paths = {key: str(Location.of(path)) for key in PATHS if (path := getattr(settings.data, key))}
    return settings.model_copy(
        update={"data": settings.data.model_copy(update=paths), "storage": str(Location.of(settings.storage))}
    )


def _with(tree: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    branch = tree if isinstance(tree, dict) else {}
    return branch | {path[0]: _with(branch.get(path[0]), path[1:], value)}


def _list_keys(config: type[Config], prefix: str = "") -> Iterator[str]:
    for name, field in config.model_fields.items():
        if isinstance(field.default, Config):
            yield from _list_keys(type(field.default), f"{prefix}{name}.")
        elif list in map(get_origin, (field.annotation, *get_args(field.annotation))):
            yield prefix + name


LIST_KEYS = frozenset(_list_keys(Settings))


def _parse_list(key: str, text: str) -> list[str]:
    try:
        entries = OverridesParser.create().parse_override(f"list=[{text.removeprefix('[').removesuffix(']')}]").value()
    except HydraException:
        raise InputError(f"{key}: expected a list such as [a,'b c'], got {text!r}.") from None
    assert isinstance(entries, list)
    return [str(entry) for entry in entries]


def _parse_range(key: str, text: str) -> Any:
    try:
        return OverridesParser.create().parse_override(f"range={text}").value()
    except HydraException:
        raise InputError(f"{key}: expected choices such as [1,2], or {{low:0.1,high:0.5}}, got {text!r}.") from None
