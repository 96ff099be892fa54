"""Whole searches, on real Ray."""

import csv
import json
import shutil
from pathlib import Path

import optuna
import pandas as pd
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import rayrec
from rayrec.artifacts.run import Record, Run
from rayrec.config.settings import Settings
from rayrec.errors import Failure
from rayrec.storage import Location
from rayrec.tune.report import report_html, trials_csv
from rayrec.tune.space import spaces_for

pytestmark = pytest.mark.usefixtures("head")
SMALL = {"train.epochs": 1, "model.dim": 16, "rerank.enabled": False}


def test_a_run_holds_its_results(finished):
    folder, summary = Path(finished.path), finished.summary
    trials = list(csv.DictReader((folder / "trials.csv").read_text().splitlines()))
    assert (summary["status"], summary["test_reads"], sum(summary["trials"].values()), len(trials)) == (
        "finished",
        1,
        6,
        6,
    )
    assert (trials[0]["model"], trials[0]["model.interest_k"], trials[0]["model.omega"]) == ("sr_ian", "10", "0.6")
    assert summary["leaderboard"][0]["score"] == max(
        float(row["valid_mrr@20"]) for row in trials if row["state"] == "completed"
    )
    assert summary["test"]["mrr@20"] > summary["test_network"]["mrr@20"] > summary["baselines"]["popular"]["mrr@20"]
    assert summary["test"]["queries"] == summary["data"]["queries"]["test"]
    assert {rayrec.load(bundle).model for bundle in (folder / "models").iterdir()} == {"sr_ian", "pg_dsasr", "popular"}
    assert not (folder / "scratch").exists()
    assert summary["device"] == "cpu"
    studies = optuna.get_all_study_summaries(JournalStorage(JournalFileBackend(str(folder / "optuna.log"))))
    assert sum(study.n_trials for study in studies) == 6


def test_users_text_stays_text(finished):
    run, attack = Run(Location.of(finished.path)), "</script><img src=x onerror=alert(1)>"
    summary = finished.summary | {"data": finished.summary["data"] | {"source": attack, "columns": {"item": attack}}}
    failed = Record(number=9, model="popular", point={}, state="failed", error=f"=cmd {attack}")
    spaces = spaces_for(["sr_ian", "pg_dsasr", "popular"], Settings(model={"dim": 20}))
    page = report_html(attack, summary, spaces, [*run.records(), failed])
    assert "onerror=alert(1)&gt;" in page
    assert attack not in page
    assert ",'=cmd" in trials_csv([failed], "mrr@20")


@pytest.mark.slow
def test_other_test_labels_leave_the_chosen_trial_unchanged(shop, tmp_path):
    log = pd.read_csv(shop)
    train, test = log[log["session_id"] <= 1000], log[log["session_id"] > 1800]
    summaries = []
    for name, labels in (("real", test), ("other", test.assign(item_id=test["item_id"].to_numpy()[::-1]))):
        labels.to_csv(tmp_path / name, index=False)
        budget = {"data.test_path": tmp_path / name, "search.trials": 3, "search.concurrency": 1}
        summaries.append((result := rayrec.search(train, "fpmc", SMALL | budget)).summary)
    real, other = summaries
    assert (real["trial"], real["params"], real["valid"]) == (other["trial"], other["params"], other["valid"])
    assert real["test"]["mrr@20"] != other["test"]["mrr@20"]
    assert rayrec.load(result).bundle.catalogue.popularity.sum() == len(train)  # nothing has trained on the test


def test_the_same_command_resumes_and_a_changed_one_is_refused(finished, shop, tmp_path):
    copy = shutil.copytree(finished.path, tmp_path / "finished")
    same = {"search.trials": 6, "train.epochs": 3, "model.dim": 20, "name": "finished", "storage": tmp_path}
    assert rayrec.search(shop, "sr_ian,pg_dsasr,popular", same).summary == finished.summary
    with pytest.raises(rayrec.InputError, match=r"sr_ian: model\.dim was 20, is 40"):
        rayrec.search(shop, "sr_ian,pg_dsasr,popular", same | {"model.dim": 40})
    with pytest.raises(rayrec.InputError, match=r"data\.fingerprint was"):
        rayrec.search(pd.read_csv(shop)[50:], "sr_ian,pg_dsasr,popular", same)
    assert json.loads((copy / "summary.json").read_text()) == finished.summary


@pytest.mark.slow
def test_a_time_budget_ends_the_search_with_a_result(shop):
    summary = rayrec.search(shop, "fpmc", SMALL | {"search.time_budget_s": 0.001, "train.epochs": 50}).summary
    assert (summary["status"], summary["trials"]["completed"], summary["epochs"]) == ("finished", 1, 1)


def test_if_all_trials_fail_the_first_cause_is_shown(shop):
    diverging = {
        "model.cosine": False,
        "train.lr": 1e30,
        "train.table_lr": 1e30,
        "search.trials": 2,
        "name": "diverging",
    }
    with pytest.raises(Failure, match=r"All 2 trials failed\. The first cause: Diverged"):
        rayrec.search(shop, "fpmc", SMALL | diverging)
    assert Run(Location.of(Settings().storage) / "diverging").summary()["status"] == "failed"


@pytest.mark.slow
def test_one_session_of_100_000_events_goes_through_both_stages(shop):
    log = pd.read_csv(shop, usecols=["session_id", "item_id"])
    crawler = log.sample(100_000, replace=True, random_state=0).assign(session_id=0)
    settings = {"train.epochs": 1, "model.dim": 16, "data.max_session_length": None}
    summary = rayrec.fit(pd.concat([crawler, log]), "sasrec", settings).summary
    assert summary["data"]["queries"]["train"] > 100_000
    assert summary["test"]["mrr@20"] > summary["test_network"]["mrr@20"]
