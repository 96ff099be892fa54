"""The statistics of an experiment, and `rayrec status` on a log whose every figure is known."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from rayrec import load
from rayrec.artifacts.releases import ReleaseStore
from rayrec.artifacts.traffic import EVENTS, LISTS, TrafficLog
from rayrec.commands import run as command
from rayrec.evaluation.sequential import critical_value
from rayrec.serve.status.outcomes import Totals, rates, verdict
from rayrec.storage import Location
from tests.serve.shoppers import table, winners
from tests.serve.stored import serve_beside, small_run


@pytest.mark.parametrize(("users", "share"), [(3000, 0.5), (300, 0.1)], ids=["mostly new users", "mostly returning"])
def test_equal_arms_that_are_read_after_every_batch_seldom_have_a_winner(users, share):
    named = sum(any(winners(seed, users, share, (0.1, 0.1), (0.01, 0.01), batches=25)) for seed in range(200))
    assert named <= 10


def test_the_boundary_holds_for_a_random_walk_where_a_fixed_one_does_not():
    steps = np.arange(1, 401)
    z = np.random.default_rng(0).normal(size=(2000, len(steps))).cumsum(axis=1) / np.sqrt(steps)
    boundary = [critical_value(100 * step, alpha=0.05) for step in steps]
    assert 0.015 < (abs(z) > boundary).any(axis=1).mean() <= 0.05 < 0.4 < (abs(z) > 1.96).any(axis=1).mean()


@pytest.mark.parametrize(
    ("clicks", "purchases", "better"),
    [((0.1, 0.17), (0.01, 0.01), "new"), ((0.17, 0.1), (0.01, 0.01), "current"), ((0.1, 0.2), (0.03, 0.01), "current")],
    ids=["new", "current", "purchases outweigh clicks"],
)
def test_the_arm_that_users_prefer_is_named(clicks, purchases, better):
    assert {[*winners(seed, 10_000, 0.5, clicks, purchases)][-1] for seed in range(3)} == {better}


def test_a_few_rare_purchases_in_a_small_arm_decide_nothing():
    assert verdict(**rates({"current": Totals(2000, 20_000), "new": Totals(10, 100, buyers=1)})).winner is None


def test_status_counts_each_user_and_each_event_once(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    store, now = ReleaseStore(Location.of(tmp_path / "serving" / "rayrec")), datetime.now(UTC)
    serve_beside(store, small_run(tmp_path / "old"), None)
    release = serve_beside(store, small_run(tmp_path / "newer", "run/models/item_knn"), 0.25)
    log, own = TrafficLog(store), {"time": now, "experiment": release.experiment.began, "history_items": 4}

    def serve(arm, ids, unknown_items=0, **columns):
        values = own | {"arm": arm, "request_id": ids, "unknown_items": unknown_items, "fallback": False} | columns
        log.append("lists", table(LISTS, len(ids), **values))

    def send(item="003", time=now, copies=1, **columns):
        row = table(EVENTS, 1, item=item, time=time, digest=hash((item, *columns.items())), **columns)
        for _ in range(copies):
            log.append("events", row)

    serve("current", [f"bot{number}" for number in range(96)], user="bot")
    serve("current", ["a1", "a2"], user="ann")
    serve("current", ["nobody"])
    serve("new", ["s1"], session="visit", unknown_items=4, fallback=True)
    serve("new", ["c1"], user="cy")
    serve("new", ["earlier"], user="dee", experiment=1)
    serve(None, ["named"], user="eve")
    send(request_id="a1", session="a", event="click", copies=2)
    send(request_id="c1", session="shown", event="Impression")
    send(request_id="earlier", session="d", event="click")
    send(user="logged in since", session="visit", event="Purchase")
    send(user="cy", session="c", event="purchase", time=now - timedelta(hours=1))  # before the experiment reached them
    guess = load(tmp_path / "old").recommend(["003"]).items[0].id
    for session, target in (("hit", guess), ("miss", "unknown")):
        send(session=session, event="view", time=now - timedelta(seconds=1))
        send(target, session=session, event="click")

    assert command(["status", "--json", f"storage={tmp_path}"]) == 0
    status = json.loads(capsys.readouterr().out)
    assert [run["name"] for run in status["runs"]] == ["newer", "old"]
    [application] = status["applications"]
    figures = {
        name: (arm["run"], arm["share"], arm["users"], arm["lists"], *(one["value"] for one in arm["rates"].values()))
        for name, arm in application["arms"].items()
    }
    assert figures == {"current": ("old", 0.75, 2, 98, 0.25, 0), "new": ("newer", 0.25, 2, 2, 0, 0.5)}
    current, new = (arm["drift"] for arm in application["arms"].values())
    assert (current["unknown_items"], new["unknown_items"], new["fallbacks"]) == (0, 0.5, 0.5)
    assert (current["recent"]["recall"], current["recent"]["queries"]) == (0.5, 2)
    assert current["tested_recall"] == json.loads((tmp_path / "old" / "summary.json").read_text())["test"]["recall@20"]
    assert (application["events"], application["replicas"], application["verdict"]["winner"]) == (9, [], None)
    assert command(["status", f"storage={tmp_path}"]) == 0
    assert "No winner yet" in capsys.readouterr().out
