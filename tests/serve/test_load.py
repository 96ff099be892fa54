"""Scaling, rollouts and failures while requests keep coming. All load goes to 127.0.0.1 and is bounded in time."""

import asyncio
import contextlib
import json
import shutil
import threading
import time
from collections import Counter
from pathlib import Path

import aiohttp
import httpx
import psutil
import pytest
from ray import serve
from ray.serve.context import _get_global_client

from rayrec import load
from tests.processes import rayrec, wait_for

pytestmark = pytest.mark.slow
BODY = json.dumps({"items": ["mugs-3", "mugs-4"]})


@contextlib.contextmanager
def traffic(url, clients, body=BODY, pause=0.0):
    """Counts answers by the version that gave them, and failures by their status or exception."""
    outcomes, stop, deadline = Counter(), threading.Event(), time.monotonic() + 600

    async def client(session):
        while not stop.is_set() and time.monotonic() < deadline:
            try:
                async with session.post(url, data=body) as answer:
                    outcomes[
                        json.loads(await answer.read()).get("version") if answer.status == 200 else answer.status
                    ] += 1
            except aiohttp.ClientError as error:
                outcomes[type(error).__name__] += 1
            await asyncio.sleep(pause)

    async def run():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(client(session) for _ in range(clients)))

    thread = threading.Thread(target=asyncio.run, args=(run(),))
    thread.start()
    try:
        yield outcomes
    finally:
        stop.set()
        thread.join()


def replicas(app):
    deployment = _get_global_client().get_serve_details()["applications"][app]["deployments"]["recommender"]
    return [replica["pid"] for replica in deployment["replicas"] if replica["state"] == "RUNNING"]


@pytest.fixture
def app(http, head, tmp_path):
    """Runs a command on an application of the test's own."""

    def on_app(*words, **options):
        return rayrec(*words, "serve.app=own", "serve.route=/own", f"storage={tmp_path}", **options)

    on_app.url = f"http://127.0.0.1:{head.http_port}/own/recommend"
    yield on_app
    serve.delete("own")


def test_no_request_fails_through_a_rollout_a_refusal_and_a_rollback(app, finished, tmp_path):
    old, new = Path(finished.path, "best"), Path(finished.path, "models", "popular")
    damaged = shutil.copytree(new, tmp_path / "damaged")
    next(damaged.glob("weights-*")).write_bytes(b"?")

    def answer():
        return httpx.post(app.url, content=BODY).json()

    app("serve", old)
    gone = load(new).recommend([]).items[0].id
    app("unavailable", gone)
    with traffic(app.url, clients=8, pause=0.05) as outcomes:
        rayrec("serve", new, "serve.app=own", "serve.route=/own", f"storage={tmp_path / 'elsewhere'}")
        assert answer()["version"] == load(new).version
        assert "damaged" in app("serve", damaged, status=2).stderr
        assert answer()["version"] == load(new).version
        assert gone not in [item["id"] for item in answer()["items"]]
        app("rollback")
        assert answer()["version"] == load(old).version
    assert outcomes.keys() == {load(old).version, load(new).version}
    assert "no earlier release" in app("rollback", status=2).stderr


def test_replicas_follow_the_load_and_a_killed_one_is_replaced(app, finished):
    version = load(finished).version
    app("serve", Path(finished.path, "best"), "serve.downscale_delay_s=5")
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
    assert outcomes.keys() == {load(finished).version}
    assert replica.memory_info().rss - warm < 20 << 20
