"""Scaling, rollouts and failures while requests keep coming. All load goes to 127.0.0.1 and is bounded in time."""

import json
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
from ray import serve

from rayrec import load
from rayrec.commands import run
from tests.processes import wait_for
from tests.serve.traffic import BODY, replicas, stalled_uploads, traffic

pytestmark = pytest.mark.slow


@pytest.fixture
def app(http, head, tmp_path, capsys):
    """Runs a command on an application of the test's own."""

    def on_app(*words, status=0, storage=tmp_path):
        assert run([*map(str, words), "serve.app=own", "serve.route=/own", f"storage={storage}"]) == status
        return SimpleNamespace(stderr=capsys.readouterr().err)

    on_app.url = f"http://127.0.0.1:{head.http_port}/own/recommend"
    yield on_app
    serve.delete("own")


def test_no_request_fails_through_a_rollout_a_refusal_and_a_rollback(app, finished, tmp_path):
    own = shutil.copytree(finished.path, tmp_path / "run")  # since its unavailable items and rollback change a run
    old, new = own / "best", own / "models" / "popular"
    damaged = shutil.copytree(new, tmp_path / "damaged")
    next(damaged.glob("weights-*")).write_bytes(b"?")

    def answer():
        return httpx.post(app.url, content=BODY).json()

    app("serve", old)
    gone = load(new).recommend([]).items[0].id
    app("unavailable", gone)
    with traffic(app.url, clients=8, pause=0.05) as outcomes:
        app("serve", new, storage=tmp_path / "elsewhere")
        assert answer()["version"] == load(new).version
        assert "damaged" in app("serve", damaged, status=2).stderr
        assert answer()["version"] == load(new).version
        assert gone not in [item["id"] for item in answer()["items"]]
        app("rollback")
        assert answer()["version"] == load(old).version
    assert outcomes.keys() == {load(old).version, load(new).version}
    assert "no earlier release" in app("rollback", status=2).stderr


def test_replicas_follow_the_load_and_a_killed_one_is_replaced(app, finished):
    version = load(Path(finished.path, "best")).version
    app("serve", Path(finished.path, "best"), "serve.downscale_delay_s=5")
    with stalled_uploads(app.url, 500):
        time.sleep(15)  # in which as many whole requests would add a replica
        assert serve.status().applications["own"].deployments["recommender"].replica_states == {"RUNNING": 1}
    assert len(replicas("own")) == 1
    with traffic(app.url, clients=100, body=json.dumps({"items": ["mugs-3"], "k": 500})) as outcomes:
        wait_for(lambda: len(replicas("own")) == 2, seconds=300)
    wait_for(lambda: len(replicas("own")) == 1)
    assert outcomes.keys() == {version}

    app("serve", Path(finished.path, "best"), "serve.min_replicas=2")
    with traffic(app.url, clients=4, pause=0.02) as outcomes:
        wait_for(lambda: outcomes[version] > 50)
        psutil.Process(victim := replicas("own")[0]).kill()
        wait_for(lambda: len(set(replicas("own")) - {victim}) == 2)
    assert outcomes.total() - outcomes[version] <= 4  # one request in flight for each client


def test_overload_is_turned_away(app, finished):
    app("serve", Path(finished.path, "best"), "serve.max_replicas=1")
    heavy = json.dumps({"requests": [{"items": ["mugs-3"], "k": 100}] * 20})
    with traffic(f"{app.url}/batch", clients=600, body=heavy) as outcomes:
        wait_for(lambda: outcomes[503] and outcomes[None], seconds=120)
    assert outcomes.keys() == {503, None}
    assert httpx.post(app.url, content=BODY).status_code == 200


def test_replica_memory_stays_flat_over_200_000_requests(app, finished):
    app("serve", Path(finished.path, "best"), "serve.max_replicas=1")
    replica = psutil.Process(*replicas("own"))
    with traffic(app.url, clients=48) as outcomes:
        wait_for(lambda: outcomes.total() > 20_000)
        warm = replica.memory_info().rss
        wait_for(lambda: outcomes.total() > 220_000, seconds=500)
    assert outcomes.keys() == {load(Path(finished.path, "best")).version}
    assert replica.memory_info().rss - warm < 20 << 20
