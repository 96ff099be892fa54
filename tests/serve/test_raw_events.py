"""A shop sends its events as they happen, and gets the answers that the test scored."""

import numpy as np
import pytest

import rayrec
from rayrec.data.demo import demo_shop
from rayrec.evaluation.metrics import accuracy


@pytest.mark.slow
def test_repeats_late_logins_and_bare_ids_get_the_tested_answers(head, tmp_path):
    rng, log = np.random.default_rng(0), demo_shop(sessions=600).to_pandas()
    log = log.loc[log.index.repeat(rng.integers(1, 3, len(log)))].reset_index(drop=True)
    log["timestamp"] = log["timestamp"].astype("datetime64[s]").astype("int64")
    log["timestamp"] += log.groupby(["session_id", "timestamp"]).cumcount()
    log["item_id"] = log["item_id"].factorize()[0]
    log["user_id"] = log["user_id"].where(log.groupby("session_id").cumcount() >= log["session_id"] % 4)
    is_new = log["item_id"] != log.groupby("session_id")["item_id"].shift()
    log = log[is_new.groupby(log["session_id"]).transform("sum") > 1]
    log.astype({"item_id": float}).to_csv(tmp_path / "log.csv", index=False)
    settings = {"data.collapse_repeats": True, "train.epochs": 2, "model.dim": 16, "name": "raw-events"}
    run = rayrec.fit(tmp_path / "log.csv", "pg_dsasr", settings)

    ends = log.groupby("session_id")["timestamp"].max().sort_values(kind="stable")
    tested = ends.index[-round(len(ends) / 10) :]
    training_ends = log["timestamp"][is_new & ~log["session_id"].isin(tested)].max()
    requests, targets = [], []
    for _, session in log[log["session_id"].isin(tested)].groupby("session_id"):
        for end in np.flatnonzero(is_new[session.index] & (session["timestamp"] >= training_ends)):
            if len(past := session[:end]):
                fields = {"items": "item_id", "timestamps": "timestamp", "prices": "price"}
                request = {field: past[column].tolist() for field, column in fields.items()}
                requests.append(request | {"user": next(iter(past["user_id"].dropna()), None), "k": 21})
                targets.append(f"{session['item_id'].iloc[end]}.0")
    answers = rayrec.load(f"{run.path}/best").recommend_batch(requests)
    lists = [{item.id: item.score for item in answer.items} for answer in answers]
    ranks = [  # with ties against the target, as in the test
        sum(score >= scores[target] for score in scores.values()) if target in scores else np.inf
        for scores, target in zip(lists, targets, strict=True)
    ]
    replayed = accuracy(np.array(ranks))
    assert replayed == pytest.approx({key: run.summary["test"][key] for key in replayed}, abs=1e-3)
