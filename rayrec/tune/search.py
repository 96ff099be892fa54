"""Running trials on Ray Tune until the budget is spent."""

import logging
import tempfile
from dataclasses import replace
from typing import Any

from ray import tune
from rich.live import Live

from rayrec.artifacts.run import Run
from rayrec.cluster.nodes import Demand, Wait, is_reserved, require
from rayrec.cluster.resources import Concurrency, demand_for
from rayrec.cluster.session import environment
from rayrec.config.settings import ResourceConfig, Settings
from rayrec.console import console
from rayrec.data.shards import Shards
from rayrec.data.streaming import sampled_fold
from rayrec.errors import Failure, InputError
from rayrec.tune.planner import Planner
from rayrec.tune.progress import Progress
from rayrec.tune.scheduler import PruningScheduler
from rayrec.tune.searcher import RunSearcher
from rayrec.tune.stages import RETRIES
from rayrec.tune.trial import Trial

logger = logging.getLogger(__name__)


class Watchdog(tune.Stopper, tune.Callback):
    """Ends the search on an error that every trial would have, or when no trial can start."""

    def __init__(self, searcher: RunSearcher, demand: Demand, config: ResourceConfig) -> None:
        self.searcher, self.demand = searcher, demand
        self.limit_s, self.has_workers = config.wait_s, config.workers is not None
        self.wait: Wait | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles a stopper into every trial, which never uses it

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.searcher.fatal is not None

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if not self.searcher.running or self._is_training(trials):
            self.wait = None
            return
        self.wait = self.wait or Wait(f"{self.demand} to be free", self.limit_s, say_after_s=30)
        try:
            require(self.demand, self.limit_s)
            self.wait.check()
        except (InputError, Failure) as error:
            self.searcher.fatal = error

    def _is_training(self, trials: list[Any]) -> bool:
        """A trial with workers runs as soon as it starts to wait for them."""
        if not any(trial.status == trial.RUNNING for trial in trials):
            return False
        return not (self.has_workers and self.demand.bundle) or is_reserved(self.demand)


def run_plan(run: Run, planner: Planner, shards: Shards) -> None:
    searcher, settings = RunSearcher(run, planner), planner.settings
    run.keep_bundles(searcher.records)
    if searcher.upcoming() is None:
        return
    demand = demand_for(settings.resources, jobs=max(planner.trials - len(searcher.records), 1))
    searcher.concurrency = (lambda: fixed) if (fixed := settings.search.concurrency or 0) else Concurrency(demand)
    logger.info(
        "Searching %s: %d trials done, up to %d at once, each with %s%s.",
        *(_named(list(planner.spaces)), len(searcher.records), searcher.concurrency(), demand),
        planner.timetable.what_is_left(),
    )
    (run.folder / "scratch" / "searching").write(b"")
    _tune(searcher, _trainable(run, shards, settings, demand), Watchdog(searcher, demand, settings.resources))
    if searcher.fatal:
        raise searcher.fatal
    if not searcher.is_done:
        raise Failure("Ray Tune stopped before the budget was spent. Run the same command again to resume.")
    (run.folder / "scratch").remove()


def _named(models: list[str]) -> str:
    return ", ".join(models) if len(models) <= 6 else f"{len(models)} models, beginning with {', '.join(models[:3])}"


def _trainable(run: Run, shards: Shards, settings: Settings, demand: Demand) -> Any:
    shards, has_team = shards.without("test"), settings.resources.workers is not None
    fold = (
        sampled_fold(shards, "valid", settings.eval)
        if has_team
        else shards.fold("valid", settings.eval.reveal_target_time)
    )
    fold = replace(fold, held_out=fold.held_out.at_most(settings.eval.max_valid_queries))
    given = {"fold": fold, "shards": shards, "settings": settings, "scratch": run.folder / "scratch", "demand": demand}
    # A team's trial only waits for its workers, but Tune wants it to ask for something.
    own = {"memory": 1 << 20} if has_team or not demand.bundle else demand.bundle
    return tune.with_resources(tune.with_parameters(Trial, **given), tune.PlacementGroupFactory([own]))


def _tune(searcher: RunSearcher, trainable: Any, watchdog: Watchdog) -> None:
    tune_settings = {
        "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # by default one waits, which shows an autoscaler no demand
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would make `fit` return as if the search had ended
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_FORCE_TRIAL_CLEANUP_S": "30",  # a trial that still waits for its workers would hold up the end for 600
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
        "RAY_AIR_NEW_OUTPUT": "0",  # the newer reporter prints a banner even when told to be silent
    }
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        environment(tune_settings),
        Live(console=console, transient=True) as live,
        tempfile.TemporaryDirectory() as folder,
    ):
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=PruningScheduler(searcher),
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["name"],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=folder,  # for Tune's own state, which is never restored
                stop=watchdog,
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                callbacks=[Progress(searcher, live), watchdog],
                verbose=0,
            ),
        ).fit()
