"""The Python interface."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rayrec.artifacts.served_runs import unavailable_for
from rayrec.recommender import Recommender
from rayrec.storage import Location


@dataclass(frozen=True)
class Result:
    """A finished run: its folder, which `load` and the commands accept, and its summary.json."""

    path: str
    summary: dict[str, Any]


def load(path: "str | os.PathLike[str] | Result", device: str = "cpu") -> Recommender:
    """A run or a bundle, ready to recommend. This needs neither Ray nor the data.

    A run gives its current model, without the items that are unavailable on its server at this moment.
    """
    folder = Location.of(path.path if isinstance(path, Result) else path)
    recommender = Recommender(folder, device)
    recommender.leave_out(unavailable_for(folder))
    return recommender


def search(log: Any, models: str = "sr_ian", settings: Mapping[str, Any] | None = None) -> Result:
    """What `rayrec tune` does. `log` is a path, a pandas frame, an Arrow table or a Ray dataset.

    `settings` has the command line's keys, such as `{"search.trials": 8}`.
    """
    return _finish(log, models, settings, searched=True)


def fit(log: Any, model: str = "sr_ian", settings: Mapping[str, Any] | None = None) -> Result:
    """What `rayrec train` does: `search` for one configuration."""
    return _finish(log, model, settings, searched=False)


def _finish(log: Any, models: str, values: Mapping[str, Any] | None, searched: bool) -> Result:
    from rayrec.config.compose import settings_from  # `load` must work without the search's dependencies
    from rayrec.data.reading.frames import as_path
    from rayrec.errors import InputError
    from rayrec.workflows.search import Search

    values = {key: str(value) if isinstance(value, os.PathLike) else value for key, value in (values or {}).items()}
    checked = settings_from(values | {"data.path": "."})
    if checked.deploy:
        raise InputError("deploy works on the command line only. Use `rayrec serve` on the result's path.")
    settings = settings_from(values | {"data.path": as_path(log, checked.data, Location.of(checked.storage))})
    run = Search(models, settings, searched).finish()
    return Result(str(run.folder), run.summary())
