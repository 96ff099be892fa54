"""Jobs under Ray's own autoscaler, whose workers are local processes with logical GPUs, and start from zero."""

import contextlib
import os
from pathlib import Path

import httpx
import psutil
import pytest
import torch

from rayrec.artifacts.run import Run
from rayrec.storage import Location
from tests.processes import background, listens, ray_job, wait_for

HEAD = Path(__file__).parents[3] / "shared" / "tools" / "autoscaling-head"
DASHBOARD, HEAD_NAME = "http://127.0.0.1:8265", "fff00000"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not HEAD.exists(), reason="the autoscaling head is not here")]


@contextlib.contextmanager
def cluster(script, storage):
    wait_for(lambda: not listens(8265) and not listens(6379))
    script = script.replace("idle_timeout_minutes: 0.5", "idle_timeout_minutes: 0.2")
    with background(["bash", "-c", script], RAY_ADDRESS=None, RAYREC_STORAGE=str(storage)) as head:
        wait_for(lambda: listens(8265))
        yield head


def workers():
    token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    nodes = httpx.get(f"{DASHBOARD}/api/v0/nodes", headers=token, timeout=60).json()["data"]["result"]["result"]
    return [node for node in nodes if node["state"] == "ALIVE" and not node["is_head_node"]]


def job(*words):
    """Its log, whether or not it succeeds."""
    name = f"job-{os.urandom(4).hex()}"
    ray_job(DASHBOARD, "submit", f"--submission-id={name}", "--no-wait", "--", "python", *words)
    return lambda: ray_job(DASHBOARD, "logs", "--follow", name)


@pytest.mark.slow(extra_minutes=5)
def test_a_search_gets_gpu_workers_survives_the_loss_of_one_and_lets_them_go(tmp_path):
    with cluster(HEAD.read_text(), tmp_path) as head:
        assert not workers()
        log = job("-m", "rayrec.tune", "sr_ian", "resources.device=cpu")
        run = Run(Location.of(wait_for(lambda: list(tmp_path.glob("sr_ian-*")))[0]))
        wait_for(lambda: len({record.node for record in run.records()}) == 2 or len(run.records()) == 24, seconds=900)
        assert len({record.node for record in run.records()}) == 2, log()
        raylets = [one for one in psutil.Process(head.pid).children(recursive=True) if one.name() == "raylet"]
        max(raylets, key=psutil.Process.create_time).kill()
        printed, summary = log(), run.summary()
        assert "Waiting for nodes with 1 CPUs and 0.25 GPUs" in printed
        assert (summary["status"], summary["trials"]["failed"], len(run.records())) == ("finished", 0, 24), printed
        assert HEAD_NAME not in {record.node for record in run.records()}
        assert summary["node"] != HEAD_NAME
        assert summary["device"] == "cpu"

        if not torch.cuda.is_available():
            assert "cannot use it" in job("-m", "rayrec.train", "popular")()
        wait_for(lambda: not workers(), seconds=300)

        # Each process has its own folder behind /proc/self/cwd, as each node has its own disk. The head is alone now,
        # and has the shards already.
        late = ["train", "popular", "resources.device=cpu", "storage=/proc/self/cwd", "name=late"]
        script = f"import os; from rayrec.commands import run; os.chdir({str(tmp_path)!r}); run({late!r})"
        (tmp_path / "late.py").write_text(script)
        assert "cannot see /proc/self/cwd/late" in job(tmp_path / "late.py")()
        assert not list(tmp_path.glob("late/trials/*"))


def test_a_cluster_with_no_gpu_type_starts_on_its_cpus_and_refuses_to_wait_for_gpus(tmp_path):
    with cluster(HEAD.read_text().replace("GPU: 1, ", ""), tmp_path):
        printed = job("-m", "rayrec.train", "popular", "rerank.enabled=false")()
        assert "and 0 GPUs" in printed
        assert "Next: rayrec serve" in printed
        assert "cannot add any" in job("-m", "rayrec.train", "recent", "resources.gpus=0.25")()
