"""The files in cluster/ and serve/, and the check for shared storage."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import jsonschema
import pytest
import ray
import yaml
from ray.serve.schema import ServeDeploySchema

from rayrec import load
from tests.processes import RAY, background, environment, free_port, listens, wait_for

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_a_launcher_file_follows_rays_schema_and_scales_gpu_workers(cloud):
    config = yaml.safe_load((ROOT / "cluster" / f"{cloud}.yaml").read_text())
    jsonschema.validate(config, json.loads((Path(ray.__file__).parent / "autoscaler" / "ray-schema.json").read_text()))
    workers = config["available_node_types"]["gpu"]
    assert workers["resources"]["GPU"] and workers["min_workers"] < workers["max_workers"]


@pytest.mark.parametrize("file", sorted((ROOT / "cluster").iterdir()), ids=lambda file: file.name)
def test_every_cluster_file_sets_the_storage(file):
    assert "RAYREC_STORAGE" in file.read_text()


def test_the_ray_service_holds_a_valid_serve_config():
    config = yaml.safe_load((ROOT / "cluster" / "rayservice.yaml").read_text())["spec"]["serveConfigV2"]
    assert (
        ServeDeploySchema.model_validate(yaml.safe_load(config)).applications[0].import_path == "rayrec.serve.app:build"
    )


@pytest.mark.slow
def test_the_head_script_and_the_serve_config_serve_a_run(finished, tmp_path):
    dashboard, port = free_port(), free_port()
    shutil.copytree(finished.path, tmp_path / "rayrec-runs" / "shop")
    (tmp_path / "config.yaml").write_text((ROOT / "serve" / "config.yaml").read_text().replace("8000", str(port)))
    user = {"HOME": str(tmp_path), "RAY_ADDRESS": None, "RAY_SERVE_HAPROXY_METRICS_PORT": str(free_port())}
    ports = [f"--port={free_port()}", f"--dashboard-port={dashboard}", "--dashboard-agent-listen-port=0"]
    with background([ROOT / "cluster" / "head.sh", *ports], **user):
        deploy = [
            Path(RAY).with_name("serve"),
            "deploy",
            tmp_path / "config.yaml",
            f"--address=http://127.0.0.1:{dashboard}",
        ]
        wait_for(lambda: listens(dashboard) and subprocess.run(deploy, env=environment(**user)).returncode == 0)
        wait_for(lambda: listens(port) and httpx.get(f"http://127.0.0.1:{port}/ready", timeout=120).status_code == 200)
        assert (
            httpx.post(f"http://127.0.0.1:{port}/recommend", json={"items": []}).json()["version"]
            == load(finished).version
        )


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_node_local_storage_is_refused_on_several_nodes(tmp_path):
    # Each process has its own working folder behind /proc/self/cwd, as each node has its own disk.
    script = f"""
import os
from ray.cluster_utils import Cluster
from rayrec.commands import run

cluster = Cluster(initialize_head=True, head_node_args={{"num_cpus": 1, "include_dashboard": False}})
try:
    cluster.add_node(num_cpus=1)
    os.environ["RAY_ADDRESS"] = cluster.address
    os.chdir({str(tmp_path)!r})
    raise SystemExit(run(["tune", "sr_ian", "storage=/proc/self/cwd/runs"]))
finally:
    cluster.shutdown()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment(RAY_ADDRESS=None), capture_output=True, text=True
    )
    assert done.returncode == 2, done.stderr
    assert "cannot see /proc/self/cwd/runs" in done.stderr
    assert not (tmp_path / "runs" / "shards").exists()
