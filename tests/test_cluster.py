"""The files in cluster/ and serve/, and the check for shared storage."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import httpx
import jsonschema
import psutil
import pytest
import ray
import yaml
from ray.serve.schema import ServeDeploySchema

from rayrec import load
from rayrec.artifacts.run import Run
from rayrec.config.compose import settings_from
from rayrec.storage import Location
from tests.processes import (
    RAY,
    background,
    command,
    environment,
    free_port,
    listens,
    ray_head,
    ray_job,
    rayrec,
    wait_for,
)
from tests.serve.stored import KEY, small_run, version_of

ROOT = Path(__file__).parents[1]


def cluster_file(name):
    return yaml.safe_load((ROOT / "cluster" / f"{name}.yaml").read_text())


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_a_launcher_file_follows_rays_schema_and_scales_gpu_workers(cloud):
    config = cluster_file(cloud)
    jsonschema.validate(config, json.loads((Path(ray.__file__).parent / "autoscaler" / "ray-schema.json").read_text()))
    workers = config["available_node_types"]["gpu"]
    assert workers["resources"]["GPU"] and workers["min_workers"] < workers["max_workers"]


@pytest.mark.parametrize(
    ("cloud", "shared", "login"),
    [
        ("aws", ["ImageId", "IamInstanceProfile"], "docker login"),
        ("gcp", ["disks", "serviceAccounts"], "configure-docker"),
    ],
)
def test_a_launcher_file_leaves_no_nodes_image_role_or_login_to_rays_defaults(cloud, shared, login):
    config = cluster_file(cloud)
    head, worker = (config["available_node_types"][kind]["node_config"] for kind in ("head", "gpu"))
    assert [head[key] for key in shared] == [worker[key] for key in shared]
    assert any(login in line and "YOUR_REGISTRY" in line for line in config["initialization_commands"])
    for line in config["initialization_commands"]:
        subprocess.run(["bash", "-n", "-c", line], check=True)


@pytest.mark.parametrize(("name", "key"), [("rayjob", "rayClusterSpec"), ("rayservice", "rayClusterConfig")])
def test_every_pod_has_the_account_that_reaches_the_bucket_and_the_registry(name, key):
    spec = cluster_file(name)["spec"]
    pods = [group["template"] for group in (spec[key]["headGroupSpec"], *spec[key]["workerGroupSpecs"])]
    pods += [spec["submitterPodTemplate"]] if name == "rayjob" else []
    assert {pod["spec"]["serviceAccountName"] for pod in pods} == {"YOUR_SERVICE_ACCOUNT"}


def test_the_ray_services_replicas_outgrow_its_first_pod_and_fit_its_last_during_a_rollout():
    spec = cluster_file("rayservice")["spec"]
    arguments = yaml.safe_load(spec["serveConfigV2"])["applications"][0]["args"]
    config = settings_from({key: value for key, value in arguments.items() if key != "run"}).serve
    (pods,) = spec["rayClusterConfig"]["workerGroupSpecs"]
    per_pod = pods["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"] // config.cpus
    assert config.min_replicas <= per_pod * pods["minReplicas"] < config.max_replicas
    assert 2 * config.max_replicas <= per_pod * pods["maxReplicas"]
    assert config.follow


@pytest.mark.parametrize("file", sorted((ROOT / "cluster").iterdir()), ids=lambda file: file.name)
def test_every_cluster_file_sets_the_storage(file):
    assert "RAYREC_STORAGE" in file.read_text()


def test_the_ray_service_holds_a_valid_serve_config():
    config = cluster_file("rayservice")["spec"]["serveConfigV2"]
    assert (
        ServeDeploySchema.model_validate(yaml.safe_load(config)).applications[0].import_path == "rayrec.serve.app:build"
    )


@pytest.mark.slow
def test_the_head_script_and_the_serve_config_serve_a_run_follow_it_and_roll_back(finished, tmp_path):
    address, dashboard, port = free_port(), free_port(), free_port()
    run = Run(Location.of(shutil.copytree(finished.path, tmp_path / "rayrec-runs" / "shop")))
    (tmp_path / "config.yaml").write_text((ROOT / "serve" / "config.yaml").read_text().replace("8000", str(port)))
    user = {"HOME": str(tmp_path), "RAY_ADDRESS": None, "RAY_SERVE_HAPROXY_METRICS_PORT": str(free_port())}
    # Ray notes the newest head in this folder, and would send the shared head's later jobs to that one.
    user["RAY_TMPDIR"] = f"{os.environ['RAY_TMPDIR']}/2"
    ports = [f"--port={address}", f"--dashboard-port={dashboard}", "--dashboard-agent-listen-port=0"]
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

        def version():
            return httpx.get(f"http://127.0.0.1:{port}/info").json()["version"]

        refreshed = run.publish(replace(load(finished).bundle, exclude_seen=True), "live").version
        wait_for(lambda: version() == refreshed)
        rayrec("rollback", **user | {"RAY_ADDRESS": f"127.0.0.1:{address}", "RAYREC_STORAGE": None})
        assert version() == load(run.folder.path).version == load(finished).version


@pytest.mark.slow
def test_a_jobs_key_stays_out_of_the_deployment_and_an_unusable_gpu_fails_a_rollout(tmp_path):
    logical_gpu = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "99"}
    with ray_head(RAY_SERVE_HAPROXY_METRICS_PORT=str(free_port()), **logical_gpu) as head:
        variables = json.dumps({"env_vars": {"RAYREC_API_KEY": KEY, "OTHER": "kept"}})
        words = command("serve", small_run(tmp_path / "shop"), f"serve.port={head.http_port}")
        ray_job(head.dashboard, "submit", f"--runtime-env-json={variables}", "--", *words)
        token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
        details = httpx.get(f"{head.dashboard}/api/serve/applications/", headers=token, timeout=60)
        (replica,) = details.json()["applications"]["rayrec"]["deployments"]["recommender"]["replicas"]
        assert KEY not in details.text
        inherited = psutil.Process(replica["pid"]).environ()
        assert (inherited["OTHER"], inherited["RAYREC_API_KEY"]) == ("kept", "")

        other = small_run(tmp_path / "other", "run/models/popular")
        done = rayrec("serve", other, "serve.gpus=1", status=1, RAY_ADDRESS=head.address, RAYREC_API_KEY=KEY)
        assert "cannot use it" in done.stderr
        info = f"http://127.0.0.1:{head.http_port}/info"
        assert httpx.get(info).status_code == 401
        assert httpx.get(info, headers={"Authorization": f"Bearer {KEY}"}).json()["version"] == version_of("run/best")
        assert len(json.loads((tmp_path / "serving" / "rayrec" / "releases.json").read_text())) == 1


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
