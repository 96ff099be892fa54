"""From `key=value` arguments and YAML presets to `Settings`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from rayrec.config.settings import Settings
from rayrec.errors import InputError, unknown
from rayrec.storage import Location

_PACKAGE = Path(__file__).parents[1]
YAML_ROOT = _PACKAGE / "yaml" if (_PACKAGE / "yaml").is_dir() else _PACKAGE.parent  # in a wheel, or in a checkout
LISTS = ("data.events", "data.header", "data.no_item", "data.guests")
PATHS = ("path", "test_path", "items_path")


def compose_yaml(folder: str, name: str) -> dict[str, Any]:
    """One of the shipped files, merged with those that its `defaults` list names."""
    choices = sorted(file.stem for file in (YAML_ROOT / folder).glob("[!_]*.yaml"))
    if name not in choices:
        raise unknown(f"{folder} preset", name, choices)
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
        values[key] = None if text == "null" else _parse_list(key, text) if key in LISTS else text
    return values


def settings_from(values: Mapping[str, Any], base: Mapping[str, Any] | None = None) -> Settings:
    """Dotted keys over the preset that `data` names, over `base`."""
    values, tree = dict(values), dict(base or {})
    if isinstance(preset := values.get("data"), str):
        tree |= compose_yaml("data", values.pop("data"))
        if not values.get("data.path"):
            raise InputError(f"data={preset} describes a public log, but rayrec ships none. Add data.path=YOUR_COPY.")
    for key, value in values.items():
        tree = _with(tree, key.split("."), value)
    return _with_absolute_paths(Settings.parse(tree))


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


def _parse_list(key: str, text: str) -> list[str]:
    try:
        entries = OverridesParser.create().parse_override(f"list=[{text.removeprefix('[').removesuffix(']')}]").value()
    except HydraException:
        raise InputError(f"{key}: expected a list such as [a,'b c'], got {text!r}.") from None
    assert isinstance(entries, list)
    return [str(entry) for entry in entries]
