"""Settings for work on a finished run: the caller's own, over those that the run was made with."""

from collections.abc import Mapping
from typing import Any

from rayrec.config.compose import settings_from
from rayrec.config.serving import ServeConfig
from rayrec.config.settings import Settings
from rayrec.data.preparation.cache import Preparation
from rayrec.data.reading.log import Log
from rayrec.storage import Location

INHERITED = ("data", "eval", "search", "rerank", "retrieval", "resources", "serve", "seed")


def settings_for(values: Mapping[str, Any], target: "str | Location | None" = None) -> Settings:
    base = _inherited(Location.of(target)) if target else {}
    if base and "data.path" in values:
        base["data"]["test_path"] = None
    settings = settings_from(values, base)
    # A deployment must tell the command's own words from the run's settings, which count for less than the server's.
    own = {key.removeprefix("serve.") for key in values if key.startswith("serve.")}
    return settings.model_copy(update={"serve": ServeConfig.model_construct(own, **dict(settings.serve))})


def whole_log(settings: Settings, with_bots: bool = False) -> Preparation:
    """The log at `data.path`, with no split and no filter, for a model that has its items' attributes already."""
    data = settings.data.model_copy(update={"item_attributes": []})
    if data.split == "leave_one_out" and Log.open(str(data.path), data).keeps_users_whole:
        data = data.model_copy(update={"sessions": "user"})  # which the split implied, and `whole` drops the split
    return Preparation.check(data.whole(with_bots), Location.of(settings.storage))


def _inherited(target: Location) -> dict[str, Any]:
    """A run lends its way of reading logs and of serving, to any of its bundles too."""
    from rayrec.artifacts.served_runs import run_around  # this imports torch, which commands with no target are spared

    if (run := run_around(target)) is None:
        return {}
    stored = run.config().settings.model_dump()
    if source := run.current_source():
        stored |= source.stages | {"data": source.data.model_dump()}
    return {key: stored[key] for key in INHERITED} | {"storage": str(run.folder.parent)}
