"""Training time, on one thread, to the best validation accuracy that RecBole's model of the same name reaches."""

import json
import tempfile
import time
from pathlib import Path

import torch

from benchmarks import peers
from benchmarks.common import report
from rayrec.config.settings import Settings
from rayrec.evaluation.metrics import accuracy
from rayrec.evaluation.ranks import rank_targets
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter
from rayrec.training.fitting import Fitting
from rayrec.tune.space import Space

LOG, WINDOW, METRICS = "yoochoose_100k", 20, ("recall@20", "mrr@20")


def run(bench, *models):
    torch.set_num_threads(1)
    fold = bench.fold(LOG)
    for name in models or (["stamp"] if bench.quick else peers.RECBOLE_NAMES):
        theirs, ours = _recbole(bench, fold, name), _epochs(fold, name)
        best = max(ours, key=lambda epoch: epoch["mrr@20"])
        reached = next(
            (epoch["seconds"] for epoch in ours if all(epoch[metric] >= theirs[metric] for metric in METRICS)), None
        )
        scores = {
            side: [round(100 * one[metric], 2) for metric in METRICS]
            for side, one in (("recbole", theirs), ("rayrec", best))
        }
        report(
            model=name,
            **scores,
            recbole_s=theirs["seconds"],
            rayrec_s=reached,
            ratio=reached and theirs["seconds"] / reached,
        )


def _recbole(bench, fold, name):
    """This takes up to a quarter of an hour, so the result is kept in the storage folder."""
    kept = bench.storage / f"recbole-{name}.json"
    if not kept.exists():
        with tempfile.TemporaryDirectory() as folder:
            peers.export_prefixes(Path(folder), fold, WINDOW)
            kept.write_text(json.dumps(peers.ask("recbole", folder, "accuracy", WINDOW, peers.RECBOLE_NAMES[name])))
    return json.loads(kept.read_text())


def _epochs(fold, name):
    recipe, epochs, seconds, began = Space.load(name, Settings(), {}).default, [], 0, time.process_time()
    for model in Fitting(recipe, fold.catalogue, fold.train):
        seconds += time.process_time() - began
        ranks = rank_targets(Pipeline(model, fold.catalogue.popularity), fold.held_out, Filter())
        epochs.append(accuracy(ranks) | {"seconds": seconds})
        began = time.process_time()
    return epochs
