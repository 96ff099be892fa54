"""Telling whether a command continues a stored search."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from rayrec.artifacts.run import Run, RunConfig
from rayrec.errors import InputError
from rayrec.storage import Location
from rayrec.tune.space import spaces_for

SPLIT_SETTINGS = {"split", "valid_share", "test_share", "test_days", "train_share"}


def run_for(config: RunConfig, selection: str) -> Run:
    """The named run; or else the stored one that is the same search, or a new one."""
    storage = Location.of(config.settings.storage)
    if config.settings.name:
        return Run(storage / config.settings.name)
    label = selection.replace(",", "+").replace(" ", "")
    # A name's digest changes with the release that made it, so runs are matched by what they hold.
    for folder in storage.children():
        if folder.name.rpartition("-")[0] == label and _is_same_search(Run(folder), config):
            return Run(folder)
    digest = hashlib.sha256(json.dumps(_identity(config), sort_keys=True).encode()).hexdigest()[:8]
    return Run(storage / f"{label}-{digest}")


def continued(run: Run, config: RunConfig) -> RunConfig:
    """`config` with the run's own spaces, if the run exists. Another search under its name is refused."""
    if not run.exists():
        return config
    stored = run.config()
    before, now = _identity(stored), _identity(config)
    if changed := [key for key in before | now if before.get(key) != now.get(key)]:
        differences = "; ".join(f"{key} was {before.get(key)}, is {now.get(key)}" for key in changed[:8])
        raise InputError(f"{run.folder} holds another search: {differences}. Choose another name=.")
    return config.model_copy(update={"spaces": stored.spaces})


def _is_same_search(run: Run, config: RunConfig) -> bool:
    try:
        stored = run.config()
    except (InputError, FileNotFoundError):
        return False
    return stored.fingerprint == config.fingerprint and _identity(stored) == _identity(config)


def _identity(config: RunConfig) -> dict[str, Any]:
    """All that makes two trials comparable; the budget is not part of it.

    It is worked out from the settings by today's code for both sides, so a new setting or default is no difference.
    """
    settings = config.settings
    identity = {"models": sorted(config.spaces), "seed": settings.seed, "search.metric": settings.search.metric}
    identity |= _prefixed("data.", config.model_dump(include={"fingerprint", "split_fingerprint"}))
    identity |= _prefixed("data.", settings.data.model_dump(include=SPLIT_SETTINGS))
    identity |= _prefixed("eval.", dict(settings.eval)) | _prefixed("rerank.", dict(settings.rerank))
    searched = any(space.ranges for space in config.spaces.values())
    for name, space in spaces_for(sorted(config.spaces), settings, searched).items():
        identity |= _prefixed(f"{name}: ", space.default.values() | space.ranges)
    return identity


def _prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}{key}": value for key, value in values.items()}
