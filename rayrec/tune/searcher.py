"""The planner's trials, given to Ray Tune and written to the run as they finish."""

import math
from collections.abc import Callable
from typing import Any

from ray.tune.search import Searcher

from rayrec.artifacts.run import Record, Run, leaders
from rayrec.errors import Failure, InputError
from rayrec.tune.planner import Planner
from rayrec.tune.trial import Report

GIVE_UP_AFTER = 8  # failures with not one completed trial


class RunSearcher(Searcher):
    def __init__(self, run: Run, planner: Planner) -> None:
        super().__init__(metric="score", mode="max")
        self.run, self.planner, self.records, self.config = run, planner, planner.records, planner.settings.search
        self.running: dict[str, Record] = {}
        self.failures = 0
        self.fatal: Exception | None = None
        self.concurrency: Callable[[], float] = lambda: math.inf
        self.last_errors: dict[str, str] = {}  # of trials that failed on every attempt
        self.is_waiting = False  # for a running trial to end, since only that can give the planner another
        self.is_done = False

    def upcoming(self) -> Record | None:
        if self.failures >= GIVE_UP_AFTER and not any(record.state == "completed" for record in self.records):
            return None
        return self.planner.next_trial() or (None if self.running else self.planner.closing_trial())

    def suggest(self, trial_id: str) -> Any:
        if self.is_waiting or len(self.running) >= self.concurrency():
            return None
        if (record := self.upcoming()) is None:
            self.is_waiting, self.is_done = bool(self.running), not self.running
            return Searcher.FINISHED if self.is_done else None
        self.running[trial_id] = record
        self.records.append(record)
        recipe = self.planner.spaces[record.model].recipe(record.point)
        limit_s = self.planner.timetable.trial_limit_s(leaders(self.records))
        trial = {"name": record.name, "model": record.model, "values": recipe.values()}
        return trial | {"limit_s": limit_s, "is_judged": self.planner.judges_as_served}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        record, report = self.running[trial_id], Report.of(result)
        record.curve, record.valid, record.error = report.curve, report.valid, report.error
        record.node, record.device = report.node, report.device
        record.seconds, record.valid_s = result["seconds"], report.valid_s
        record.served, record.served_s = report.served, report.served_s

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        report = Report.of(result) if result else Report()
        if report.ends_search:  # the trial is not recorded, so it runs once the cause is mended
            self.fatal = (InputError if report.ends_search == "InputError" else Failure)(report.error)
            return
        if result:
            self.on_trial_result(trial_id, result)
        record, self.is_waiting = self.running.pop(trial_id), False
        record.error = self.last_errors.pop(trial_id, "It failed on every attempt.") if error else report.error
        record.state = "failed" if record.error else "completed" if report.finished else "pruned"
        record.elapsed = self.planner.timetable.elapsed()
        self.failures += record.state == "failed"
        self.run.add(record)
        self.run.keep_bundles(self.records)

    def save(self, checkpoint_path: str) -> None:
        """The run's records are the state."""
