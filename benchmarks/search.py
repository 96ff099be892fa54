"""How soon TPE with ASHA reaches the best validation MRR@20 of a 24-trial random search that prunes nothing."""

import math

from benchmarks.common import report
from rayrec.artifacts.run import Run
from rayrec.cluster.resources import Concurrency, demand_for
from rayrec.cluster.session import ray_session
from rayrec.config.compose import settings_from
from rayrec.storage import Location
from rayrec.tune.search import run_trials
from rayrec.tune.space import spaces_for

LOG, TRIALS = "yoochoose_100k", 24


def run(bench, *seeds):
    with ray_session():
        for seed in seeds or range(1 if bench.quick else 3):
            random, slots = _search(bench, seed, "random", TRIALS, sampler="random", prune=False, default_first=False)
            bar, took = max(record.score for record in random), max(record.elapsed for record in random)
            report(
                seed=seed, search="random", best=bar, seconds=took, busy=sum(r.seconds for r in random) / (took * slots)
            )
            for label, default_first in (("tpe", False), ("tpe-default-first", True)):
                records, _ = _search(bench, seed, label, math.inf, time_budget_s=took / 3, default_first=default_first)
                reached = min((record.elapsed for record in records if record.score >= bar), default=None)
                busy = sum(record.seconds for record in records) / (max(record.elapsed for record in records) * slots)
                best = max(record.score for record in records)
                report(
                    seed=seed,
                    search=label,
                    trials=len(records),
                    best=best,
                    share_of_time=reached and reached / took,
                    busy=busy,
                )


def _search(bench, seed, label, budget, **options):
    """Only the trials: no refit and no test. A search that has already run is read back."""
    settings = settings_from({"seed": seed, "search": options})
    run = Run(Location.of(bench.storage / f"search-{label}-{seed}"))
    run_trials(run, spaces_for(["sr_ian"], settings), bench.shards(LOG), settings, budget)
    return run.records(), Concurrency(demand_for(settings.resources, TRIALS))()
