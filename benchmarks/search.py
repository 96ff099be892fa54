"""How soon the search reaches what a random search of the same spaces, which prunes nothing, ends with.

Both run in this process, on a clock of CPU seconds. Learning curves are recorded in the storage folder and replayed.
Each seed's random search is a draw from one recorded pool. `search:LOG` is one log.
"""

import hashlib
import json
import statistics
import time

import numpy as np
import torch

from benchmarks.common import report
from rayrec.config.settings import Settings
from rayrec.data.streaming import sampled_fold
from rayrec.evaluation.metrics import accuracy
from rayrec.evaluation.ranks import rank_targets
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter
from rayrec.training.fitting import Fitting
from rayrec.tune.budget import Timetable
from rayrec.tune.planner import Planner
from rayrec.tune.priors import Profile
from rayrec.tune.scheduler import Pruner
from rayrec.tune.space import spaces_for

LOGS = ["yoochoose_100k", "retailrocket_events", "eshop_clothing_2008"]
MODELS, METRIC = ["sr_ian", "clgnn", "sasrec", "hstu"], "mrr@20"
POOL, TRIALS, SEEDS, SHARE = 32, 24, 5, 0.2


def run(bench, *logs):
    torch.set_num_threads(1)
    pool_size, trials, seeds = (4, 3, 1) if bench.quick else (POOL, TRIALS, SEEDS)
    for log in logs or LOGS[: 1 if bench.quick else None]:
        recorder = Recorder(bench, log)
        random = {"search": {"sampler": "random", "prune": False, "default_first": False}, "seed": 1000}
        pool = [
            record for name in MODELS for record in recorder.search([name], random, trials=pool_size // len(MODELS))
        ]
        draws = [np.random.default_rng(seed).permutation(pool)[:trials] for seed in range(seeds)]
        bar = statistics.median(max(record.score for record in draw) for draw in draws)
        took = statistics.median(sum(record.seconds for record in draw) for draw in draws)
        report(log=log, bar=bar, seconds=took, median_trial=statistics.median(record.score for record in pool))
        for seed in range(seeds):
            records = recorder.search(MODELS, {"seed": seed}, seconds=SHARE * took)
            done = [record for record in records if record.state == "completed"]
            reached = min((record.elapsed / took for record in done if record.score >= bar), default=None)
            report(log=log, seed=seed, trials=len(records), best=max(one.score for one in done), share_of_time=reached)


class Recorder:
    def __init__(self, bench, log):
        self.fold = sampled_fold(bench.shards(log).without("test"), "valid", Settings().eval)
        self.folder = bench.storage / "curves" / log
        self.folder.mkdir(parents=True, exist_ok=True)

    def search(self, models, values, trials=np.inf, seconds=np.inf):
        """The seed steers the search alone, so that a point has one curve. A trial that the time cuts off is pruned."""
        settings, records = Settings(**values), []
        timetable = Timetable(settings, {}, lambda: sum(record.seconds for record in records))
        spaces = spaces_for(models, Settings(), log=Profile.of(self.fold))
        pruner = Pruner(planner := Planner(spaces, settings, timetable, trials, records=records))
        while timetable.elapsed() < seconds and (record := planner.next_trial()):
            records.append(record)
            recipe = spaces[record.model].recipe(record.point)
            for score, record.seconds in self._curve(recipe):
                record.curve, record.elapsed = [*record.curve, score], timetable.elapsed()
                is_late = record.elapsed > seconds and record.number > 0
                if pruner.stops(record, len(record.curve), record.score, record.seconds) or is_late:
                    break
            record.state = "completed" if len(record.curve) == recipe.epochs and not is_late else "pruned"
        return records

    def _curve(self, recipe):
        """Each epoch's score and the seconds so far. It trains only if more is asked for than was recorded."""
        file = self.folder / f"{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}.json"
        curve = json.loads(file.read_text()) if file.exists() else []
        yield from curve
        if len(curve) == recipe.epochs:
            return
        fold, began = self.fold, time.process_time()
        for epoch, model in enumerate(Fitting(recipe, fold.catalogue, fold.train)):
            ranks = rank_targets(Pipeline(model, fold.catalogue.popularity), fold.held_out, Filter())
            if epoch == len(curve):
                curve.append((accuracy(ranks)[METRIC], time.process_time() - began))
                file.write_text(json.dumps(curve))
                yield curve[-1]
