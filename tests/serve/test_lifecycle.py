"""A server's whole life, on real Ray and real HTTP. Commands run in this process, but for those that are killed."""

import json
import random
import signal
import subprocess
import sys
from contextlib import suppress

import httpx
import pandas as pd
import psutil
import pytest
from ray import serve

from rayrec import load
from rayrec.commands import run as command
from rayrec.config.serving import ServeConfig
from rayrec.serve.app import deployed
from rayrec.serve.staging import stage
from tests import processes
from tests.processes import free_port, wait_for
from tests.serve.stored import ANSWERS, KEY, STORED, format_1_store, small_run, version_of
from tests.serve.traffic import replicas

EVERYTHING = {"items": ["003"], "k": 1000}


@pytest.fixture
def server(head, monkeypatch):
    """A client of the application `stored`, whose commands have the key."""
    monkeypatch.setenv("RAYREC_API_KEY", KEY)
    address, headers = f"http://127.0.0.1:{head.http_port}/stored", {"Authorization": f"Bearer {KEY}"}
    with httpx.Client(base_url=address, headers=headers, timeout=60, trust_env=False) as client:
        client.is_keyed = lambda: httpx.post(f"{address}/recommend", json=EVERYTHING).status_code == 401
        yield client
    serve.delete("stored", _blocking=False)


def test_a_rollback_in_a_format_1_folder_keeps_the_key_the_route_and_the_list(
    server, head, tmp_path, monkeypatch, capsys
):
    store, run = format_1_store(tmp_path), small_run(tmp_path / "shop")
    rollback = ["rollback", f"storage={tmp_path}", "serve.app=stored", f"serve.port={head.http_port}"]
    with monkeypatch.context() as keyless:
        keyless.delenv("RAYREC_API_KEY")
        assert command(rollback) == 2  # although the release before was public
        assert "was deployed with a key" in capsys.readouterr().err
    assert command(rollback) == 0
    assert server.is_keyed()
    answer, expected = server.post("/recommend", json=ANSWERS["request"]).json(), "run/models/item_knn"
    scores = {item["id"]: item["score"] for item in answer["items"]}
    assert scores == pytest.approx(ANSWERS["by_bundle"][expected]["scores"], abs=1e-3)
    assert answer["version"] == store.history()[-1].version == version_of(expected)
    assert len(store.history()) == 2
    assert "014" not in [item["id"] for item in server.post("/recommend", json=EVERYTHING).json()["items"]]
    assert load(run).unavailable == []  # no release of this run is left

    # Another server that shares the folder goes public. This one's access is still its own.
    monkeypatch.delenv("RAYREC_API_KEY")
    store.record(store.begin_rollout(stage(store, str(run), ServeConfig(public=True))))
    assert command(["serve", str(run), "serve.app=stored"]) == 2
    assert "was deployed with a key" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0])
def test_every_interface_agrees_after_each_step_of_a_random_life(server, head, tmp_path, capsys, monkeypatch, seed):
    rng, run, log = random.Random(seed), small_run(tmp_path / "shop"), pd.read_csv(STORED / "log.csv", dtype=str)
    config = json.loads((run / "config.json").read_text())
    config["settings"]["serve"] |= {"app": "stored", "public": True}  # as a run that was once served with no key
    config["settings"]["rerank"]["enabled"] = False
    (run / "config.json").write_text(json.dumps(config))
    history, unavailable = [load(run).version], set()  # what the server should have

    def refresh(*words):
        nonlocal log
        day = log.tail(100)
        later = day.assign(session=day["session"] + "+", time=(day["time"].astype(int) + 86_400).astype(str))
        (log := pd.concat([log, later])).to_csv(file := tmp_path / f"{len(log)}.csv", index=False)
        assert command(["refresh", str(run), f"data.path={file}", "--force", *words]) == 0
        history.append(load(run).version)
        assert history[-1] != history[-2]

    def serve_again():
        with monkeypatch.context() as keyless:
            keyless.delenv("RAYREC_API_KEY")
            assert command(["serve", str(run)]) == 2
        assert command(["serve", str(run)]) == 0

    def roll_back():
        assert command(["rollback", "serve.app=stored"]) == (0 if len(history) > 1 else 2)
        del history[max(len(history) - 1, 1) :]

    def change_the_list():
        item = rng.choice(sorted(set(log["item"])))
        assert command(["unavailable", "--remove" if item in unavailable else "--add", item, "serve.app=stored"]) == 0
        unavailable.symmetric_difference_update({item})

    def kill_a_rollout():
        refresh()
        with processes.background(processes.command("serve", run)):
            wait_for(lambda: deployed("stored")[1].version == history[-1])

    def kill_a_replica():
        psutil.Process(victim := replicas("stored")[0]).kill()
        wait_for(lambda: set(replicas("stored")) - {victim})

    def listed(answer):
        return answer["version"], [item["id"] for item in answer["items"]]

    def agree():
        capsys.readouterr()
        assert command(["recommend", str(run), "003", "-k", "1000", "--json"]) == 0
        version, ids = listed(json.loads(capsys.readouterr().out))
        python = load(run).recommend(**EVERYTHING)
        assert (python.version, [item.id for item in python.items]) == (version, ids)
        assert (version, set(log["item"]) - set(ids)) == (history[-1], unavailable)

        def over_http():
            answer = server.post("/recommend", json=EVERYTHING)
            assert answer.status_code != 404
            return answer.status_code == 200 and listed(answer.json()) == (version, ids)

        wait_for(over_http)
        wait_for(lambda: [one.version for one in deployed("stored")[0].history()] == history)
        wait_for(lambda: serve.status().applications["stored"].status == "RUNNING")
        assert server.is_keyed()

    assert command(["serve", str(run), f"serve.port={head.http_port}", "serve.route=/stored"]) == 0
    steps = [serve_again, lambda: refresh("deploy=true"), kill_a_rollout, kill_a_replica, *[change_the_list] * 2]
    rng.shuffle(steps)
    steps.insert(rng.randint(len(steps) // 2, len(steps)), roll_back)
    for step in steps:
        print(step.__name__)
        step()
        agree()
    words = [f"data.path={STORED / 'log.csv'}", "-k", "1000", "--output", str(tmp_path / "scored")]
    assert command(["recommend", str(run), *words]) == 0
    assert set(pd.read_parquet(tmp_path / "scored")["items"].explode()) == set(log["item"]) - unavailable


@pytest.mark.slow
def test_a_private_server_starts_although_its_first_proxy_dies_and_ends_with_its_raylet(tmp_path):
    port, user = free_port(), {"HOME": str(tmp_path), "RAY_ADDRESS": None}
    words = processes.command("serve", small_run(tmp_path / "shop"), f"serve.port={port}")
    with (
        (tmp_path / "errors").open("w") as errors,
        processes.background(words, stdout=subprocess.PIPE, stderr=errors, PYTHONUNBUFFERED="1", **user) as server,
    ):

        def member(name):
            for one in psutil.Process(server.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if name in " ".join(one.cmdline()[:1]):
                        return one

        def is_ready():
            with suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/ready").status_code == 200

        wait_for(lambda: member("ray::HAProxyManager")).kill()
        assert any(line.startswith(b"Ctrl-C") for line in server.stdout), (tmp_path / "errors").read_text()
        assert is_ready()
        server.send_signal(signal.SIGSTOP)  # as on a cluster, where no command is there to end the replica
        member("raylet/raylet").kill()
        wait_for(lambda: not is_ready(), seconds=20)
        server.send_signal(signal.SIGCONT)
        assert server.wait(60) == 1
        wait_for(lambda: not processes.listens(port), seconds=60)
    assert "raylet has ended" in (tmp_path / "errors").read_text()
    assert "Waiting for the next one" in (tmp_path / "errors").read_text()


@pytest.mark.slow
def test_a_second_private_ray_in_one_process_has_no_serve_yet():
    """Otherwise Serve would start by itself, on its default address and with its slow ingress."""
    program = """
from ray import serve
from rayrec.cluster.internals import serve_client
from rayrec.cluster.session import ray_session

with ray_session():
    serve.start(proxy_location="Disabled")
with ray_session():
    assert serve_client() is None
"""
    subprocess.run(
        [sys.executable, "-c", program], env=processes.environment(RAY_ADDRESS=None), check=True, timeout=300
    )
