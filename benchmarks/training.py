"""Examples trained and queries ranked per CPU second, on one thread, beside RecBole and RecTools."""

import itertools
import tempfile
from pathlib import Path

import torch

from benchmarks import peers
from benchmarks.common import cpu_seconds, report
from rayrec.config.settings import Settings
from rayrec.evaluation.results import rank_targets
from rayrec.pipeline import Filter, Pipeline
from rayrec.training.trainer import Trainer
from rayrec.tune.space import Space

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
    """`only` names logs, and optionally models."""
    torch.set_num_threads(1)
    cases = [case for case in CASES if not only or case[0] in only]
    for log, window, rivals in [("diginetica", 20, {"sr_ian": "gc_san"})] if bench.quick else cases:
        fold, known = bench.fold(log, queries=4096), {}
        rivals = {name: rival for name, rival in rivals.items() if name in only} or rivals
        with tempfile.TemporaryDirectory() as folder:
            peers.export_prefixes(Path(folder), fold, window, examples=8192)
            peers.export_events(Path(folder), fold)
            for name, rival in rivals.items():
                if rival not in known:
                    known[rival] = peers.ask("recbole", folder, "rate", window, peers.RECBOLE_NAMES[rival])
                theirs = known[rival]
                sampled, evaluate = _rates(fold, name, {"model.max_length": window}, steps=25)
                full, _ = _rates(fold, name, {"model.max_length": window, "train.loss": "full"}, steps=3)
                report(
                    log=log, model=name, peer=f"RecBole {rival}", peer_train=theirs["train"], train=sampled,
                    train_ratio=sampled / theirs["train"], full_softmax_ratio=full / theirs["train"],
                    peer_evaluate=theirs["evaluate"], evaluate=evaluate, evaluate_ratio=evaluate / theirs["evaluate"],
                )  # fmt: skip
            for loss in ("sampled_softmax", "softmax") if "sasrec" in rivals else ():
                report(log=log, peer=f"RecTools sasrec, {loss}", **peers.ask("rectools", folder, "rate", window, loss))


def _rates(fold, name, pins, steps):
    """Batches are built inside the timing, and only real targets count."""
    recipe = Space.load(name, Settings(), pins).default
    model = recipe.build(fold.catalogue.shape)
    model.observe(fold.train)
    trainer, targets = Trainer(model, fold.train, recipe.train, seed=0), []
    batches = trainer.examples.epoch(trainer.rng)

    def train():
        targets.clear()
        for groups in itertools.islice(batches, steps):
            trainer.step(groups)
            targets.extend(int(group.real.sum()) for group in groups)

    def rank():
        rank_targets(Pipeline(model.eval(), fold.catalogue.popularity), fold.held_out, Filter())

    train()  # a warm-up, as the peers get
    seconds = cpu_seconds(train)
    rank()
    return sum(targets) / seconds, len(fold.held_out) / cpu_seconds(rank)
