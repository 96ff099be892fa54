"""One keyed application on two replicas, from its first release through two experiments to its stop.

Rollouts are slow, so these tests share them, and run in order.
"""

import json
import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
from ray import serve

from rayrec import load
from rayrec.artifacts.heartbeats import live_replicas
from rayrec.artifacts.releases import ReleaseStore
from rayrec.artifacts.traffic import TrafficLog
from rayrec.cluster.session import environment
from rayrec.commands import run as command
from rayrec.storage import Location
from tests.processes import wait_for
from tests.serve.browser import page_at
from tests.serve.stored import KEY
from tests.serve.traffic import replicas, traffic

pytestmark = pytest.mark.slow
HEADERS = {"Authorization": f"Bearer {KEY}"}
USERS = [f"shopper-{number}" for number in range(1000)]
MARKUP = '<img src=x onerror="document.title=1"> & <b>Mug</b>'
POSTED = {"items": ["mugs-3"], "where": {"line": "new"}, "fields": ["title"]}


@pytest.fixture(scope="module")
def app(head, finished, tmp_path_factory):
    storage, url = tmp_path_factory.mktemp("storage"), f"http://127.0.0.1:{head.http_port}/both"
    run = shutil.copytree(finished.path, storage / "run", ignore=shutil.ignore_patterns("models", "serving.json"))
    rival = shutil.copytree(Path(finished.path, "models", "popular"), storage / "rival")

    def on_app(*words, status=0):
        with environment({"RAYREC_API_KEY": KEY}):
            assert command([*map(str, words), "serve.app=both", f"storage={storage}"]) == status

    on_app("serve", run, f"serve.port={head.http_port}", "serve.route=/both", "serve.max_replicas=2")
    with httpx.Client(base_url=url, headers=HEADERS, timeout=60, trust_env=False) as http:
        store = ReleaseStore(Location.of(storage / "serving" / "both"))
        versions = {"current": load(run).version, "new": load(rival).version}
        yield SimpleNamespace(command=on_app, http=http, url=url, run=run, rival=rival, store=store, **versions)
    serve.delete("both", _blocking=False)


def answers(app):
    """For all users, in small batches that the replicas share."""
    batches = [[{"items": ["mugs-3"], "user": user} for user in USERS[at : at + 50]] for at in range(0, len(USERS), 50)]
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda batch: app.http.post("/recommend/batch", json={"requests": batch}), batches)
    return [answer for reply in replies for answer in reply.json()["results"]]


def versions(app):
    return [answer["version"] for answer in answers(app)]


@contextmanager
def no_failed_request(app):
    body = json.dumps({"requests": [{"items": ["mugs-3"], "session": number} for number in range(4)]})
    with traffic(f"{app.url}/recommend/batch", clients=4, body=body, pause=0.05, headers=HEADERS) as outcomes:
        yield
    assert outcomes.keys() == {None}


def status(app, capsys):
    capsys.readouterr()
    app.command("status", "--json")
    return json.loads(capsys.readouterr().out)["applications"][0]


def test_a_rollback_ends_an_experiment_and_no_request_fails(app, tmp_path, capsys):
    damaged = shutil.copytree(app.rival, tmp_path / "damaged")
    next(damaged.glob("weights-*")).write_bytes(b"?")
    with no_failed_request(app):
        app.command("promote", status=2)
        app.command("serve", damaged, "serve.share=0.5", status=2)
        app.command("serve", app.rival, "serve.share=0.1")
        wait_for(lambda: versions(app).count(app.new) == pytest.approx(100, abs=35), seconds=20)
        app.command("rollback")
        wait_for(lambda: set(versions(app)) == {app.current}, seconds=20)
    assert [release.version for release in app.store.history()] == [app.current]
    assert "damaged" in capsys.readouterr().err


def test_users_keep_their_arm_on_both_replicas_and_status_names_the_one_they_prefer(app, capsys):
    app.command("serve", app.rival, "serve.share=0.5", "serve.min_replicas=2")
    wait_for(lambda: len(replicas("both")) == 2 and versions(app).count(app.new) > 400)
    assert status(app, capsys)["verdict"]["winner"] is None
    rng, rounds, events = random.Random(0), [answers(app) for _ in range(3)], []
    assert len({tuple(answer["version"] for answer in one) for one in rounds}) == 1
    for one in rounds:
        for user, answer in zip(USERS, one, strict=True):
            chances = (
                {"click": 0.5, "purchase": 0.15} if answer["version"] == app.new else {"click": 0.2, "purchase": 0.05}
            )
            shown = {"user": user, "request_id": answer["request_id"], "item": answer["items"][0]["id"]}
            events += [shown | {"event": event} for event, chance in chances.items() if rng.random() < chance]
    assert app.http.post("/events", json={"events": events}).status_code == 200
    # Each replica writes its lists in its own time.
    wait_for(lambda: sum(arm["users"] for arm in status(app, capsys)["arms"].values()) == len(USERS), seconds=60)
    found = wait_for(lambda: (one := status(app, capsys))["verdict"]["decided_by"] == "purchases" and one, seconds=30)
    assert (found["verdict"]["winner"], found["arms"]["new"]["version"]) == ("new", app.new)
    assert {one["pid"] for one in found["replicas"]} >= set(replicas("both"))


def posted_on_each_replica(app):
    """The proxy hides which replica answers, so each is asked at its own port."""
    found = []
    for pid in replicas("both"):
        for port in (one.laddr.port for one in psutil.Process(pid).net_connections() if one.status == "LISTEN"):
            with suppress(httpx.TransportError):
                answer = app.http.post(f"http://127.0.0.1:{port}/both/recommend", json=POSTED).json()
                found.append([item["fields"]["title"] for item in answer.get("items", [])])
    return found


def test_a_posted_item_reaches_both_replicas_within_five_seconds_and_every_interface(app, capsys):
    assert app.http.post("/items", json={"items": [{"id": "posted", "price": "dear"}]}).status_code == 422
    assert posted_on_each_replica(app) == [[], []]
    item = {"id": "posted", "title": MARKUP, "line": "new", "price": 9}
    assert app.http.post("/items", json={"items": [item]}).json() == {"stored": 1}
    wait_for(lambda: posted_on_each_replica(app) == [[MARKUP], [MARKUP]], seconds=5)
    assert load(app.run).recommend(**POSTED).items[0].fields == {"title": MARKUP}


def test_the_console_builds_a_session_and_shows_both_lists_with_markup_as_text(app, tmp_path):
    with page_at(f"{app.url}/console", KEY) as page:
        page.get_by_role("heading", name="The new model is better").wait_for()
        for text, title in (("mugs-31", None), ("onerror", MARKUP)):
            page.get_by_placeholder("Part of a title").fill(text)
            page.wait_for_function("() => document.querySelectorAll('#found button').length == 1")
            page.locator("#found button", has_text=title).click()
        assert page.locator("#session button").all_inner_texts()[1:] == [f"{MARKUP} ×"]
        expected = load(app.run).recommend(["mugs-31", "posted"], exclude_seen=True).items
        page.locator("#lists .current", has_text="Because of").wait_for()
        wait_for(lambda: shown(page, "current") == [item.id for item in expected], seconds=20)
        assert len(shown(page, "new")) == 10
        assert shown(page, "new") != shown(page, "current")
        for name, width in (("wide", 1200), ("narrow", 380)):
            page.set_viewport_size({"width": width, "height": 800})
            page.screenshot(path=tmp_path / f"{name}.png", full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") == width

        page.get_by_label("Hide what they looked at").uncheck()
        page.get_by_label("line").fill("new")
        wait_for(lambda: page.locator("#lists .title").all_inner_texts() == [MARKUP, MARKUP], seconds=20)
        assert (page.locator("img").count(), page.title()) == (0, "rayrec console")


def shown(page, arm):
    return page.locator(f"#lists .{arm} .title").evaluate_all("titles => titles.map(one => one.title)")


def test_the_key_guards_every_path_and_is_stored_nowhere(app):
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        asked = [
            ("POST", "recommend"),
            ("POST", "events"),
            ("POST", "items"),
            ("GET", "console"),
            ("GET", "console/status"),
        ]
        assert {httpx.request(method, f"{app.url}/{path}", headers=headers).status_code for method, path in asked} == {
            401
        }
    for folder, _, names in os.walk(app.run.parent):
        for name in names:
            with suppress(FileNotFoundError):
                assert KEY.encode() not in Path(folder, name).read_bytes()


def test_a_replica_that_is_killed_under_load_loses_no_acknowledged_event(app):
    acknowledged, done = [], threading.Event()

    def send(client):
        for number in range(10_000):
            if done.is_set():
                return
            with suppress(httpx.TransportError):
                event = {"session": "killed", "item": f"{client}-{number}"}
                if app.http.post("/events", json={"events": [event]}).status_code == 200:
                    acknowledged.append(event["item"])

    with ThreadPoolExecutor(16) as pool, traffic(f"{app.url}/recommend", 4, pause=0.02, headers=HEADERS) as outcomes:
        try:
            pool.map(send, range(16))
            wait_for(lambda: len(acknowledged) > 100)
            psutil.Process(victim := replicas("both")[0]).kill()
            wait_for(lambda: len(acknowledged) > 300)
        finally:
            done.set()
    assert outcomes.total() - outcomes[app.current] <= 4  # one request in flight for each client
    query = "SELECT item FROM events WHERE session = 'killed'"
    stored = [item for (item,) in TrafficLog(app.store).query(lambda connection: connection.execute(query).fetchall())]
    assert set(acknowledged) <= set(stored)
    assert len(stored) == len(set(stored))
    wait_for(lambda: len(set(replicas("both")) - {victim}) == 2)
    assert posted_on_each_replica(app) == [[MARKUP], [MARKUP]]


def test_promote_gives_everyone_the_new_release_and_no_request_fails(app):
    with no_failed_request(app):
        app.command("promote", "serve.min_replicas=1", "serve.max_replicas=1")
        wait_for(lambda: set(versions(app)) == {app.new}, seconds=20)
    assert [(one.version, one.experiment) for one in app.store.history()] == [(app.current, None), (app.new, None)]
    assert posted_on_each_replica(app) == [[MARKUP]]


def test_stop_ends_the_application_after_it_has_logged_its_last_list(app):
    last = app.http.post("/recommend", json={"items": []}).json()["request_id"]
    running = set(replicas("both"))
    app.command("stop")
    assert "both" not in serve.status().applications
    assert running.isdisjoint(one.pid for one in live_replicas(app.store))
    query = "SELECT count(*) FROM lists WHERE request_id = ?"
    assert TrafficLog(app.store).query(lambda connection: connection.execute(query, [last]).fetchall()) == [(1,)]
    app.command("stop", status=2)
