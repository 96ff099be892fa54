"""A month of daily refreshes on Online Retail, beside daily retraining: the CPU time, and each next day's accuracy.

Both sides train on the events up to a day, and count again for the reranker. `refresh:MODEL:N` retrains every N days.
"""

import time
from dataclasses import replace

import numpy as np
import torch

from benchmarks.common import report
from rayrec.artifacts.bundle import Bundle, Training
from rayrec.artifacts.run import Run
from rayrec.config.settings import Settings
from rayrec.data.catalogue import Vocabulary
from rayrec.data.sessions import DAY
from rayrec.data.shards import Fold, catalogue_of
from rayrec.devices import CPU
from rayrec.evaluation.comparison import Comparison
from rayrec.evaluation.metrics import margin
from rayrec.reranking.network import Reranker
from rayrec.storage import Location
from rayrec.tune.space import Space
from rayrec.tune.workers import Worker
from rayrec.workflows.refit import refit
from rayrec.workflows.updating import Update

LOG, DAYS, METRICS = "online_retail", 30, ("recall@20", "mrr@20")


def run(bench, model="sasrec", every=1):
    torch.set_num_threads(1)
    shards, worker = bench.shards(LOG), Worker(CPU, Settings())
    everything, recipe = shards.fold(None), Space.load(model, Settings(), {}).default
    scratch, days = Run(Location.of(bench.storage / "refreshed")), everything.train.events.times // DAY
    first, *later, _ = trading_days = np.unique(days)[-(4 if bench.quick else DAYS + 2) :]

    def retrained(fold):
        untrained = recipe.build(fold.catalogue.shape)
        bundle = Bundle(recipe, fold.catalogue, untrained, Reranker(), training=Training(epochs=recipe.epochs))
        bundle, _ = refit(scratch, bundle, fold, worker)
        (scratch.folder / "scratch").remove()
        return replace(bundle, training=Training(epochs=recipe.epochs, events=len(fold.train.events.items)))

    current, seconds, scores = retrained(_until(everything, days <= first)), {"refresh": [], "retrain": []}, []
    for number, (day, next_day) in enumerate(zip(later, trading_days[2:], strict=True), start=1):
        fold, began = _until(everything, days <= day), time.process_time()
        known = replace(shards, summary=shards.summary.model_copy(update={"events": len(fold.train.events.items)}))
        how = (
            Update(scratch, current, fold, current.catalogue.last_time, worker)
            .finish(known, retrain=False, force=True)
            .how
        )
        current = Bundle.load(scratch.folder / "live")
        seconds["refresh"].append(time.process_time() - began)
        if number % int(every) == 0:
            began = time.process_time()
            rival = retrained(fold)
            seconds["retrain"].append(time.process_time() - began)
            asked = [
                Comparison(everything.train, everything.catalogue, days == next_day, one, False) for one in METRICS
            ]
            scores.append([[ask.score(one.model, one.catalogue) for one in (current, rival)] for ask in asked])
            for metric, (ours, theirs) in zip(METRICS, scores[-1], strict=True):
                report(
                    day=number,
                    how=how,
                    metric=metric,
                    refreshed=ours.mean,
                    retrained=theirs.mean,
                    interval=margin(theirs.gains, theirs.sessions),
                )
    refresh_s, retrain_s = (float(np.mean(own)) for own in seconds.values())
    report(refresh_s=refresh_s, retrain_s=retrain_s, share=refresh_s / retrain_s)
    for index, metric in enumerate(METRICS):
        ours, theirs = (np.concatenate([day[index][side].gains for day in scores]) for side in range(2))
        sessions = np.concatenate([day[index][0].sessions for day in scores])
        report(
            metric=metric,
            refreshed=ours.mean(),
            retrained=theirs.mean(),
            paired_interval=margin(ours - theirs, sessions),
        )


def _until(everything, is_known):
    """The fold of a log that ends there, and knows no later item."""
    sessions, catalogue = everything.train.keeping(is_known), everything.catalogue
    known, items = np.unique(sessions.events.items, return_inverse=True)
    sessions = replace(sessions, events=replace(sessions.events, items=items.astype(np.int32)))
    own = catalogue_of(sessions, Vocabulary(catalogue.items.ids.take(known)), catalogue.users, True, catalogue.context)
    return Fold(own, sessions, everything.held_out)
