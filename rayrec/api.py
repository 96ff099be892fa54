"""The Python interface."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rayrec.artifacts.item_changes import apply_changes
from rayrec.artifacts.run import Run
from rayrec.artifacts.served_runs import item_changes_for, unavailable_for
from rayrec.errors import InputError
from rayrec.recommender import Recommender
from rayrec.storage import Location

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Result:
    """A finished run: its folder, which `load` and the commands accept, and its summary.json."""

    path: str
    summary: dict[str, Any]

    @property
    def trials(self) -> "pd.DataFrame":
        """A row for each trial, with its validation score and the values that were searched."""
        from rayrec.workflows.notebook import trials_frame

        return trials_frame(Run(Location.of(self.path)))

    def _repr_html_(self) -> str:
        from rayrec.workflows.notebook import results_html

        return results_html(f"The test of {self.path}", self.summary)


class Evaluation(dict[str, Any]):
    """What `rayrec evaluate --json` prints: `test`, `test_network` and `baselines`, as in a run's summary."""

    def _repr_html_(self) -> str:
        from rayrec.workflows.notebook import results_html

        return results_html(f"{self['in_training_period']:.1%} of this log is from the model's training period", self)


def load(path: "str | os.PathLike[str] | Result", device: str = "cpu", exact: bool = False) -> Recommender:
    """A run or a bundle, ready to recommend. This needs neither Ray nor the data.

    A run gives its current model, with the items as its server has them now: added, changed or unavailable.
    With `exact`, every item is scored although the model has an index.
    """
    folder = Location.of(_path_of(path))
    recommender = Recommender(folder, device, exact)
    recommender.leave_out(unavailable_for(folder))
    apply_changes(recommender, item_changes_for(folder))
    return recommender


def search(log: Any, models: str = "sr_ian", settings: Mapping[str, Any] | None = None) -> Result:
    """What `rayrec tune` does. `log` is a path, a pandas frame, an Arrow table or a Ray dataset.

    `settings` has the command line's keys, such as `{"search.trials": 8}`.
    """
    return _finish(log, models, settings, searched=True)


def fit(log: Any, model: str = "sr_ian", settings: Mapping[str, Any] | None = None) -> Result:
    """What `rayrec train` does: `search` for one configuration."""
    return _finish(log, model, settings, searched=False)


def refresh(
    run: "str | os.PathLike[str] | Result",
    log: Any = None,
    settings: Mapping[str, Any] | None = None,
    *,
    events: bool = False,
    retrain: bool = False,
    force: bool = False,
) -> Result:
    """What `rayrec refresh` does, with any log that `search` takes. With none, the last files are read again.

    With `events`, the run learns those that its servers were sent. The summary still describes the run's test.
    """
    from rayrec.workflows.refresh import Refresh

    job = Refresh.check(_path_of(run), _with_log(log, settings, _path_of(run)), retrain, force, events)
    job.finish()
    return Result(str(job.run.folder), job.run.summary())


def evaluate(run: "str | os.PathLike[str] | Result", log: Any, settings: Mapping[str, Any] | None = None) -> Evaluation:
    """What `rayrec evaluate` does: the metrics of a run's current model, or of a bundle, on another log."""
    from rayrec.workflows.evaluate import evaluate_on_log

    return Evaluation(evaluate_on_log(_path_of(run), _with_log(log, settings, _path_of(run))))


def _finish(log: Any, models: str, values: Mapping[str, Any] | None, searched: bool) -> Result:
    from rayrec.config.compose import settings_from  # `load` must work without the search's dependencies
    from rayrec.workflows.search import Search

    if log is None:
        raise InputError("A log is a path, a pandas frame, an Arrow table or a Ray dataset, not None.")
    run = Search(models, settings_from(_with_log(log, values)), searched).finish()
    return Result(str(run.folder), run.summary())


def _with_log(log: Any, values: Mapping[str, Any] | None, run: str | None = None) -> dict[str, Any]:
    """The settings, with the log as their `data.path`. A frame is saved for that."""
    from rayrec.data.reading.frames import as_path
    from rayrec.workflows.inherited import settings_for

    values = {key: str(value) if isinstance(value, os.PathLike) else value for key, value in (values or {}).items()}
    checked = settings_for(values | {"data.path": "."}, run)
    if checked.deploy:
        raise InputError("deploy works on the command line only. Use `rayrec serve` on the result's path.")
    return values if log is None else values | {"data.path": as_path(log, checked.data, Location.of(checked.storage))}


def _path_of(run: "str | os.PathLike[str] | Result") -> str:
    return run.path if isinstance(run, Result) else str(run)
