"""Stopping trials that are weak, or that the time does not suffice for."""

from types import SimpleNamespace
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler

from rayrec.artifacts.run import Record
from rayrec.tune.planner import Planner
from rayrec.tune.progress import last_error
from rayrec.tune.searcher import RunSearcher

REDUCTION_FACTOR = 3


class Pruner:
    """One ASHA for each model, since models learn at different speeds.

    Rungs are at shares of a trial's own epochs, so that one which trains for longer is judged as far into its schedule.
    """

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.ashas = {
            name: ASHAScheduler("rung", "score", "max", max_t=space.default.epochs, reduction_factor=REDUCTION_FACTOR)
            for name, space in planner.spaces.items()
        }
        for record in planner.records:  # ASHA keeps no rungs across a resume, so replay them
            for epoch in range(1, len(record.curve) + 1):
                self._is_weak(record, epoch, max(record.curve[:epoch]))

    def stops(self, record: Record, epoch: int, score: float, seconds: float) -> bool:
        planner, is_weak = self.planner, self._is_weak(record, epoch, score)
        if record.origin == "twin":  # which must be compared to the end
            return False
        epochs = self._epochs(record)
        # A trial that is nearly done, or still warming up in its first epoch, is worth a small overrun.
        if 1 < epoch < 0.7 * epochs and not planner.has_time_for(epochs - epoch, seconds / epoch, epochs):
            return True
        standing = [
            one for one in planner.records if one.model == record.model and one.state in ("running", "completed")
        ]
        return is_weak and planner.settings.search.prune and record is not standing[0]

    def _is_weak(self, record: Record, epoch: int, score: float) -> bool:
        asha, trial = self.ashas[record.model], SimpleNamespace(trial_id=record.name)
        rung = epoch * self.planner.spaces[record.model].default.epochs / self._epochs(record)
        asha.on_trial_add(None, trial)
        return asha.on_trial_result(None, trial, {"rung": rung, "score": score}) == asha.STOP

    def _epochs(self, record: Record) -> int:
        return self.planner.spaces[record.model].recipe(record.point).epochs


class PruningScheduler(FIFOScheduler):
    def __init__(self, searcher: RunSearcher) -> None:
        super().__init__()
        self.searcher, self.pruner = searcher, Pruner(searcher.planner)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        record = self.searcher.running[trial.trial_id]
        stops = self.pruner.stops(record, result["epoch"], result["score"], result["seconds"])
        return self.STOP if stops else self.CONTINUE

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        """Tune calls this, and only this, with the trial before it tells the searcher that all attempts failed."""
        self.searcher.last_errors[trial.trial_id] = last_error(trial)
