"""Stopped commands, lost nodes and object stores."""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest
from pyarrow import fs

from rayrec.artifacts.run import Run
from rayrec.storage import Location
from tests.processes import background, command, environment, free_port, listens, ray_head, ray_job, rayrec, wait_for

pytestmark = pytest.mark.slow
SMALL = ("train.epochs=3", "model.dim=16", "rerank.enabled=false", "search.prune=false")


@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT", "ray job stop"])
def test_a_stopped_search_resumes_and_extends(head, shop, tmp_path, stop):
    words = ("gru4rec", f"data.path={shop}", f"storage={tmp_path}", "name=run", *SMALL)
    run, interrupted = Run(Location.of(tmp_path / "run")), command("tune", *words, "search.trials=8", "deploy=true")
    if stop == "ray job stop":
        ray_job(head.dashboard, "submit", "--submission-id=stopped", "--no-wait", "--", *interrupted)
        wait_for(lambda: len(run.records()) >= 1)
        ray_job(head.dashboard, "stop", "stopped")
    else:
        with background(interrupted) as process:
            wait_for(lambda: len(run.records()) >= 2)
            process.send_signal(getattr(signal, stop))
            assert process.wait(60) != 0
    before = run.records()
    assert len(before) < 8
    assert run.summary()["status"] != "finished"
    assert not (tmp_path / "serving").exists()
    for budget in (8, 10):
        rayrec("tune", *words, f"search.trials={budget}")
        after = run.records()
        assert [record.number for record in after] == list(range(budget))
        assert all(record in after for record in before)
        assert len({json.dumps(record.point) for record in after}) == budget
        assert run.summary()["valid"]["mrr@20"] == max(record.score for record in after)
        before = after


def test_a_search_spans_gpu_nodes_and_survives_the_loss_of_one(tmp_path):
    script = Path(__file__).with_name("three_nodes.py")
    done = subprocess.run(
        [sys.executable, script],
        env=environment(RAY_ADDRESS=None, RAYREC_STORAGE=str(tmp_path)),
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    workers = json.loads(done.stdout.splitlines()[-1])
    run = Run(Location.of(next(tmp_path.glob("sr_ian-*"))))
    assert {record.node for record in run.records()} == set(workers)
    assert (run.summary()["status"], run.summary()["trials"]["failed"], len(run.records())) == ("finished", 0, 8)


@pytest.fixture
def bucket():
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    ports = {name: free_port() for name in ("master.port", "volume.port", "filer.port", "s3.port")}
    ports |= {f"{name}.grpc": free_port() for name in ports}
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret", "AWS_DEFAULT_REGION": "us-east-1"}
    with tempfile.TemporaryDirectory() as folder:
        options = [
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            f"-dir={folder}",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=100",
            "-master.telemetry=false",
        ]
        with background(
            ["weed", "server", "-s3", *options, *(f"-{name}={port}" for name, port in ports.items())],
            cwd=folder,
            **keys,
        ):
            wait_for(lambda: listens(ports["s3.port"]))
            endpoint = f"127.0.0.1:{ports['s3.port']}"
            store = fs.S3FileSystem(
                access_key="test",
                secret_key="test-secret",
                region="us-east-1",
                endpoint_override=endpoint,
                scheme="http",
                allow_bucket_creation=True,
            )
            store.create_dir("shop")
            yield store, keys | {"AWS_ENDPOINT_URL": f"http://{endpoint}"}


def test_a_search_a_resume_and_a_deploy_on_s3(bucket, shop, tmp_path):
    store, credentials = bucket
    Location(store, "shop/logs/day 1.csv", "s3").write(shop.read_bytes())
    run = Run(Location(store, "shop/runs/run", "s3"))
    words = ("gesp", "data.path=s3://shop/logs/*.csv", "storage=s3://shop/runs", "name=run", "search.trials=6", *SMALL)
    with ray_head(**credentials, RAY_SERVE_HAPROXY_METRICS_PORT=str(free_port())) as head:
        client = credentials | {"RAY_ADDRESS": head.address, "RAYREC_STORAGE": str(tmp_path)}
        with background(command("tune", *words), cwd=tmp_path, **client):
            before = wait_for(run.records)
        rayrec("tune", *words, "deploy=true", f"serve.port={head.http_port}", cwd=tmp_path, **client)
        answer = httpx.post(f"http://127.0.0.1:{head.http_port}/recommend", json={"items": ["mugs-3"]}).json()
        direct = rayrec("recommend", "s3://shop/runs/run", "mugs-3", "--json", **client)
    assert len(run.records()) == 6
    assert all(record in run.records() for record in before)
    assert answer == json.loads(direct.stdout)
    assert not list(tmp_path.iterdir())
