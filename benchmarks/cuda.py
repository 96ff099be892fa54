"""Every network on CUDA: checked against the CPU, and timed beside RecBole. It needs no Ray.

`cuda:MODEL` runs one. `cuda:cpu` tries the benchmark itself with no GPU.
"""

import copy
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from benchmarks import peers
from benchmarks.common import report, trainer_of
from benchmarks.training import CASES
from rayrec.data.catalogue import Vocabulary
from rayrec.data.context import Context
from rayrec.data.queries import Queries
from rayrec.data.schema import Events
from rayrec.data.sessions import Sessions, offsets_of
from rayrec.data.shards import Fold, catalogue_of
from rayrec.evaluation.metrics import accuracy
from rayrec.evaluation.ranks import rank_targets
from rayrec.models import MODELS
from rayrec.models.base import Network
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter

LOG, WINDOW, RIVALS = CASES[0]
COMPARED_QUERIES = 2048


def run(bench, *only):
    on_gpu = "cpu" not in only
    if on_gpu and not torch.cuda.is_available():
        raise SystemExit("Torch sees no GPU.")
    device, fold = torch.device("cuda" if on_gpu else "cpu"), _fold(bench.data / LOG / "train.csv.gz", bench.quick)
    networks = [name for name, model in MODELS.items() if issubclass(model, Network)]
    with tempfile.TemporaryDirectory() as folder:
        peers.export_prefixes(Path(folder), fold, WINDOW, examples=32_768)
        for name in [name for name in networks if name in only] or networks:
            ours, theirs = _measure(fold, name, device), {}
            if name in RIVALS:
                job = "cuda_rate" if on_gpu else "rate"
                rates = peers.ask("recbole", folder, job, WINDOW, peers.RECBOLE_NAMES[RIVALS[name]])
                theirs = {f"{what}_ratio": ours[what] / rates[what] for what in ("train", "evaluate")}
            report(model=name, device=torch.cuda.get_device_name() if on_gpu else "cpu", **ours, **theirs)


def _measure(fold, name, device):
    """The second epoch and validation are timed. Both end by reading from the device."""
    trainer = trainer_of(fold, name, {"model.max_length": WINDOW, "train.epochs": 2}, device)
    epochs = trainer.epochs()

    def ranks(model, queries=fold.held_out):
        return rank_targets(Pipeline(model, fold.catalogue.popularity), queries, Filter())

    for _ in range(2):
        began = time.perf_counter()
        next(epochs)
        trained = time.perf_counter()
        valid = accuracy(ranks(trainer.model))
        epoch_s, valid_s = trained - began, time.perf_counter() - trained
    some = fold.held_out.at_most(COMPARED_QUERIES)
    agreement = np.mean(ranks(trainer.model, some) == ranks(copy.deepcopy(trainer.model.eval()).cpu(), some))
    assert agreement > 0.98, f"{name}: only {agreement:.1%} of the ranks are the CPU's"
    return {
        "epoch_s": epoch_s,
        "valid_s": valid_s,
        "train": trainer.feed.batches.target_count / epoch_s,
        "evaluate": len(fold.held_out) / valid_s,
        "recall@20": valid["recall@20"],
        "same_ranks_as_cpu": agreement,
        "notes": trainer.notes(),
    }


def _fold(file, quick):
    """The published split's training file, whose rows are in order, with its newest tenth for validation."""
    log = pd.read_csv(file, dtype=str, nrows=100_000 if quick else None)
    lengths = log.groupby(log.columns[0], sort=False).size().to_numpy()
    items, ids = pd.factorize(log[log.columns[1]])
    events = Events(items.astype(np.int32), np.arange(len(log)), np.full(len(log), np.nan, np.float32))
    offsets, users, early = offsets_of(lengths), np.zeros(len(lengths), np.int32), len(lengths) * 9 // 10
    train = Sessions(events[: offsets[early]], offsets[: early + 1], users[:early])
    catalogue = catalogue_of(train, Vocabulary(pa.array(ids)), Vocabulary(pa.array([], pa.string())), False, Context())
    return Fold(
        catalogue, train, Queries.at(Sessions(events, offsets, users), events.times >= offsets[early], Context())
    )
