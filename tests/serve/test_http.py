"""Real HTTP against a real deployment."""

import json
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rayrec
from rayrec.artifacts.releases import ReleaseStore
from rayrec.commands import run
from rayrec.evaluation.metrics import accuracy
from rayrec.request import MAX_K
from rayrec.serve.app import build
from rayrec.storage import Location
from tests import processes
from tests.serve.stored import STORED, serve_beside, small_run
from tests.serve.traffic import stalled_uploads, traffic

FULL = {
    "items": ["mugs-3", "?", 7, "mugs-4"],
    "timestamps": [1736000000, 1736000010.5, 1736000020000, "2025-01-04T15:00:00+01:00"],
    "prices": [5, None, 1.5, 200],
    "user": "u3",
    "now": "2025-02-01T00:00:00Z",
    "exclude": ["mugs-5"],
    "exclude_seen": True,
    "candidates": [f"mugs-{number}" for number in range(1, 30)],
    "k": 5,
}


def same(answer, expected):
    expected = asdict(expected)
    expected["items"] = [item | {"score": pytest.approx(item["score"], abs=1e-3)} for item in expected["items"]]
    return answer == expected | {"request_id": answer["request_id"]}


def test_http_answers_as_python_does(http, finished):
    for request in ({"items": ["mugs-3"]}, {"items": []}, {"items": ["mugs-3"] * 5000}, FULL):
        assert same(http.post("/recommend", json=request).json(), rayrec.load(finished).recommend(**request))


def test_rules_details_and_similar_items_are_as_in_python(http, finished):
    model, request = rayrec.load(finished), {"items": ["mugs-3"], "where": {"price": {"max": 20}}, "k": 3}
    for details in ({}, {"fields": ["price"]}, {"explain": True, "max_per": {"price": 1}}):
        for path, answer in (("/recommend", model.recommend), ("/similar", model.similar)):
            assert same(http.post(path, json=request | details).json(), answer(**request | details))


def test_an_unknown_attribute_fails_alone_and_names_the_nearest(http):
    good, bad = {"items": ["mugs-3"]}, {"items": ["mugs-3"], "where": {"prize": 1}}
    with ThreadPoolExecutor(24) as pool:
        answers = list(pool.map(lambda body: http.post("/recommend", json=body), [good, good, bad] * 16))
    assert [answer.status_code for answer in answers] == [200, 200, 422] * 16
    assert "Did you mean 'price'" in answers[2].json()["detail"]
    assert "Unknown event type" in http.post("/recommend", json=good | {"target": "wish"}).json()["detail"]
    for before in (1, 40):  # in the light lane, and in the heavy one
        refusal = http.post("/recommend/batch", json={"requests": [good] * before + [bad]})
        assert refusal.json()["detail"].startswith(f"requests.{before}: Unknown attribute")


def test_every_model_of_the_run_is_served_under_its_name(http, finished):
    info = http.get("/info").json()
    assert (info["model"], info["version"]) == (finished.summary["model"], rayrec.load(finished).version)
    for name in ("sr_ian", "pg_dsasr", "popular"):
        expected = rayrec.load(finished if name == info["model"] else Path(finished.path, "models", name)).recommend(
            **FULL
        )
        assert same(http.post(f"/models/{name}/recommend", json=FULL).json(), expected)
    assert "Did you mean 'popular'" in http.post("/models/populr/recommend", json=FULL).json()["detail"]


def test_replaying_the_test_split_gives_the_summarys_metrics(finished, shop):
    log = pd.read_csv(shop)
    newest = log.groupby("session_id")["timestamp"].max().sort_values(kind="stable").index[-200:]
    requests, targets = [], []
    for _, session in log[log["session_id"].isin(newest)].groupby("session_id"):
        for end in range(1, len(session)):
            known = {
                field: session[column][:end].tolist()
                for field, column in (("items", "item_id"), ("timestamps", "timestamp"), ("prices", "price"))
            }
            requests.append(known | {"user": session["user_id"].iloc[0], "k": 20})
            targets.append(session["item_id"].iloc[end])
    tested = rayrec.load(f"{finished.path}/best")  # the current model has learned the test's events
    lists = [[item.id for item in answer.items] for answer in tested.recommend_batch(requests)]
    replayed = accuracy(
        np.array(
            [ids.index(target) + 1 if target in ids else np.inf for ids, target in zip(lists, targets, strict=True)]
        )
    )
    assert replayed == pytest.approx({metric: finished.summary["test"][metric] for metric in replayed}, abs=0.001)


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        ("{not json", 422, "JSON"),
        ('{"items": ["a"], "prices": [NaN]}', 422, "prices"),
        ('{"items": ["a"], "prices": [1, 2]}', 422, "prices"),
        ('{"items": ["a"], "k": 100001}', 422, "k"),
        (json.dumps({"items": ["a"] * 10_001}), 422, "items"),
        (json.dumps({"items": [], "exclude": ["a"] * 100_001}), 422, "exclude"),
        (" " * (3 << 20), 413, "body"),
    ],
    ids=range(7),
)
def test_a_bad_request_between_two_good_ones_fails_alone(http, body, status, field):
    with ThreadPoolExecutor(3) as pool:
        before, bad, after = pool.map(
            lambda content: http.post("/recommend", content=content), ['{"items": ["mugs-3"]}', body, '{"items": []}']
        )
    assert (before.status_code, bad.status_code, after.status_code) == (200, status, 200)
    assert field in bad.json()["detail"]


def test_a_k_above_the_catalogue_returns_every_item_once(http, finished):
    ids = [item["id"] for item in http.post("/recommend", json={"items": ["mugs-3"], "k": 9999}).json()["items"]]
    assert sorted(ids) == sorted(rayrec.load(finished).bundle.catalogue.items.ids.to_pylist())


def test_cancelled_requests_do_not_hold_up_the_next(http, head):
    body = b'{"items": ["mugs-3"]}'
    for number in range(50):  # half of them hang up before their body is whole
        with socket.create_connection(("127.0.0.1", head.http_port)) as client:
            client.sendall(
                b"POST /shop/recommend HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b"
                % (len(body), body[: 5 if number % 2 else None])
            )
    assert http.post("/recommend", content=body, timeout=5).status_code == 200


def test_unknown_users_and_candidates_are_reported(http):
    asked = [{"user": "u3", "candidates": ["mugs-4"]}, {"user": "stranger", "candidates": ["mugs-4", "?"]}, {}]
    batch = {"requests": [{"items": ["mugs-3"]} | fields for fields in asked]}
    answers = http.post("/models/pg_dsasr/recommend/batch", json=batch).json()["results"]
    reported = [(answer["unknown_user"], answer["unknown_candidates"]) for answer in answers]
    assert reported == [(False, []), (True, ["?"]), (False, [])]


def test_light_requests_succeed_beside_500_stalled_uploads_and_8_heavy_clients(http):
    url = f"{http.base_url}recommend"
    with (
        stalled_uploads(url, 500) as stalled,
        traffic(url, clients=8, body=json.dumps({"items": ["mugs-3"], "k": MAX_K})) as heavy,
        traffic(url, clients=4) as light,
    ):
        version = http.get("/info", timeout=20).json()["version"]
        processes.wait_for(lambda: light.total() > 300 and heavy.total() > 16, seconds=25)
        assert http.get("/ready", timeout=20).status_code == 200
        stalled[-1].sendall(b'"items": []}'.ljust(99))  # a slow client is still answered
        assert stalled[-1].recv(12) == b"HTTP/1.1 200"
    assert light.keys() == heavy.keys() == {version}


def test_unavailable_items_leave_without_a_redeploy(http):
    def best():
        return http.post("/recommend", json={"items": ["hats-9"]}).json()["items"][0]["id"]

    item = best()
    assert run(["unavailable", item, "serve.app=shop"]) == 0
    processes.wait_for(lambda: best() != item, seconds=20)
    assert run(["unavailable", "--clear", "serve.app=shop"]) == 0
    processes.wait_for(lambda: best() == item, seconds=20)


def test_an_address_that_serve_does_not_listen_on_is_refused_even_if_it_is_the_default(http, finished, capsys):
    assert run(["serve", finished.path, "serve.app=shop", "serve.port=8000"]) == 2
    assert "already listens" in capsys.readouterr().err


def test_a_config_file_that_is_applied_again_ends_no_experiment(http, tmp_path):
    store = ReleaseStore(Location.of(tmp_path / "serving" / "rayrec"))
    serve_beside(store, small_run(tmp_path / "old"), None)
    serve_beside(store, folder := small_run(tmp_path / "newer", "run/models/item_knn"), 0.1)
    shutil.copytree(STORED / "run/models/popular", folder / "live")  # as a refresh does
    application = build({"run": str(folder), "storage": str(tmp_path)})
    assert application._bound_deployment.user_config["release"]["experiment"]["share"] == 0.1


def test_the_example_client(http):
    client = Path(__file__).parents[2] / "serve" / "client.py"
    printed = subprocess.run(
        [sys.executable, client, "--url", str(http.base_url), "mugs-3"], capture_output=True, text=True, check=True
    )
    assert printed.stdout.split()[0] == http.post("/recommend", json={"items": ["mugs-3"]}).json()["items"][0]["id"]


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(http, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    words = [
        "run",
        f"{http.base_url}openapi.json",
        "--url",
        str(http.base_url),
        "--checks",
        checks,
        "--max-examples=10",
        "--seed=1",
        "--exclude-path-regex=^/models/",
    ]
    done = subprocess.run(
        [Path(sys.executable).with_name("schemathesis"), *words], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stdout
