"""Telling whether a command continues a stored search."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from rayrec.artifacts.run import Run, RunConfig
from rayrec.config.data import FORMAT_1_READING
from rayrec.config.settings import Settings
from rayrec.errors import InputError
from rayrec.models import required_names
from rayrec.storage import Location
from rayrec.tune.space import spaces_for

SPLIT_SETTINGS = {"split", "valid_share", "test_share", "test_days", "train_share"}


def run_for(config: RunConfig, selection: str) -> Run:
    """The named run; or else the stored one that is the same search, or a new one."""
    settings = config.settings
    # A name's digest changes with the release that made it, so runs are matched by what they hold.
    for run, stored in _stored_runs(settings, selection):
        if stored.fingerprint == config.fingerprint and _identity(stored) == _identity(
            _like(stored, config, selection)
        ):
            return run
    digest = hashlib.sha256(json.dumps(_identity(config), sort_keys=True).encode()).hexdigest()[:8]
    return Run(Location.of(settings.storage) / (settings.name or f"{_label(selection)}-{digest}"))


def with_format_1_reading(settings: Settings, selection: str) -> Settings | None:
    """The settings, with the log read as format 1 read it, if they may continue a run that was begun so."""
    data = settings.data
    reading = {key: value for key, value in FORMAT_1_READING.items() if key not in data.model_fields_set}
    for _, stored in _stored_runs(settings, selection):
        is_same_log = settings.name or stored.settings.data.path == data.path
        if is_same_log and FORMAT_1_READING.items() <= stored.settings.data.model_dump().items():
            return settings.model_copy(update={"data": data.model_copy(update=reading)})
    return None


def resumed(run: Run, config: RunConfig, selection: str) -> RunConfig:
    """`config` with the run's own spaces, if the run exists. Another search under its name is refused."""
    if not run.exists():
        return config
    stored = run.config()
    before, now = _identity(stored), _identity(_like(stored, config, selection))
    if changed := [key for key in before | now if before.get(key) != now.get(key)]:
        differences = "; ".join(f"{key} was {before.get(key)}, is {now.get(key)}" for key in changed[:8])
        raise InputError(f"{run.folder} holds another search: {differences}. Choose another name=.")
    return config.model_copy(update={"spaces": stored.spaces})


def _stored_runs(settings: Settings, selection: str) -> Iterator[tuple[Run, RunConfig]]:
    """The named run, or else those that are named after the same models."""
    storage = Location.of(settings.storage)
    if settings.name:
        folders = [storage / settings.name]
    else:
        folders = [one for one in storage.children() if one.name.rpartition("-")[0] == _label(selection)]
    for run in map(Run, folders):
        with suppress(InputError, OSError):
            yield run, run.config()


def _like(stored: RunConfig, config: RunConfig, selection: str) -> RunConfig:
    """`config` without the models that joined its group after the stored run began."""
    if set(stored.spaces) != set(required_names(selection)):
        return config
    return config.model_copy(update={"spaces": {name: config.spaces[name] for name in stored.spaces}})


def _label(selection: str) -> str:
    return selection.replace(",", "+").replace(" ", "")


def _identity(config: RunConfig) -> dict[str, Any]:
    """All that makes two trials comparable; the budget is not part of it.

    It is worked out from the settings by today's code for both sides, so a new setting or default is no difference.
    """
    settings = config.settings
    identity = {"models": sorted(config.spaces), "seed": settings.seed, "search.metric": settings.search.metric}
    identity |= _prefixed("search.", settings.search.model_dump(include={"max_answer_ms"}, exclude_none=True))
    identity |= _prefixed("data.", config.model_dump(include={"fingerprint", "split_fingerprint"}))
    identity |= _prefixed("data.", settings.data.model_dump(include=SPLIT_SETTINGS))
    identity |= _prefixed("eval.", dict(settings.eval)) | _prefixed("rerank.", dict(settings.rerank))
    identity |= _prefixed("retrieval.", dict(settings.retrieval))
    searched = any(space.ranges for space in config.spaces.values())
    for name, space in spaces_for(sorted(config.spaces), settings, searched).items():
        identity |= _prefixed(f"{name}: ", space.default.values() | space.ranges)
    return identity


def _prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}{key}": value for key, value in values.items()}
