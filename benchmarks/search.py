"""How soon the search reaches what a random search of the same spaces, which prunes nothing, ends with.

Both run in this process, on a clock of CPU seconds. Trials are recorded in the storage folder and replayed.
Each seed's random search is a draw from one recorded pool. `search:LOG` is one log.
"""

import hashlib
import json
import math
import statistics
import tempfile
import time

import numpy as np
import torch

from benchmarks.common import report
from rayrec.cluster.session import ray_session
from rayrec.config.settings import Settings
from rayrec.data.streaming import sampled_fold
from rayrec.devices import CPU
from rayrec.storage import Location
from rayrec.tune.budget import Timetable
from rayrec.tune.planner import Planner
from rayrec.tune.priors import Profile
from rayrec.tune.scheduler import Pruner
from rayrec.tune.space import spaces_for
from rayrec.tune.trial import epochs
from rayrec.tune.workers import Worker

# The newest part of each log that has about 15,000 targets, since a random trial may train for 60 epochs.
LOGS = {"yoochoose_100k": 0.3, "eshop_clothing_2008": 0.11, "online_retail": 0.04}
VALID_SHARE = 0.25
MODELS = ["sr_ian", "sasrec", "session_knn", "hstu"]
POOL, TRIALS, SEEDS, SHARE = 12, 9, 5, 0.2


@ray_session()  # a trial asks Ray for its node's name
def run(bench, *logs):
    torch.set_num_threads(1)
    pool_size, trials, seeds = (4, 3, 1) if bench.quick else (POOL, TRIALS, SEEDS)
    for log in logs or list(LOGS)[: 1 if bench.quick else None]:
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
        shards = bench.shards(log, {"data.train_share": LOGS[log], "data.valid_share": VALID_SHARE})
        self.fold = sampled_fold(shards.without("test"), "valid", Settings().eval)
        self.folder = bench.storage / "curves" / log
        self.folder.mkdir(parents=True, exist_ok=True)

    def search(self, models, values, trials=math.inf, seconds=math.inf):
        """The seed steers the search alone, so that a point has one curve. A trial that the time cuts off is pruned."""
        settings, records = Settings(**values), []
        timetable = Timetable(settings, {}, lambda: sum(record.seconds for record in records))
        spaces = spaces_for(models, Settings(), log=Profile.of(self.fold))
        pruner = Pruner(planner := Planner(spaces, settings, timetable, trials, records=records))
        while timetable.elapsed() < seconds and (record := planner.next_trial()):
            records.append(record)
            recipe = spaces[record.model].recipe(record.point)
            for score, record.served, record.seconds in self._epochs(recipe):
                record.curve, record.elapsed = [*record.curve, score], timetable.elapsed()
                is_late = record.elapsed > seconds and record.number > 0
                if is_late or pruner.stops(record, len(record.curve), max(record.curve), record.seconds):
                    break
            record.state = "pruned" if record.served is None or is_late else "completed"
        return records

    def _epochs(self, recipe):
        """Each epoch's score, the last one's as served, and the seconds so far. It trains only beyond the record."""
        file = self.folder / f"{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}.json"
        recorded = json.loads(file.read_text()) if file.exists() else []
        yield from recorded
        if len(recorded) == recipe.epochs:
            return
        with tempfile.TemporaryDirectory() as scratch:
            Location.of(f"{scratch}/searching").write(b"")
            folder, began = Location.of(f"{scratch}/trial"), time.process_time()
            for one in epochs(recipe, folder, math.inf, True, self.fold, Worker(CPU, Settings())):
                if len(one.curve) > len(recorded):
                    recorded.append((one.curve[-1], one.served, time.process_time() - began))
                    file.write_text(json.dumps(recorded))
                    yield recorded[-1]
