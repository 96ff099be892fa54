"""Running trials on Ray Tune until the budget is spent."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from ray import tune
from rich.live import Live

from rayrec.artifacts.run import Run
from rayrec.cluster.resources import Plan
from rayrec.cluster.session import environment
from rayrec.config.settings import Settings
from rayrec.console import console
from rayrec.data.shards import Shards
from rayrec.errors import Failure
from rayrec.tune.progress import Progress
from rayrec.tune.scheduler import PerModelASHA
from rayrec.tune.searcher import RunSearcher
from rayrec.tune.space import Space
from rayrec.tune.trial import Trial

logger = logging.getLogger(__name__)
RETRIES = 3  # after a lost process or node


def run_trials(
    run: Run, spaces: Mapping[str, Space], shards: Shards, settings: Settings, budget: float, plan: Plan
) -> None:
    searcher = RunSearcher(run, spaces, settings, budget)
    run.keep_bundles(searcher.records)
    if searcher.upcoming_model() is None:
        return
    concurrency = settings.search.concurrency or plan.concurrency
    logger.info(
        "Searching %s: %d trials done, up to %d at once, each with %g CPUs and %g GPUs.",
        *(", ".join(spaces), len(searcher.records), concurrency, plan.cpus, plan.gpus),
    )
    fold = shards.fold("valid", settings.eval.reveal_target_time)
    fold = replace(fold, held_out=fold.held_out.at_most(settings.eval.max_valid_queries))
    scratch = run.folder / "scratch"
    trainable = tune.with_parameters(Trial, fold=fold, settings=settings, cache=scratch / "pretrained", cpus=plan.cpus)
    tune_settings = {
        "TUNE_MAX_PENDING_TRIALS_PG": str(concurrency),  # by default one waits, which shows an autoscaler no demand
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would make `fit` return as if the search had ended
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
        "RAY_AIR_NEW_OUTPUT": "0",  # the newer reporter prints a banner even when told to be silent
    }
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with environment(tune_settings), Live(console=console, transient=True) as live:
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": plan.cpus, "gpu": plan.gpus}),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=PerModelASHA(searcher),
                num_samples=-1,
                max_concurrent_trials=concurrency,
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["name"],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=scratch.path,
                storage_filesystem=scratch.filesystem,
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                callbacks=[Progress(searcher, live)],
                verbose=0,
            ),
        ).fit()
    if searcher.running or searcher.upcoming_model():
        raise Failure("Ray Tune stopped before the budget was spent. Run the same command again to resume.")
    scratch.remove()
