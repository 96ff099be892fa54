"""Broken and lost processes, and CPUs that others hold."""

import logging
import os
import signal
from pathlib import Path

import psutil
import pytest
import ray
import torch

import rayrec
from rayrec.artifacts.run import Run
from rayrec.errors import Failure
from rayrec.storage import Location
from rayrec.tune import search
from rayrec.tune.trial import Trial

pytestmark = [pytest.mark.usefixtures("head"), pytest.mark.slow]
SMALL = {"model.dim": 8, "rerank.enabled": False, "search.prune": False}


@pytest.fixture
def before_each_epoch(monkeypatch):
    """Has every trial's process call a function, with the number of the epoch that it is about to train."""

    def install(function):
        class Watched(Trial):
            def step(self):
                function(len(self.report.curve) + 1)
                return super().step()

        monkeypatch.setattr(search, "Trial", Watched)

    return install


@pytest.fixture
def messages():
    class Messages(logging.Handler, list):
        __hash__ = object.__hash__
        __eq__ = object.__eq__
        watch = staticmethod(lambda _: None)

        def emit(self, record):
            self.append(record.getMessage())
            self.watch(record.getMessage())

    logger, handler = logging.getLogger("rayrec"), Messages()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    yield handler
    logger.removeHandler(handler)


def test_a_poisoned_process_is_replaced_and_every_trial_completes(shop, tmp_path, before_each_epoch, messages):
    def poison_the_first_process(epoch):
        def broken(seed):
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

        if epoch == 2 and not (tmp_path / "poisoned").exists():
            (tmp_path / "poisoned").touch()
            torch.manual_seed = broken

    before_each_epoch(poison_the_first_process)
    summary = rayrec.search(
        shop, "fpmc", SMALL | {"train.epochs": 2, "search.trials": 5, "search.concurrency": 1}
    ).summary
    assert summary["trials"] == {"completed": 5, "pruned": 0, "failed": 0}
    assert sum("illegal memory access" in message for message in messages) == 1


def test_an_error_that_never_passes_is_reported_as_it_is(shop, before_each_epoch, monkeypatch):
    def fail(epoch):
        raise OSError("the bucket is away")

    before_each_epoch(fail)
    monkeypatch.setattr(search, "RETRIES", 1)
    with pytest.raises(Failure, match="The first cause: OSError: the bucket is away"):
        rayrec.fit(shop, "popular", {"name": "away"})


def test_a_trial_and_a_refit_that_are_killed_in_epoch_3_go_on_from_there(
    head, shop, tmp_path, before_each_epoch, messages
):
    def die_once(epoch):
        if epoch == 3 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    def kill_the_refit(message):
        if "refit epoch 2 " in message and messages.count(message) == 1:
            family = psutil.Process(head.pid).children(recursive=True)
            next(one for one in family if "refit_and_test" in " ".join(one.cmdline())).kill()

    before_each_epoch(die_once)
    messages.watch = kill_the_refit
    result = rayrec.fit(shop, "sr_gnn", SMALL | {"train.epochs": 4, "train.lr": 0.001})
    assert sum("tried again" in message for message in messages) == 2
    for kind in ("sr_gnn-000 epoch", "refit epoch"):
        epochs = [int(message.split()[2].rstrip(":")) for message in messages if kind in message]
        assert epochs == sorted(set(epochs))
        assert epochs[:2] + epochs[-1:] == [1, 2, 4]
    assert len(Run(Location.of(result.path)).records()[0].curve) == 4


def test_training_and_refreshing_go_on_beside_an_actor_that_holds_half_a_cpu(shop):
    replica = ray.remote(num_cpus=0.5)(type("Replica", (), {})).remote()
    ray.get(replica.__ray_ready__.remote())
    try:
        result = rayrec.fit(shop, "item_knn", {"resources.wait_s": 60, "rerank.enabled": False, "name": "beside"})
    finally:
        ray.kill(replica)
    assert Path(result.path, "live").exists()


def test_two_workers_train_one_model(shop):
    # With less validation, whether the reranker is kept would be a matter of chance.
    settings = {"model.dim": 32, "train.epochs": 3, "data.valid_share": 0.4}
    alone, team = (
        rayrec.fit(shop, "pg_dsasr", settings | workers) for workers in ({}, {"resources.workers": 2, "name": "team"})
    )
    for stage in ("test_network", "test"):
        mrr, margin = alone.summary[stage]["mrr@20"], alone.summary[stage]["margin"]["mrr@20"]
        assert team.summary[stage]["mrr@20"] == pytest.approx(mrr, abs=margin)
    assert team.summary["test"]["queries"] == alone.summary["test"]["queries"]
    assert rayrec.load(team).bundle.catalogue.popularity.sum() == team.summary["data"]["events"]
