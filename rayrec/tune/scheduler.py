"""Stopping weak trials early."""

from types import SimpleNamespace
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler

from rayrec.tune.progress import last_error
from rayrec.tune.searcher import RunSearcher

REDUCTION_FACTOR = 8  # high, because the first epoch's score ranks trials almost as the last one's does


class PerModelASHA(FIFOScheduler):
    """One ASHA for each model, since models learn at different speeds. A model's first trial always finishes."""

    def __init__(self, searcher: RunSearcher) -> None:
        super().__init__()
        self.searcher = searcher
        self.ashas = {
            name: ASHAScheduler("epoch", "score", "max", max_t=space.default.epochs, reduction_factor=REDUCTION_FACTOR)
            for name, space in searcher.spaces.items()
        }
        for record in searcher.records:  # ASHA keeps no rungs across a resume, so replay them
            for epoch in range(1, len(record.curve) + 1):
                self._ask(record.model, record.name, {"epoch": epoch, "score": max(record.curve[:epoch])})

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        record = self.searcher.running[trial.trial_id]
        verdict = self._ask(record.model, record.name, result)
        standing = [r for r in self.searcher.records if r.model == record.model and r.state in ("running", "completed")]
        if record is standing[0]:
            return self.CONTINUE
        if self.searcher.out_of_time:
            return self.STOP
        return verdict if self.searcher.config.prune else self.CONTINUE

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        """Tune calls this, and only this, with the trial before it tells the searcher that all attempts failed."""
        self.searcher.last_errors[trial.trial_id] = last_error(trial)

    def _ask(self, model: str, name: str, result: dict[str, Any]) -> str:
        trial: Any = SimpleNamespace(trial_id=name)
        self.ashas[model].on_trial_add(None, trial)
        return self.ashas[model].on_trial_result(None, trial, result)
