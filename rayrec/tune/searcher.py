"""Choosing the next trial: which model, and which point of its space."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import optuna
from optuna.trial import TrialState
from ray.tune.search import Searcher

from rayrec.artifacts.run import Record, Run
from rayrec.config.settings import Settings
from rayrec.errors import Failure, InputError
from rayrec.tune.space import Space
from rayrec.tune.trial import Report

FAIR_START = 2  # trials that every model gets before results decide
OPTIMISM = 0.15  # the gain, as a share of the best score, that a model with one trial is trusted to have left
RANDOM_START = 4
GIVE_UP_AFTER = 8  # failures with not one completed trial
STATES = {
    "running": TrialState.RUNNING,
    "completed": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def study_of(name: str, space: Space, records: Sequence[Record], **options: Any) -> optuna.Study:
    """A model's study, rebuilt from its records. With no state of its own, it is the same after a resume."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(study_name=name, direction="maximize", **options)
    for record in (record for record in records if record.model == name):
        trial = optuna.trial.create_trial(
            state=STATES[record.state],
            params=record.point,
            distributions=space.distributions,
            value=record.score if record.state in ("completed", "pruned") else None,
            intermediate_values=dict(enumerate(record.curve, start=1)),
            user_attrs={"trial": record.name},
        )
        study.add_trial(trial)
    return study


def next_model(spaces: Mapping[str, Space], records: Sequence[Record]) -> str | None:
    """Every model gets a fair start. After that, the one whose best score plus a shrinking bonus is highest."""
    tried = {name: [record for record in records if record.model == name] for name in spaces}
    open_models = [name for name, space in spaces.items() if space.ranges or not tried[name]]
    top = max((record.score for record in records), default=0) or 1

    def priority(name: str) -> tuple[int, float]:
        best = max((record.score for record in tried[name]), default=0)
        return -min(len(tried[name]), FAIR_START), best / top + OPTIMISM / max(len(tried[name]), 1) ** 0.5

    return max(open_models, key=priority, default=None)


class RunSearcher(Searcher):
    """Suggests trials until the budget is spent, and writes each finished one to the run."""

    def __init__(self, run: Run, spaces: Mapping[str, Space], settings: Settings, budget: float) -> None:
        super().__init__(metric="score", mode="max")
        self.run, self.spaces, self.config, self.seed, self.budget = run, spaces, settings.search, settings.seed, budget
        self.records = run.records()
        self.running: dict[str, Record] = {}
        self.began = time.monotonic() - max((record.elapsed for record in self.records), default=0)
        self.failures = 0
        self.fatal: Exception | None = None
        self.concurrency: Callable[[], float] = lambda: math.inf
        self.last_errors: dict[str, str] = {}  # of trials that failed on every attempt

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.began

    @property
    def out_of_time(self) -> bool:
        return self.config.time_budget_s is not None and self.elapsed > self.config.time_budget_s

    def upcoming_model(self) -> str | None:
        name = next_model(self.spaces, self.records)
        hopeless = self.failures >= GIVE_UP_AFTER and not any(record.state == "completed" for record in self.records)
        late = self.out_of_time and any(record.model == name for record in self.records)
        return None if hopeless or late or len(self.records) >= self.budget else name

    def suggest(self, trial_id: str) -> Any:
        if (name := self.upcoming_model()) is None:
            return Searcher.FINISHED
        if len(self.running) >= self.concurrency():
            return None
        number = min(set(range(len(self.records) + 1)) - {record.number for record in self.records})
        record = self.running[trial_id] = Record(number=number, model=name, point=self._point(name, number))
        self.records.append(record)
        recipe = self.spaces[name].recipe(record.point)
        return {"name": record.name, "model": name, "values": recipe.values()}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        record, report = self.running[trial_id], Report.of(result)
        record.curve, record.valid, record.error = report.curve, report.valid, report.error
        record.node, record.device, record.seconds = report.node, report.device, result["seconds"]

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        report = Report.of(result) if result else Report()
        if report.ends_search:  # the trial is not recorded, so it runs once the cause is mended
            self.fatal = (InputError if report.ends_search == "InputError" else Failure)(report.error)
            return
        if result:
            self.on_trial_result(trial_id, result)
        record = self.running.pop(trial_id)
        record.error = self.last_errors.pop(trial_id, "It failed on every attempt.") if error else report.error
        record.state = "failed" if record.error else "completed" if report.finished else "pruned"
        record.elapsed = self.elapsed
        self.failures += record.state == "failed"
        self.run.add(record)
        self.run.keep_bundles(self.records)

    def save(self, checkpoint_path: str) -> None:
        """The run's records are the state."""

    def _point(self, name: str, number: int) -> dict[str, Any]:
        space = self.spaces[name]
        if self.config.default_first and not any(
            r.model == name and r.point == space.default_point for r in self.records
        ):
            return space.default_point
        seed = (self.seed * 100_003 + number) % 2**32
        tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_START)
        sampler = tpe if self.config.sampler == "tpe" else optuna.samplers.RandomSampler(seed)
        return study_of(name, space, self.records, sampler=sampler).ask(space.distributions).params
