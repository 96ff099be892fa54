"""Scaling, overload and memory. All load goes to 127.0.0.1 and is bounded in time."""

import json

import psutil
import pytest
from ray import serve

from rayrec import load
from rayrec.commands import run
from tests.processes import wait_for
from tests.serve.traffic import BODY, replicas, stalled_uploads, traffic

pytestmark = pytest.mark.slow


def test_replicas_follow_whole_requests_and_not_stalled_uploads(http, head, finished, tmp_path):
    words = ["serve.app=own", "serve.route=/own", "serve.downscale_delay_s=0", f"storage={tmp_path}"]
    assert run(["serve", f"{finished.path}/models/popular", *words]) == 0
    url = f"http://127.0.0.1:{head.http_port}/own/recommend"

    with traffic(url, clients=100, body=json.dumps({"items": ["mugs-3"], "k": 2000})) as outcomes:
        wait_for(lambda: len(replicas("own")) == 2, seconds=300)
    with stalled_uploads(url, 500):
        wait_for(lambda: len(replicas("own")) == 1, seconds=28)  # before the uploads are given up
    assert outcomes.keys() == {load(f"{finished.path}/models/popular").version}
    serve.delete("own", _blocking=False)


def test_overload_is_turned_away(http):
    heavy = json.dumps({"requests": [{"items": ["mugs-3"], "k": 100}] * 20})
    with traffic(f"{http.base_url}recommend/batch", clients=300, body=heavy) as outcomes:
        wait_for(lambda: outcomes[503] and outcomes[None], seconds=120)
    assert outcomes.keys() == {503, None}
    assert http.post("/recommend", content=BODY).status_code == 200


def test_replica_memory_stays_flat(http, finished):
    replica = psutil.Process(*replicas("shop"))
    with traffic(f"{http.base_url}recommend", clients=48) as outcomes:
        wait_for(lambda: outcomes.total() > 40_000, seconds=400)  # by when its allocators have settled
        warm = replica.memory_info().rss
        wait_for(lambda: outcomes.total() > 70_000, seconds=400)
    assert outcomes.keys() == {load(finished).version}
    assert replica.memory_info().rss - warm < 20 << 20  # a request's logged row alone is a kilobyte
