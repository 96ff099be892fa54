"""The main job, from checked settings to a finished run."""

import logging
import math
from collections import Counter
from typing import Any

from rayrec.artifacts.bundle import MANIFEST
from rayrec.artifacts.run import Record, Run, RunConfig, leaders
from rayrec.cluster.session import ray_session, require_shared
from rayrec.config.settings import Settings
from rayrec.data.preparation.cache import Preparation
from rayrec.errors import Failure, InputError
from rayrec.models import model_names
from rayrec.storage import Location
from rayrec.tune.identity import continued, run_for
from rayrec.tune.space import spaces_for

logger = logging.getLogger(__name__)
DEFAULT_TRIALS, TRIALS_PER_MODEL = 24, 3


class Search:
    """Making one checks the input, and needs no Ray. With `searched` off, it trains one configuration."""

    def __init__(self, selection: str, settings: Settings, searched: bool = True) -> None:
        self.selection, self.settings = selection, settings
        self.spaces = spaces_for(model_names(selection), settings, searched)
        search, models = settings.search, len(self.spaces)
        self.budget = search.trials or (
            math.inf if search.time_budget_s else max(DEFAULT_TRIALS, TRIALS_PER_MODEL * models)
        )
        if not any(space.ranges for space in self.spaces.values()):
            self.budget = models
        if self.budget < models:
            raise InputError(f"search.trials={self.budget} is too few for {models} models: each needs a trial.")
        if settings.data.split == "none":
            raise InputError("data.split=none leaves nothing to validate on. Use temporal, last_days or leave_one_out.")
        self.preparation = Preparation.check(settings.data, Location.of(settings.storage))

    def finish(self) -> Run:
        """Prepare, search, refit, test and report, skipping whatever an earlier attempt has done."""
        from rayrec.cluster.resources import Plan, cluster_nodes
        from rayrec.tune.report import write_report  # these import Ray, which a typo should not wait for
        from rayrec.tune.search import run_trials
        from rayrec.tune.stages import refit_and_test, run_stage

        settings = self.settings
        with ray_session():
            plan = Plan.for_nodes(cluster_nodes(), settings.resources, self.budget)
            require_shared(Location.of(settings.storage))
            shards = self.preparation.shards()
            config = RunConfig(
                settings=settings,
                spaces={name: space.stored() for name, space in self.spaces.items()},
                fingerprint=shards.summary.fingerprint,
                split_fingerprint=shards.summary.split_fingerprint,
            )
            run = run_for(config, self.selection)
            logger.info("Data: %s\nRun: %s", shards.summary.one_line(), run.folder)
            with run.exclusive():
                run.begin(config := continued(run, config))
                self.spaces = {name: space.as_in(config.spaces[name]) for name, space in self.spaces.items()}
                run.update_summary(status="running", metric=settings.search.metric)
                status = "interrupted"
                try:
                    run_trials(run, self.spaces, shards, settings, self.budget, plan)
                    records = run.records()
                    if not leaders(records):
                        status = "failed"
                        raise Failure(f"All {len(records)} trials failed. The first cause: {records[0].error}")
                    winner = leaders(records)[0]
                    if run.summary().get("trial") != winner.name:
                        logger.info("%s wins on validation. Refitting and testing it.", winner.name)
                        tested = run_stage(refit_and_test, plan, run, winner, shards, settings)
                        _retire_live(run)
                        run.update_summary(**self._winner(winner), **tested)
                    data = shards.summary.model_dump(exclude={"files", "format"})
                    summary = run.update_summary(
                        data=data, leaderboard=[self._winner(record) for record in leaders(records)]
                    )
                    write_report(run, summary | {"trials": _counts(records)}, self.spaces, records)
                    status = "finished"
                finally:
                    run.update_summary(status=status, trials=_counts(run.records()))
        return run

    def _winner(self, record: Record) -> dict[str, Any]:
        recipe = self.spaces[record.model].recipe(record.point)
        described = {
            "params": recipe.model.model_dump(),
            "train": recipe.train.model_dump(),
            "epochs": record.best_epoch,
        }
        return {"model": record.model, "trial": record.name, "valid": record.valid} | described


def _retire_live(run: Run) -> None:
    """A refreshed bundle of the former winner must not hide the new one."""
    run.archive("live")
    (run.folder / "live" / MANIFEST).remove()
    (run.folder / "live").remove()


def _counts(records: list[Record]) -> dict[str, int]:
    states = Counter(record.state for record in records)
    return {state: states[state] for state in ("completed", "pruned", "failed")}
