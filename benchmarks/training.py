"""Examples trained and queries ranked per CPU second, on one thread, beside RecBole and RecTools."""

import tempfile
from pathlib import Path

import torch

from benchmarks import peers
from benchmarks.common import cpu_seconds, report, trainer_of
from rayrec.evaluation.ranks import rank_targets
from rayrec.models import MODELS
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter

# A large catalogue, long histories, and a small catalogue. Nothing was tuned on Yelp or Online Retail.
CASES = [
    (
        "diginetica",
        20,
        {"sr_ian": "gc_san", "clgnn": "sr_gnn", "gesp": "sr_gnn"} | {name: name for name in peers.RECBOLE_NAMES},
    ),
    ("yelp", 50, {"flida": "sasrec", "pg_dsasr": "sasrec", "sasrec": "sasrec"}),
    ("online_retail", 50, {"flida": "sasrec", "pg_dsasr": "sasrec", "gru4rec": "gru4rec"}),
]


def run(bench, *only):
    """`only` names logs, and optionally models; `recbole` leaves RecTools out."""
    torch.set_num_threads(1)
    cases = [case for case in CASES if not only or case[0] in only]
    for log, window, rivals in [("diginetica", 20, {"sr_ian": "gc_san"})] if bench.quick else cases:
        fold, known = bench.fold(log, queries=4096), {}
        rivals = {name: rival for name, rival in rivals.items() if name in only or not set(only) & set(MODELS)}
        with tempfile.TemporaryDirectory() as folder:
            peers.export_prefixes(Path(folder), fold, window, examples=8192)
            peers.export_events(Path(folder), fold)
            for name, rival in rivals.items():
                if rival not in known:
                    known[rival] = peers.ask("recbole", folder, "rate", window, peers.RECBOLE_NAMES[rival])
                theirs = known[rival]
                pins = {"model.max_length": window}
                sampled, evaluate = _rates(fold, name, pins, steps=20)
                float32, _ = _rates(fold, name, pins | {"train.mixed_precision": False}, steps=20)
                full, _ = _rates(fold, name, pins | {"train.loss": "full"}, steps=3)
                report(
                    log=log, model=name, peer=f"RecBole {rival}", peer_train=theirs["train"], train=sampled,
                    train_ratio=sampled / theirs["train"], float32_ratio=float32 / theirs["train"],
                    full_softmax_ratio=full / theirs["train"],
                    peer_evaluate=theirs["evaluate"], evaluate=evaluate, evaluate_ratio=evaluate / theirs["evaluate"],
                )  # fmt: skip
            if "recbole" not in only:
                _beside_rectools(fold, folder, log, window, [*rivals, *only] if only else [*rivals, "hstu", "esasrec"])


def _beside_rectools(fold, folder, log, window, names):
    """Both sides have two layers, and eSASRec RecTools' width of the SwiGLU layer."""
    for name in (name for name in peers.RECTOOLS_NAMES if name in names):
        pins = {"model.max_length": window, "model.layers": 2} | ({"model.expansion": 4} if name == "esasrec" else {})
        ours, _ = _rates(fold, name, pins, steps=20)
        for loss in ("sampled_softmax", "softmax") if name == "sasrec" else ["sampled_softmax"]:
            theirs = peers.ask("rectools", folder, "rate", window, loss, name)["train"]
            report(
                log=log, model=name, peer=f"RecTools, {loss}", peer_train=theirs, train=ours, train_ratio=ours / theirs
            )


def _rates(fold, name, pins, steps):
    """Batches are built inside the timing, and only real targets count."""
    trainer = trainer_of(fold, name, pins)
    batches = trainer.feed.batches

    def train():
        for _ in range(steps):
            trainer.step(batches)

    def rank():
        rank_targets(Pipeline(trainer.model.eval(), fold.catalogue.popularity), fold.held_out, Filter())

    train()  # a warm-up, as the peers get
    seconds = cpu_seconds(train)
    rank()
    return steps * batches.target_count / batches.steps / seconds, len(fold.held_out) / cpu_seconds(rank)
