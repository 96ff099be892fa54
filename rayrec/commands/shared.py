"""What several commands do with their arguments."""

from collections.abc import Sequence
from typing import Any

from rayrec.config.compose import parse_arguments, settings_from
from rayrec.config.serving import ServeConfig
from rayrec.config.settings import Settings
from rayrec.data.preparation.cache import Preparation
from rayrec.data.reading.log import Log
from rayrec.errors import InputError
from rayrec.storage import Location

INHERITED = ("data", "eval", "search", "rerank", "resources", "serve", "seed")


def settings_of(words: Sequence[str], target: str | None = None) -> Settings:
    values, base = parse_arguments(words), _inherited(Location.of(target)) if target else {}
    if base and "data.path" in values:
        base["data"]["test_path"] = None
    settings = settings_from(values, base)
    # A deployment must tell the command's own words from the run's settings, which count for less than the server's.
    own = {key.removeprefix("serve.") for key in values if key.startswith("serve.")}
    return settings.model_copy(update={"serve": ServeConfig.model_construct(own, **dict(settings.serve))})


def other_log(words: Sequence[str], target: str, with_bots: bool = False) -> tuple[Settings, Preparation]:
    """The log at `data.path`, whole: with no split and no filter."""
    if not parse_arguments(words).get("data.path"):
        raise InputError("Name the log with data.path=FILE.")
    settings = settings_of(words, target)
    data = settings.data
    if data.split == "leave_one_out" and Log.open(str(data.path), data).keeps_users_whole:
        data = data.model_copy(update={"sessions": "user"})  # which the split implied, and `whole` drops the split
    return settings, Preparation.check(data.whole(with_bots), Location.of(settings.storage))


def items_and_settings(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """An item's id may hold "=" too, so a word is a setting only if it starts with a setting's name."""
    settings = [word for word in words if "=" in word and word.split("=")[0].split(".")[0] in Settings.model_fields]
    return [word for word in words if word not in settings], settings


def _inherited(target: Location) -> dict[str, Any]:
    """A run, or its `best/` or `live/`, lends its way of reading logs and of serving."""
    from rayrec.artifacts.run import Run  # this imports torch, which commands with no target are spared

    for run in (Run(target), Run(target.parent)):
        if run.exists():
            stored = run.config().settings.model_dump()
            if source := run.current_source():
                stored["data"] = source.data.model_dump()
            return {key: stored[key] for key in INHERITED} | {"storage": str(run.folder.parent)}
    return {}
