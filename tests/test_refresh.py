"""A run's current model, from the end of its search through its refreshes."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rayrec
from rayrec.artifacts.bundle import Training, copy_bundle
from rayrec.artifacts.run import KEPT_VERSIONS, Run
from rayrec.commands import run as command
from rayrec.storage import Location

pytestmark = pytest.mark.usefixtures("head")


@pytest.fixture(scope="module")
def log(shop):
    """From session 1701 on, a new item follows each session's first."""
    log = pd.read_csv(shop)
    is_second = (log["session_id"] > 1700) & (log.groupby("session_id").cumcount() == 1)
    return log.assign(item_id=log["item_id"].mask(is_second, "novelty"))


@pytest.fixture(scope="module")
def stored(head, log, tmp_path_factory):
    storage = tmp_path_factory.mktemp("storage")
    log[log["session_id"] <= 1700].to_csv(storage / "first.csv", index=False)
    settings = {"storage": storage, "name": "run", "model.dim": 32, "train.epochs": 4, "rerank.enabled": False}
    rayrec.fit(storage / "first.csv", "gru4rec", settings)
    return storage


@pytest.fixture
def run(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "storage") / "run"


@pytest.fixture
def refresh(run, tmp_path, capsys):
    def with_log(frame=None, *words, status=0):
        if frame is not None:
            frame.to_csv(file := tmp_path / f"log-{len(list(tmp_path.iterdir()))}.csv", index=False)
            words = (f"data.path={file}", *words)
        assert command(["refresh", str(run), *words]) == status, capsys.readouterr()
        return "".join(capsys.readouterr())

    return with_log


def events_of(run):
    return rayrec.load(run).bundle.catalogue.popularity.sum()


def test_a_search_ends_with_a_current_model_that_knows_the_whole_log(finished, shop):
    current, tested = rayrec.load(finished), rayrec.load(Path(finished.path, "best"))
    log = pd.read_csv(shop)
    assert tested.version == finished.summary["version"] != current.version
    assert events_of(Path(finished.path, "best")) < events_of(finished) == len(log)
    assert current.bundle.catalogue.last_time == pd.Timestamp(log["timestamp"].max()).value // 1000
    assert current.bundle.reranker is not None


def test_new_days_add_to_the_earlier_ones_and_a_bare_refresh_stays_with_them(run, log, refresh):
    before = rayrec.load(run)
    printed = refresh(log[log["session_id"].between(1701, 1850)])
    assert "continued" in printed and "Training from nothing" not in printed
    refresh(log[log["session_id"] > 1750])  # a window that overlaps the last one
    after = rayrec.load(run)
    assert events_of(run) == len(log)
    assert "novelty" in [item.id for item in after.recommend(["mugs-3"], k=20).items]  # of 500
    ids = before.bundle.catalogue.items.ids
    vectors = after.bundle.model.host_vectors()[after.bundle.catalogue.items.encode(ids)]
    assert np.mean((vectors * before.bundle.model.host_vectors()).sum(1)) > 0.8  # it went on from the same weights
    assert "Up to date" in refresh()
    assert rayrec.load(run).version == after.version
    assert "retrained" in refresh(None, "--retrain")
    assert events_of(run) == len(log)


def test_a_column_that_leaves_the_item_table_leaves_the_model_although_no_event_is_new(run, log, refresh, tmp_path):
    table, week = tmp_path / "products.csv", log[log["session_id"] > 1700]
    (products := pd.DataFrame({"id": log["item_id"].unique(), "stock": 3, "cost": 1.5})).to_csv(table, index=False)
    refresh(week, f"data.items_path={table}")
    assert {"stock", "cost"} <= rayrec.load(run).attributes.keys()
    assert "Up to date" in refresh(week[10:])
    products.drop(columns="cost").to_csv(table, index=False)
    refresh()
    assert {"stock", "cost"} & rayrec.load(run).attributes.keys() == {"stock"}
    assert events_of(run) == len(log)


def test_another_retrieval_method_is_applied_although_no_event_is_new_and_is_remembered(run, log, refresh):
    refresh(None, "retrieval.method=approximate")
    assert "Up to date" in refresh(None, "retrieval.method=approximate")
    refresh(log)
    assert rayrec.load(run).bundle.index is not None


def test_new_days_cannot_change_the_weights_of_the_earlier_ones(log, refresh):
    assert "whole log" in refresh(
        log[log["session_id"] > 1700].assign(event="view"), "data.event_weights.view=2", status=2
    )


def test_a_trials_bundle_that_became_current_is_retrained_for_all_its_epochs(run, refresh):
    copy_bundle(Location.of(run / "models" / "gru4rec"), Location.of(run / "live"))  # as a rollback to it does
    assert "refit epoch 4 of 4" in refresh(None, "--retrain")


def test_a_whole_log_replaces_the_earlier_one(run, log, refresh):
    corrected = log[log["session_id"] % 10 > 0]
    assert "continued" in refresh(corrected)
    assert events_of(run) == len(corrected)
    assert rayrec.load(run / "best").version == json.loads((run / "summary.json").read_text())["version"]


def test_a_lesser_log_is_refused_and_blocks_no_later_one(run, log, refresh):
    version, rng = rayrec.load(run).version, np.random.default_rng(0)
    refused = {
        "ends before the last event": log[:2000],
        "events, against": log[log["session_id"] % 4 == 0],
        r"ids such as 'NOVELTY'": log.assign(item_id=log["item_id"].str.upper()),
        "on held-out sessions": log.assign(item_id=rng.permutation(log["item_id"])),
    }
    for reason, frame in refused.items():
        assert reason in refresh(frame, status=2)
    assert rayrec.load(run).version == version
    assert "Up to date" in refresh()
    refresh(log)


@pytest.mark.slow
def test_a_model_that_is_worse_on_the_same_unseen_queries_is_refused(shop, refresh):
    spoiled = pd.read_csv(shop)  # a fault of the export has mixed the ids up, in all but the newest sessions
    ids = spoiled["item_id"].unique()
    mixed_up = spoiled["item_id"].map(dict(zip(ids, np.random.default_rng(0).permutation(ids), strict=True)))
    spoiled["item_id"] = mixed_up.where(spoiled["session_id"] <= 1940, spoiled["item_id"])
    assert "that neither has seen" in refresh(spoiled, status=2)
    refresh(spoiled, "--force")


def test_force_replaces_a_damaged_model(run, log, refresh):
    next((run / "live").glob("weights-*")).write_bytes(b"?")
    assert "--force" in refresh(log, status=2)
    (run / "live" / "manifest.json").write_text("{")
    refresh(log, "--force")
    assert events_of(run) == len(log)


def test_new_days_are_refused_if_the_earlier_ones_are_nowhere(run, log, refresh):
    refresh(log[log["session_id"].between(1701, 1850)])
    shutil.rmtree(run.parent / "shards")
    assert "give the whole log" in refresh(log[log["session_id"] > 1850], status=2)


def test_only_the_newest_replaced_bundles_are_kept(run):
    stored, bundle = Run(Location.of(run)), rayrec.load(run).bundle
    versions = [
        stored.publish(replace(bundle, training=Training(events=number)), "live").version for number in range(14)
    ]
    assert {folder.name for folder in (run / "versions").iterdir()} <= set(versions[1:-1])
    assert len(list((run / "versions").iterdir())) == KEPT_VERSIONS
    assert (run / "versions" / versions[-2]).exists()


def test_a_tested_model_that_is_current_again_learns_the_tests_events_once(run, log, refresh):
    copy_bundle(Location.of(run / "best"), Location.of(run / "live"))  # as a rollback to it does
    assert "continued" in refresh()
    copy_bundle(Location.of(run / "best"), Location.of(run / "live"))
    refresh(log[log["session_id"] > 1400])
    assert events_of(run) == len(log)


@pytest.mark.slow
def test_nothing_ever_trains_on_a_given_test(log, tmp_path):
    parts = {"train": (1, 500), "test": (501, 600), "new": (601, 700)}
    for name, sessions in parts.items():
        log[log["session_id"].between(*sessions)].to_csv(tmp_path / f"{name}.csv", index=False)
    settings = {"data.test_path": tmp_path / "test.csv", "rerank.enabled": False}
    run = rayrec.fit(tmp_path / "train.csv", "item_knn", settings).path
    assert command(["refresh", run, f"data.path={tmp_path / 'new.csv'}"]) == command(["refresh", run, "--retrain"]) == 0
    assert events_of(run) == (log["session_id"] <= 700).sum() - log["session_id"].between(501, 600).sum()
