"""A live table in a terminal, plain lines in a job log, and gauges for the Ray dashboard."""

import logging
from pathlib import Path
from typing import Any

from ray import cloudpickle, tune
from ray.util.metrics import Gauge
from rich.live import Live
from rich.table import Table

from rayrec.artifacts.run import Record
from rayrec.errors import cause_of, one_line
from rayrec.tune.searcher import RunSearcher
from rayrec.tune.trial import Report

logger = logging.getLogger(__name__)


def last_error(trial: Any) -> str:
    """Tune pickles what a trial raised, and nothing for a lost process."""
    if not trial.pickled_error_file:
        return "Its process or node was lost."
    return one_line(cause_of(cloudpickle.loads(Path(trial.pickled_error_file).read_bytes())))


class Progress(tune.Callback):
    def __init__(self, searcher: RunSearcher, live: Live) -> None:
        self.searcher, self.live = searcher, live
        self.notes: set[str] = set()
        self.reported = {record.number for record in searcher.records}
        tags = {"run": searcher.run.folder.name}
        self.finished = Gauge("rayrec_trials_finished", "Trials that have ended.", ("run",)).set_default_tags(tags)
        self.best = Gauge("rayrec_best_score", "The best validation score so far.", ("run",)).set_default_tags(tags)

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that is never used, and a live display cannot be pickled

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        report = Report.of(result)
        if report.curve and not self.live.console.is_terminal:
            logger.info("  %s epoch %d: %s %.4f", trial, result["epoch"], self.searcher.config.metric, report.curve[-1])
        for note in set(report.notes) - self.notes:
            self.notes.add(note)
            logger.info("%s: %s", trial, note)

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        logger.warning("%s is tried again in a new process, from its last epoch. %s", trial, last_error(trial))

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        records = self.searcher.records
        best = max((record.score for record in records), default=0)
        for record in records:
            if record.state != "running" and record.number not in self.reported:
                self.reported.add(record.number)
                outcome = record.error or f"{self.searcher.config.metric} {record.score:.4f}, best so far {best:.4f}"
                logger.info("[%s] %s %s: %s", self._count(), record.name, record.state, outcome)
        self.finished.set(len(self.reported))
        self.best.set(best)
        self.live.update(self._table(list(self.searcher.running.values()), best))

    def _count(self) -> str:
        """Such as "3/24 trials" or "3 trials, 80 s left"."""
        done, planner = len(self.reported), self.searcher.planner
        trials = f"{done}/{max(planner.trials, done):g}".removesuffix("/inf")
        return f"{trials} trials{planner.timetable.what_is_left()}"

    def _table(self, running: list[Record], best: float) -> Table:
        caption = f"{self._count()}, {self.searcher.planner.timetable.elapsed():.0f} s spent, best {best:.4f}"
        table = Table("running", "epoch", self.searcher.config.metric, caption=caption, box=None, min_width=44)
        for record in running:
            epochs = self.searcher.planner.spaces[record.model].recipe(record.point).epochs
            table.add_row(record.name, f"{len(record.curve)}/{epochs}", f"{record.score:.4f}" if record.curve else "")
        return table
